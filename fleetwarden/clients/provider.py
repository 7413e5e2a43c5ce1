"""What passes between the provider's client and the rest of the worker. None of it enters history."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleetwarden.domain.market import Rental


@dataclass(frozen=True, slots=True)
class SshAddress:
    host: str
    port: int


@dataclass(frozen=True, slots=True)
class Listed:
    rental: Rental
    ssh: tuple[SshAddress, ...] = ()  # direct first, then the proxy
    gpu_util: float | None = None


@dataclass(frozen=True, slots=True)
class LaunchSpec:
    image: str
    disk_gb: int
    onstart: str = field(default="", repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    image_login: str | None = field(default=None, repr=False)

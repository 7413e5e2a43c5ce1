"""What bills at the end of a round, and what for. `costs` adds these up."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from fleetwarden.domain.model.market import FIRST_PROVIDER

WHOLE_FLEET = 0  # in place of an instance's id, where only the fleet's sum is known


class Purpose(StrEnum):
    WORKING = "working"
    IDLE = "idle"
    STARTING = "starting"
    DOWNLOADS = "downloads"
    STOPPED = "stopped"
    FAILED = "failed"
    UNKNOWN = "unknown"


class Charge(NamedTuple):
    """A tuple, since every round records one for each instance."""

    per_hour: float
    completed: int | None = None  # jobs since its daemon started, by the host's own count


@dataclass(frozen=True, slots=True)
class InstanceTerms:
    """What stays the same through an instance's life."""

    machine_id: int
    gpu_name: str
    price_per_hour: float
    disk_per_hour: float
    launched_at: float | None = None  # None if it was adopted, or is not listed yet
    interruptible: bool = False
    provider: str = FIRST_PROVIDER


@dataclass(frozen=True, slots=True)
class Billing:
    charges: Mapping[Purpose, Mapping[int, Charge]]  # by instance
    terms: Mapping[int, InstanceTerms]  # of the instances that came or changed, and of a few others in turn
    credit: float | None  # None unless this round read it
    elsewhere: tuple[int, ...] = ()  # the instances at other providers, which that credit does not pay for

    @property
    def credit_per_hour(self) -> float:
        charges = (each for some in self.charges.values() for each in some.items())
        return sum(charge.per_hour for id, charge in charges if id not in self.elsewhere)

    def per_hour(self, purposes: Collection[Purpose] = tuple(Purpose)) -> float:
        return sum(charge.per_hour for each in purposes for charge in self.charges.get(each, {}).values())

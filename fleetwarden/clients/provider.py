"""What a provider of GPUs must offer the worker. SSH addresses and launch settings never enter history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fleetwarden.domain.model.actions import Outcome, Result
from fleetwarden.domain.model.market import Offer, Rental
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.errors import Unavailable

NOT_SENT = Outcome(Result.DRY_RUN, "dry run: nothing was sent")


class UnreadableRow(Unavailable):
    """The provider answers, and what it says of this one instance cannot be used."""


class SearchQuotaExceeded(Unavailable):
    """No search is tried again before `resets_at`."""

    def __init__(self, message: str, resets_at: float) -> None:
        super().__init__(message)
        self.resets_at = resets_at


@dataclass(frozen=True, slots=True)
class SshAddress:
    host: str
    port: int


@dataclass(frozen=True, slots=True)
class Listed:
    rental: Rental
    ssh: tuple[SshAddress, ...] = ()  # direct first, then the proxy
    gpu_util: float | None = None
    image: str = ""  # its name, which stays in the worker

    @property
    def label(self) -> str:
        return self.rental.label


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A row that has a fleet's label, and no id or no price. The instance exists, and probably bills."""

    label: str
    id: int | None = None


@dataclass(frozen=True, slots=True)
class LaunchSpec:
    image: str
    disk_gb: int
    onstart: str = field(default="", repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    image_login: str | None = field(default=None, repr=False)
    ports: tuple[int, ...] = ()  # to publish, besides SSH
    bid: float | None = None  # an hour, without the disk. Only ever for an offer that has a `min_bid`
    state_folder: str = ""  # the start-up script's own files, which belong on the volume if there is one


class Provider(Protocol):
    """Reads raise AccessDenied or Unavailable, and never give less than the truth.

    Changes never raise. Their Outcome is DECLINED only if nothing can have happened, and else UNKNOWN.
    """

    rows_searched: int  # offers fetched so far, for the daily quota

    async def list_fleet(self, fleet_name: str) -> list[Listed | Unreadable]:
        """Every instance with that fleet's label or an error, never some of them."""

    async def list_labelled(self, labels: Sequence[str]) -> list[Listed | Unreadable]:
        """By another kind of read than `list_fleet` if there is one: a launch's absence rests on both."""

    async def show(self, instance_id: int) -> Listed | None:
        """None only if the provider says that there is no such instance."""

    async def search(self, requirements: HostRequirements) -> list[Offer]: ...

    async def credit(self) -> float:
        """Dollars."""

    async def logs(self, instance_id: int) -> str:
        """The end of the container's log."""

    async def create(self, offer_id: int, label: str, spec: LaunchSpec) -> Outcome:
        """One attempt, since a second could rent a second instance. The listing must show the label.

        A bid that loses at once and leaves a stopped instance is DONE, since that instance bills.
        """

    async def start(self, instance_id: int) -> Outcome:
        """QUEUED if its GPU is taken: it then starts, and bills, whenever the GPU comes free."""

    async def stop(self, instance_id: int) -> Outcome: ...

    async def reboot(self, instance_id: int) -> Outcome: ...

    async def destroy(self, instance_id: int) -> Outcome:
        """DONE once it is gone, also if it was gone before."""

    async def relabel(self, instance_id: int, label: str) -> Outcome:
        """Only `adopt` needs it."""

    async def attach_key(self, instance_id: int, public_key: str) -> None:
        """Lets that key log in. It raises like a read."""

    async def aclose(self) -> None: ...


FIRST_ADAPTED_ID = 9_000_000_000  # ids from here on are made up by adapters, for providers without numbers


@dataclass(frozen=True, slots=True)
class SearchQuota:
    rows_per_day: int
    rows_per_search: int
    advice: str  # for when it is used up


@dataclass(frozen=True, slots=True)
class Account:
    """A provider's client, with all that the rest of the product may know of that provider."""

    name: str  # in fleet.providers, and in each `Host` that the client returns
    client: Provider
    ids: range = range(FIRST_ADAPTED_ID)  # of its instances and offers. No two providers share one
    has_balance: bool = True
    watcher_url: str | None = None  # where an instance can stop itself, as `watcher.sh` does it
    quota: SearchQuota | None = None
    searches: str = "the offers"  # what one search covers
    untried: str = ""  # what `check` cannot show
    warnings: tuple[str, ...] = ()

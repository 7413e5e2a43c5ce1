"""What the provider offers, and what it says about the instances we rent."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from zlib import crc32

from fleetwarden.domain.model.payloads import adapter

LABEL_PREFIX = "fleetwarden"
MARK = ".by-"
BID_MARGIN = 1.10  # times the least bid. Users report that bids just over it are lost within the hour
LEAST_BID = 0.001  # that the provider takes
FIRST_PROVIDER = "vast"  # of all that was stored without a provider's name


class RentalStatus(StrEnum):
    """What the provider says of a container. Its client translates its own words into these."""

    PROVISIONING = "provisioning"
    LOADING = "loading"
    CREATED = "created"
    RUNNING = "running"
    REBOOTING = "rebooting"
    FROZEN = "frozen"
    EXITED = "exited"
    STOPPED = "stopped"
    OFFLINE = "offline"
    UNKNOWN = "unknown"  # the provider has lost touch with the host
    OTHER = "other"  # a word that we do not know. It proves nothing

    @classmethod
    def _missing_(cls, value: object) -> "RentalStatus":
        """Stored states may hold any word that the provider used."""
        return cls.OTHER


NO_CONTAINER_YET = (RentalStatus.PROVISIONING, RentalStatus.LOADING, RentalStatus.CREATED)


@dataclass(frozen=True, slots=True)
class Host:
    """A machine and its terms, the same before and after it is rented."""

    machine_id: int
    gpu_name: str
    num_gpus: int
    ram_gib: float  # the rented share
    price_per_hour: float  # while it runs, our disk included
    disk_per_hour: float  # what remains while it is stopped
    download_cost_per_gb: float = 0.0
    download_mbps: float = 0.0  # as advertised
    reliability: float = 1.0
    dlperf: float = 0.0  # the provider's score for the speed of the rented GPUs; 0 is unknown
    country: str = ""  # its two-letter code; empty is unknown
    interruptible: bool = False  # on a bid, which `price_per_hour` then rests on
    host_id: int = 0  # of whoever runs this machine, and often others; 0 is unknown
    provider: str = FIRST_PROVIDER
    pooled: bool = False  # `machine_id` stands for many machines, and the provider picks one
    keeps_disk: bool = True  # through a stop or a restart

    @property
    def is_anonymous(self) -> bool:
        """Nothing tells which machine it is."""
        return self.pooled or not self.machine_id

    @property
    def bid(self) -> float | None:
        """Dollars an hour, without the disk."""
        return round(self.price_per_hour - self.disk_per_hour, 6) if self.interruptible else None

    @property
    def terms(self) -> str:
        return at_provider(f"${self.price_per_hour:.2f}/hr{' on a bid' * self.interruptible}", self.provider)

    def with_bid(self, bid: float) -> "Host":
        return replace(self, price_per_hour=round(bid + self.disk_per_hour, 8), interruptible=True)


def at_provider(text: str, provider: str) -> str:
    """Most fleets have only the first provider, so its name is left out."""
    return text if provider == FIRST_PROVIDER else f"{text} on {provider}"


@dataclass(frozen=True, slots=True)
class OfferFilter:
    """Which hosts may be rented. It is false if it lets all pass."""

    gpus: tuple[str, ...] | None = None  # by the provider's names; None is any
    not_countries: tuple[str, ...] = ()
    countries: tuple[str, ...] | None = None
    not_hosts: tuple[int, ...] = ()
    max_price: float | None = None  # dollars an hour, with the disk
    min_download: float = 0.0  # Mbit/s, as advertised
    min_reliability: float = 0.0
    providers: tuple[str, ...] | None = None

    def __bool__(self) -> bool:
        return self != ANY_OFFER

    def __str__(self) -> str:
        parts = (
            self.gpus is not None and (f"only {' or '.join(self.gpus)}" if self.gpus else "no GPU"),
            self.countries is not None and f"only in {', '.join(self.countries) or 'no country'}",
            self.not_countries and f"not in {', '.join(self.not_countries)}",
            self.not_hosts and f"not from host {', '.join(map(str, self.not_hosts))}",
            self.max_price is not None and f"at most ${self.max_price:.2f}/hr",
            self.min_download and f"at least {self.min_download:g} Mbit/s",
            self.min_reliability and f"at least {100 * self.min_reliability:g}% reliable",
            self.providers is not None and f"only on {' or '.join(self.providers) or 'no provider'}",
        )
        return ", ".join(str(part) for part in parts if part) or "any offer"

    def admits(self, host: Host) -> bool:
        """A host that does not say where it is could be in any country."""
        return (
            (self.gpus is None or host.gpu_name.casefold() in map(str.casefold, self.gpus))
            and (self.countries is None or host.country in self.countries)
            and not (self.not_countries and host.country in ("", *self.not_countries))
            and host.host_id not in self.not_hosts
            and (self.max_price is None or host.price_per_hour <= self.max_price)
            and host.download_mbps >= self.min_download
            and host.reliability >= self.min_reliability
            and (self.providers is None or host.provider in self.providers)
        )

    def narrowed(self, other: "OfferFilter") -> "OfferFilter":
        """What both admit."""
        return OfferFilter(
            _in_both(self.gpus, other.gpus),
            tuple(sorted({*self.not_countries, *other.not_countries})),
            _in_both(self.countries, other.countries),
            tuple(sorted({*self.not_hosts, *other.not_hosts})),
            min((each.max_price for each in (self, other) if each.max_price is not None), default=None),
            max(self.min_download, other.min_download),
            max(self.min_reliability, other.min_reliability),
            _in_both(self.providers, other.providers),
        )


ANY_OFFER = OfferFilter()


def _in_both(one: tuple[str, ...] | None, other: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if one is None or other is None:
        return other if one is None else one
    return tuple(name for name in one if name.casefold() in map(str.casefold, other))


@dataclass(frozen=True, slots=True)
class Offer:
    id: int
    host: Host
    min_bid: float | None = None  # an hour for the whole offer, without the disk. None if it takes no bids
    stock: int = 1  # launches that may be under way at once


def as_bid(offer: Offer) -> Offer | None:
    """The same offer on a bid above the least one. None if it takes no bids, or that saves nothing."""
    if offer.min_bid is None:
        return None
    host = offer.host.with_bid(max(math.ceil(offer.min_bid * BID_MARGIN * 10_000) / 10_000, LEAST_BID))
    return replace(offer, host=host) if host.price_per_hour < offer.host.price_per_hour else None


@dataclass(frozen=True, slots=True)
class RankedOffer:
    """An offer with the planner's estimates."""

    offer: Offer
    rate: float
    startup: float
    cost_per_proof: float  # startup, download fee and risk of failure included
    outbid_cost: float = 0.0  # the part of that which being outbid adds


def still_offered(offers: Iterable[RankedOffer], launched: RankedOffer) -> tuple[RankedOffer, ...]:
    return tuple(each for each in offers if each.offer.id != launched.offer.id or each.offer.stock > 1)


@dataclass(frozen=True, slots=True)
class PublishedPort:
    port: int  # inside the container
    address: str  # as host:port


@dataclass(frozen=True, slots=True)
class Rental:
    """One row of the provider's listing, without its SSH addresses and secrets."""

    id: int
    label: str
    host: Host
    status: RentalStatus
    rented_at: float
    status_msg: str = ""
    holds_gpu: bool = True  # false once a stop, ours or the provider's, has released the GPU
    wants_gpu: bool = True  # the provider means to run it; without `holds_gpu` that is a queued start
    contract_ends_at: float | None = None
    ports: tuple[PublishedPort, ...] = ()  # those of workload.ports
    gpu_idle: bool = False  # the provider measures no use of its GPU

    @property
    def machine(self) -> int:
        """Two instances on one machine are one witness. Where machines have no names, each is its own."""
        return self.id if self.host.is_anonymous else self.host.machine_id

    @property
    def is_bid_without_gpu(self) -> bool:
        """Outbid or stopped: the provider lists the two alike."""
        return self.host.interruptible and not self.holds_gpu


def label_for(fleet_name: str, launch_id: str, controller: str = "") -> str:
    mark = f"{MARK}{controller}" if controller else ""
    return f"{LABEL_PREFIX}:{fleet_name}:{launch_id}{mark}"


def controller_of(label: str) -> str:
    """The mark of the controller that made it. Empty for a label without one."""
    return label.partition(MARK)[2]


def is_ours(label: str, fleet_name: str) -> bool:
    parts = label.split(":")
    return len(parts) == 3 and parts[:2] == [LABEL_PREFIX, fleet_name] and bool(parts[2])


def checksum(rental: Rental) -> int:
    return crc32(adapter(Rental).dump_json(rental))

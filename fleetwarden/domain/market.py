"""What the provider offers, and what it says about the instances we rent."""

from dataclasses import dataclass

LABEL_PREFIX = "fleetwarden"
NO_CONTAINER_YET = ("provisioning", "loading", "created")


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


@dataclass(frozen=True, slots=True)
class Offer:
    id: int
    host: Host


@dataclass(frozen=True, slots=True)
class RankedOffer:
    """An offer with the planner's estimates."""

    offer: Offer
    rate: float
    startup: float
    cost_per_proof: float  # startup, download fee and risk of failure included


@dataclass(frozen=True, slots=True)
class Rental:
    """One row of the provider's listing, without its addresses and secrets."""

    id: int
    label: str
    host: Host
    status: str  # `actual_status`; "provisioning" stands for null
    rented_at: float
    status_msg: str = ""
    holds_gpu: bool = True  # false once a stop, ours or the provider's, has released the GPU
    wants_gpu: bool = True  # the provider means to run it; without `holds_gpu` that is a queued start
    contract_ends_at: float | None = None


def label_for(fleet_name: str, launch_id: str) -> str:
    return f"{LABEL_PREFIX}:{fleet_name}:{launch_id}"


def is_ours(label: str, fleet_name: str) -> bool:
    parts = label.split(":")
    return len(parts) == 3 and parts[:2] == [LABEL_PREFIX, fleet_name] and bool(parts[2])

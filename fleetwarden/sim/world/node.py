"""A rented instance as it really is, which the fleet can only observe."""

import math
from dataclasses import dataclass
from enum import StrEnum
from random import Random

from fleetwarden.sim.world.market import Machine
from fleetwarden.sim.world.watcher import NodeWatcher

DOWNLOAD_GB = 144.0


class Power(StrEnum):
    ON = "on"
    STOPPED = "stopped"
    QUEUED = "queued"  # asked to start, but somebody else has the GPU
    OUTBID = "outbid"


@dataclass(slots=True)
class Auction:
    """An interruptible node's luck."""

    least_bid: float
    random: Random
    turns_at: float = math.inf  # when it is next outbid, or comes back
    in_hand: tuple[float, ...] = ()  # when the proofs that it last took had arrived


@dataclass(slots=True)
class Node:
    id: int
    label: str
    machine: Machine
    rented_at: float
    booted_at: float  # these three lie ahead while it starts; a start or reboot moves them
    downloaded_at: float
    ready_at: float
    dies_at: float = math.inf  # the host's fault shows from here on, and nothing cures it
    power: Power = Power.ON
    power_since: float = 0.0
    cordoned: bool = False
    registered: bool = True  # lost in a long database outage, and regained only by a restart
    completed: int = 0
    last_proof_at: float | None = None
    held: int = 0
    busy_until: float = 0.0
    credit: float = 0.0  # the part of a proof that carries over to the next step
    disk_extra: float = 0.0  # an hour, for a disk of another size than the machine's prices include
    auction: Auction | None = None  # None on demand. With one, `machine.host` has the terms of the bid
    watcher: NodeWatcher | None = None  # None until it has a lease, and in a real container
    startup: tuple[float, ...] = ()  # the seconds to its three moments, for when its disk is erased

    def phase(self, now: float) -> str:
        """The phase that it has reached. A dead node stays in the phase where it died."""
        at = min(now, self.dies_at)
        if at < self.booted_at:
            return "booting"
        if at < self.downloaded_at:
            return "registered"
        return "params_done" if at < self.ready_at else "running"

    def downloaded_gb(self, now: float) -> float:
        at = min(now, self.dies_at)
        if at >= self.downloaded_at:
            return DOWNLOAD_GB
        return DOWNLOAD_GB * max(0.0, at - self.booted_at) / (self.downloaded_at - self.booted_at)

    def dead(self, now: float) -> bool:
        return now >= self.dies_at

    def serving(self, now: float) -> bool:
        return self.power is Power.ON and self.ready_at <= now < self.dies_at

    @property
    def bids_too_little(self) -> bool:
        return self.auction is not None and (self.machine.host.bid or 0.0) < self.auction.least_bid

    @property
    def cost_per_hour(self) -> float:
        host = self.machine.host
        return self.disk_extra + (host.price_per_hour if self.power is Power.ON else host.disk_per_hour)

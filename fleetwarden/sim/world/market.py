"""The simulated market: its machines, and which of them are on offer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from fleetwarden.domain.model.market import Host, Offer
from fleetwarden.domain.model.units import HOUR

MACHINES = 200
ON_OFFER = 60
MEAN_OFFER_LIFE = 6 * HOUR
DISK_PER_HOUR = 0.07
PRICE_PER_GIB = 0.0006
BROKEN_SHARE = 0.1
LEAST_BID_SHARE = (0.50, 0.85)  # of the price without the disk

# Name: share of the market, dollars an hour (low, mode, high), speed.
GPUS = {
    "RTX 5090": (0.35, (0.30, 0.40, 0.60), 0.85),
    "RTX 4090": (0.35, (0.26, 0.33, 0.42), 0.60),
    "RTX 5080": (0.10, (0.12, 0.15, 0.19), 0.55),
    "RTX 3090": (0.20, (0.10, 0.16, 0.21), 0.40),
}
# Near vast.ai's scores. They rank the cards as `GPUS` does, but like the real ones overstate the gaps.
DLPERF = {"RTX 5090": 200.0, "RTX 4090": 97.0, "RTX 5080": 82.0, "RTX 3090": 44.0}
COUNTRIES = ("US", "CN", "US", "DE", "US", "TW", "CN", "NL", "US", "JP")
# GiB: share of the market, proofs an hour.
RAM = {256: (0.60, 68.0), 384: (0.25, 85.0), 512: (0.15, 95.0)}


@dataclass(frozen=True, slots=True)
class Machine:
    """`host` is public. No policy may see the rest."""

    host: Host
    true_rate: float
    broken: bool  # it fails somewhere in every startup


def draw_machine(machine_id: int, random: Random) -> Machine:
    gpu = random.choices(list(GPUS), [share for share, _, _ in GPUS.values()])[0]
    ram = random.choices(list(RAM), [share for share, _ in RAM.values()])[0]
    _, (low, mode, high), speed = GPUS[gpu]
    host = Host(
        machine_id=machine_id,
        gpu_name=gpu,
        num_gpus=1,
        ram_gib=ram,
        price_per_hour=round(random.triangular(low, high, mode) + PRICE_PER_GIB * ram + DISK_PER_HOUR, 4),
        disk_per_hour=DISK_PER_HOUR,
        download_cost_per_gb=round(random.uniform(0, 0.01), 5),
        download_mbps=round(math.exp(random.uniform(math.log(250), math.log(4000)))),
        reliability=0.99,
        dlperf=DLPERF[gpu],
        country=COUNTRIES[machine_id % len(COUNTRIES)],  # not drawn, so that each seed keeps its market
        host_id=machine_id // 4,
    )
    return Machine(host, RAM[ram][1] * speed * random.lognormvariate(0, 0.25), random.random() < BROKEN_SHARE)


class SimulatedMarket:
    def __init__(
        self,
        seed: int,
        now: float,
        machines: int = MACHINES,
        on_offer: int = ON_OFFER,
        draw: Callable[[int, Random], Machine] = draw_machine,
    ) -> None:
        self._random = Random(f"market {seed}")
        self._bid_random = Random(f"least bids {seed}")  # its own, so that each seed keeps its market
        self.machines = {5000 + n: draw(5000 + n, self._random) for n in range(machines)}
        self.offers: dict[int, Offer] = {}
        self._unlisted = list(self.machines)
        self._next_offer_id = 100_000
        self._size = on_offer
        self._next_change = now
        self._refill()

    def scale_broken_share(self, factor: float, random: Random) -> None:
        """Breaks or mends machines at random, and leaves all else about the market as it was drawn."""
        breaks = (factor - 1) * BROKEN_SHARE / (1 - BROKEN_SHARE)
        for machine_id, machine in self.machines.items():
            broken = random.random() < (factor if machine.broken else breaks)
            if broken != machine.broken:
                self.machines[machine_id] = replace(machine, broken=broken)

    def advance_to(self, now: float) -> None:
        while self._next_change <= now:
            self._next_change += self._random.expovariate(self._size / MEAN_OFFER_LIFE)
            if self.offers:
                self.give_back(self.take(self._random.choice(list(self.offers))))

    def take(self, offer_id: int) -> Machine:
        machine = self.machines[self.offers.pop(offer_id).host.machine_id]
        self._refill()
        return machine

    def give_back(self, machine: Machine) -> None:
        self._unlisted.append(machine.host.machine_id)
        self._refill()

    def _refill(self) -> None:
        while len(self.offers) < self._size and self._unlisted:
            machine_id = self._unlisted.pop(self._random.randrange(len(self._unlisted)))
            self._next_offer_id += 1
            host = self.machines[machine_id].host
            least = (host.price_per_hour - host.disk_per_hour) * self._bid_random.uniform(*LEAST_BID_SHARE)
            self.offers[self._next_offer_id] = Offer(self._next_offer_id, host, round(least, 4))

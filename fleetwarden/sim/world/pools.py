"""A second provider's market: GPU types in data centres, whose machines have no names."""

from dataclasses import dataclass, replace
from random import Random

from fleetwarden.domain.model.market import Host
from fleetwarden.sim.world.engine import World
from fleetwarden.sim.world.market import BROKEN_SHARE, GPUS, RAM, Machine
from fleetwarden.sim.world.node import Node, Power

PROVIDER = "runpod"
FIRST_ID = 9_000_000_000
PRICES = {"RTX 5090": 0.89, "RTX 4090": 0.59, "RTX 3090": 0.43}  # assumed
DATA_CENTERS = {"US-TX-3": "US", "EU-RO-1": "RO", "EUR-IS-2": "IS", "CA-MTL-1": "CA"}
RAM_GIB = 256
DISK_PER_GB_HOUR = 0.10 / 720  # a stopped volume costs twice that


@dataclass(slots=True)
class Pool:
    id: int
    gpu: str
    data_center: str
    price: float  # of one GPU
    machines: int  # that other customers leave free
    stated: int  # what the catalog takes that for

    def host(self, disk_gb: int, volume_gb: int) -> Host:
        return Host(
            self.id,
            self.gpu,
            1,
            RAM_GIB,
            self.price + (disk_gb + volume_gb) * DISK_PER_GB_HOUR,
            2 * volume_gb * DISK_PER_GB_HOUR,
            country=DATA_CENTERS[self.data_center],
            provider=PROVIDER,
            pooled=True,
            keeps_disk=volume_gb > 0,
        )


class Pools:
    def __init__(self, world: World, seed: int = 0, price_factor: float = 1.0) -> None:
        self._world, self._random = world, Random(f"pools {seed}")
        self.all: list[Pool] = []
        for gpu, price in PRICES.items():
            for data_center in DATA_CENTERS:
                stated = self._random.choice((0, 1, 3, 8))
                machines = 0 if self._random.random() < 0.15 else stated  # stock is only a hint
                pool = Pool(
                    FIRST_ID + len(self.all), gpu, data_center, price * price_factor, machines, stated
                )
                self.all.append(pool)

    def in_use(self, pool: Pool) -> int:
        running = (node for node in self._world.nodes.values() if node.power is Power.ON)
        return sum(node.machine.host.machine_id == pool.id for node in running)

    def rent(self, pool: Pool, host: Host, label: str, node_id: int = 0) -> Node | None:
        """None if the pool is full. Each pod gets a machine of its own, with its own speed and luck."""
        if self.in_use(pool) >= pool.machines:
            return None
        random, (_, _, speed) = self._random, GPUS[pool.gpu]
        rate = RAM[RAM_GIB][1] * speed * random.lognormvariate(0, 0.25)
        machine = Machine(replace(host, download_mbps=1000), rate, random.random() < BROKEN_SHARE)
        node = self._world.place(machine, label, node_id=node_id)
        node.machine = replace(machine, host=host)  # nobody is told its bandwidth
        return node

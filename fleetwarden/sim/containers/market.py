"""A market of like machines that claim whatever the profile asks for, so that any workload finds an offer."""

import math
from random import Random

from fleetwarden.domain.model.market import Host
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.sim.vast.rows import CONTRACT, OFFERED_DISK_GB, OTHER_CARD, RENTED_SHARE, Json
from fleetwarden.sim.world.engine import World
from fleetwarden.sim.world.market import Machine, SimulatedMarket

MACHINES = 60
ON_OFFER = 12
PRICE_PER_HOUR = 0.30
DISK_PER_HOUR = 0.01


def world_for(needs: HostRequirements, now: float) -> World:
    """It keeps the account's books and what each instance is meant to do. The containers do the rest."""

    def draw(machine_id: int, _: Random) -> Machine:
        host = Host(
            machine_id=machine_id,
            gpu_name=(needs.filter.gpus or ["This machine"])[0],
            num_gpus=needs.num_gpus,
            ram_gib=max(math.ceil(needs.ram_gb), 16),
            price_per_hour=PRICE_PER_HOUR,
            disk_per_hour=DISK_PER_HOUR,
            download_mbps=max(needs.download_mbps, 1000),
        )
        return Machine(host, true_rate=0.0, broken=False)

    world = World(
        start=now, market=SimulatedMarket(0, now, MACHINES, ON_OFFER, draw), faults=False, startup_scale=0
    )
    world.start_success = 1.0
    return world


def traits_for(needs: HostRequirements) -> Json:
    """The fields of an offer that a `Host` has no place for."""
    gpu_ram, cores = max(math.ceil(needs.gpu_ram_gb * 1024), OTHER_CARD[0]), max(needs.cpu_cores, 8)
    return {
        "disk_space": max(needs.disk_gb, OFFERED_DISK_GB),
        "gpu_ram": gpu_ram,
        "gpu_total_ram": gpu_ram * needs.num_gpus,
        "cpu_cores": math.ceil(cores / RENTED_SHARE),
        "cpu_cores_effective": cores,
        "cuda_max_good": max(needs.cuda, 13.0),
        "compute_cap": max(needs.compute_cap, OTHER_CARD[1]),
        "duration": needs.contract + CONTRACT,
        "end_date": None,
    }

"""RunPod's GPU types as offers. It names no machine, so an offer is one type in one data centre."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from zlib import crc32

from fleetwarden.clients.provider import FIRST_ADAPTED_ID
from fleetwarden.domain.model.market import Host, Offer
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.domain.model.text import one_line
from fleetwarden.providers.runpod.api import Reply

NAME = "runpod"
IDS = range(FIRST_ADAPTED_ID, FIRST_ADAPTED_ID + 10**9)
STOCK = {"LOW": 1, "MEDIUM": 3, "HIGH": 10}  # launches to risk at once, since the level is only a hint
# Dollars for a GB and an hour, from the monthly prices. A stopped pod pays only for its volume, and double.
RUNNING_DISK, STOPPED_VOLUME = 0.10 / 720, 0.20 / 720
SMALLEST_DISK_GB = 10
CONTAINER_SHARE = 0.2  # of the disk, beside a volume

# RunPod's words for a GPU, and those that the rest of the product uses.
_SPELLINGS = {
    r"NVIDIA |GeForce | Generation| Edition| 80GB(?= PCIe)|-80GB": "",
    r"80GB HBM3": "SXM",
    r"PCIe": "PCIE",
    r"-SXM4": " SXM4",
    r" Ada": "Ada",
    r" SUPER": "S",
    r"Blackwell Server": "S",
    r"Blackwell Workstation": "WS",
    r"V100.*": "V100",
}
# The catalog tells no compute capability. The first match counts, and an unknown GPU has none.
_COMPUTE_CAPS = {
    r"RTX (50\d0$|PRO)": 1200,
    r"^B[23]00": 1000,
    r"^H[12]00": 900,
    r"Ada|^L40?S?$|RTX 40\d0": 890,
    r"^A(100|30)\b": 800,
    r"RTX (A|30\d0)|^A[14]0$": 860,
    r"V100": 700,
}


class DataCenter(Reply):
    id: str
    availability: str


class GpuType(Reply):
    id: str
    manufacturer: str
    memory: float  # of the GPU
    price: dict[str, float | None]
    data_centers: tuple[DataCenter, ...] = ()


class Catalog(Reply):
    gpus: list[GpuType]


@dataclass(frozen=True, slots=True)
class Pool:
    """An offer, with what a create must say to get it."""

    offer: Offer
    gpu_id: str
    data_center: str
    needs: HostRequirements


def catalog_query(needs: HostRequirements) -> dict[str, Any]:
    query = {"include": "AVAILABILITY", "product": "POD", "cloud": "SECURE", "count": needs.num_gpus}
    return query | ({"minCudaVersion": f"{needs.cuda:.1f}"} if needs.cuda else {})


def pools_in(catalog: Catalog, needs: HostRequirements) -> Iterator[Pool]:
    """RAM and cores are filters of the create. Nothing tells or filters bandwidth and reliability."""
    wanted = needs.filter
    for gpu in catalog.gpus:
        price = (gpu.price.get("secure") or 0.0) * needs.num_gpus
        fits = gpu.memory >= needs.gpu_ram_gb and _compute_cap(gpu_name(gpu.id)) >= needs.compute_cap
        for place in gpu.data_centers if price > 0 and fits and gpu.manufacturer == "NVIDIA" else ():
            host = host_of(gpu.id, needs.num_gpus, place.id, needs.ram_gb, price, *disk_sizes(needs))
            if place.availability in STOCK and wanted.admits(host):
                offer = Offer(host.machine_id, host, stock=STOCK[place.availability])
                yield Pool(offer, gpu.id, place.id, needs)


def disk_sizes(needs: HostRequirements) -> tuple[int, int]:
    """The container's disk and the volume, in GB."""
    if not needs.volume:
        return needs.disk_gb, 0
    container = max(round(CONTAINER_SHARE * needs.disk_gb), SMALLEST_DISK_GB)
    return container, max(needs.disk_gb - container, SMALLEST_DISK_GB)


def host_of(
    gpu_id: str, count: int, data_center: str, ram_gb: float, price: float, disk_gb: int, volume_gb: int
) -> Host:
    """`price` is for the GPUs. RunPod does not say whether that covers the disk, so the disk is added."""
    return Host(
        machine_id=number_for(f"{gpu_id} {count} {data_center}"),
        gpu_name=gpu_name(gpu_id),
        num_gpus=count,
        ram_gib=ram_gb,
        price_per_hour=round(price + (disk_gb + volume_gb) * RUNNING_DISK, 8),
        disk_per_hour=round(volume_gb * STOPPED_VOLUME, 8),
        country=_country(data_center),
        provider=NAME,
        pooled=True,
        keeps_disk=volume_gb > 0,
    )


def number_for(name: str) -> int:
    return IDS[crc32(name.encode()) % len(IDS)]


def gpu_name(gpu_id: str) -> str:
    for theirs, ours in _SPELLINGS.items():
        gpu_id = re.sub(theirs, ours, gpu_id)
    return one_line(gpu_id, 40) or "unknown"


def _compute_cap(name: str) -> int:
    return next((cap for pattern, cap in _COMPUTE_CAPS.items() if re.search(pattern, name)), 0)


def _country(data_center: str) -> str:
    """As in US-TX-3, or after a continent, as in EU-RO-1."""
    found = re.match(r"(?:(?:EUR?|AP|OC|SEA)-)?+([A-Z]{2})-", data_center)
    return found[1] if found else ""

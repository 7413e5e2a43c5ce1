"""Simulated machines and nodes, in the shapes and units of vast.ai's replies."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

from fleetwarden.domain.model.market import Host, Offer
from fleetwarden.domain.model.units import DAY
from fleetwarden.sim.loopback import LOOPBACK
from fleetwarden.sim.world.node import Node, Power

Json = dict[str, Any]

PRICED_DISK_GB = 250  # the disk that a simulated Host's prices include
OFFERED_DISK_GB = 1000.0
HOURS_PER_MONTH = 720
CONTRACT = 90 * DAY
RENTED_SHARE = 0.5
OCI_FAILURE = (
    "Error response from daemon: failed to create task for container: failed to create shim task: "
    "OCI runtime create failed: runc create failed: unable to start container process: "
    "error during container init: nvidia-container-cli: device error: unknown device"
)
# Megabytes and compute capability.
CARDS = {"RTX 5090": (32607, 1200), "RTX 4090": (24564, 890), "RTX 5080": (16303, 1200)}
OTHER_CARD = (24576, 860)
PORT_KEY = re.compile(r"-p \d+:(?P<inside>\d+)(/(?P<protocol>tcp|udp))?")


@dataclass(frozen=True, slots=True)
class LaunchOrder:
    """What a create asked for. The defaults stand for a node that was rented straight from the world."""

    image: str = "example/prover:1"
    disk: float = PRICED_DISK_GB
    env: Json = field(default_factory=dict)
    onstart: str | None = None
    runtype: str = "ssh_direc ssh_proxy"

    @property
    def ports(self) -> list[str]:
        """Those that `env` asks for with keys like "-p 8000:8000", as "8000/tcp"."""
        asked = filter(None, map(PORT_KEY.fullmatch, self.env))
        return [f"{port['inside']}/{port['protocol'] or 'tcp'}" for port in asked]


def token(purpose: str, node_id: int) -> str:
    """A node's secret. Its "key" is an API key that may show, start, stop and destroy that node only."""
    return hashlib.sha256(f"{purpose} {node_id}".encode()).hexdigest()


def offer_row(offer: Offer, disk: float, now: float) -> Json:
    host = offer.host
    return _machine_fields(host, disk) | {
        "id": offer.id,
        "ask_contract_id": offer.id,
        "min_bid": offer.min_bid,
        "cpu_ram": round(host.ram_gib * 1024),
        "disk_space": OFFERED_DISK_GB,
        "gpu_total_ram": CARDS.get(host.gpu_name, OTHER_CARD)[0] * host.num_gpus,
        "reliability": host.reliability,
        "rented": False,
        "external": None,
        "start_date": None,
        "end_date": now + CONTRACT,
        "duration": CONTRACT,
    }


def instance_row(node: Node, launch: LaunchOrder, now: float, ssh_port: int | None) -> Json:
    host, on = node.machine.host, node.power is Power.ON
    row = _machine_fields(host, launch.disk)
    status, message = status_of(node, launch, now)
    target = "running" if node.power in (Power.ON, Power.QUEUED) else "stopped"  # also when outbid
    gpu_cost, disk_cost = row["dph_base"] if on else 0, row["storage_total_cost"]
    row |= {
        "id": node.id,
        "label": node.label or None,
        "min_bid": node.auction.least_bid if node.auction else row["dph_base"] / 2,
        "actual_status": status,
        "status_msg": message,
        "intended_status": target,
        "next_state": target,
        "cur_state": "running" if on else "stopped",
        "cpu_ram": round(host.ram_gib * 1024 / RENTED_SHARE),
        "disk_space": launch.disk,
        "gpu_totalram": row["gpu_ram"] * host.num_gpus,
        "gpu_util": _gpu_util(node, now),
        "external": False,
        "start_date": node.rented_at,
        "end_date": node.rented_at + CONTRACT,
        "duration": node.rented_at + CONTRACT - now,
        "image_uuid": launch.image,
        "image_runtype": launch.runtype,
        "image_args": [],
        "extra_env": [[name, value] for name, value in launch.env.items()],
        "onstart": launch.onstart,
        "jupyter_token": f"{node.id:064x}",
        "local_ipaddrs": f"{LOOPBACK} \n",
        "ssh_host": LOOPBACK if ssh_port else None,
        "ssh_port": ssh_port and ssh_port - ("jupyter" in launch.runtype),
        "instance": {"gpuCostPerHour": gpu_cost, "diskHour": disk_cost, "totalHour": gpu_cost + disk_cost},
    }
    if is_up(node, now):
        # As at vast.ai, the outer port is not the one asked for. Nothing listens on these.
        outer = {port: 40_000 + node.id % 300 * 64 + n for n, port in enumerate(launch.ports)}
        if ssh_port and "direc" in launch.runtype:
            outer["22/tcp"] = ssh_port
        if outer:
            row["ports"] = port_map(outer)
    return row


def port_map(outer: dict[str, int]) -> Json:
    return {inside: [{"HostIp": LOOPBACK, "HostPort": str(port)}] for inside, port in outer.items()}


def is_up(node: Node, now: float) -> bool:
    return node.power is Power.ON and node.phase(now) != "booting"


def status_of(node: Node, launch: LaunchOrder, now: float) -> tuple[str | None, str | None]:
    running = f"success, running {launch.image.replace(':', '_')}/ssh"
    if node.power is Power.OUTBID and node.power_since < node.booted_at:  # it has had no container
        return None, None
    if node.power is not Power.ON:
        return "exited", running
    if is_up(node, now):
        return "running", running
    if node.dead(now):
        return "created", OCI_FAILURE
    if now <= node.rented_at:
        return None, None
    share = (now - node.rented_at) / (node.booted_at - node.rented_at)
    return "loading", f"{node.id:012x}: Downloading {share * 9400:.1f}MB/9.4GB"


def _gpu_util(node: Node, now: float) -> float | None:
    if node.phase(now) == "booting":
        return None
    working = node.held > 0 or node.phase(now) == "params_done"
    return 97.0 if working and node.power is Power.ON and not node.dead(now) else 0.0


def _machine_fields(host: Host, disk: float) -> Json:
    gpu_ram, compute_cap = CARDS.get(host.gpu_name, OTHER_CARD)
    base = host.price_per_hour - host.disk_per_hour
    disk_cost = host.disk_per_hour * disk / PRICED_DISK_GB
    return {
        "machine_id": host.machine_id,
        "host_id": host.host_id,
        "gpu_name": host.gpu_name,
        "num_gpus": host.num_gpus,
        "gpu_ram": gpu_ram,
        "dlperf": host.dlperf or None,
        "gpu_frac": RENTED_SHARE,
        "gpu_arch": "nvidia",
        "compute_cap": compute_cap,
        "cuda_max_good": 13.0,
        "driver_version": "580.95.05",
        "cpu_arch": "amd64",
        "cpu_cores": 128,
        "cpu_cores_effective": 128 * RENTED_SHARE,
        "dph_base": base,
        "dph_total": base + disk_cost,
        "is_bid": host.interruptible,
        "storage_cost": host.disk_per_hour * HOURS_PER_MONTH / PRICED_DISK_GB,
        "storage_total_cost": disk_cost,
        "search": {"gpuCostPerHour": base, "diskHour": disk_cost, "totalHour": base + disk_cost},
        "inet_down": host.download_mbps,
        "inet_up": host.download_mbps / 2,
        "inet_down_cost": host.download_cost_per_gb,
        "inet_up_cost": host.download_cost_per_gb,
        "reliability2": host.reliability,
        "score": 100 / host.price_per_hour,
        "verification": "verified",
        "hosting_type": 0,
        "rentable": True,
        "geolocation": f", {host.country}" if host.country else None,
        "public_ipaddr": LOOPBACK,
        "direct_port_count": 100,
    }

"""What a pod is created with. RunPod adds no sshd, so our own command starts one, and then the workload."""

import base64
import gzip
import math
import shlex
import textwrap
from pathlib import Path
from typing import Any

from fleetwarden.clients.provider import LaunchSpec
from fleetwarden.clients.ssh import new_host_key
from fleetwarden.providers.runpod.catalog import RUNNING_DISK, Pool, disk_sizes
from fleetwarden.providers.runpod.pods import LABEL, NUMBER, PRICE

LONGEST_NAME = 60
PIECE = 1200  # characters. The largest launch then fits into the 50 variables that a pod may have
# Only if the script does not run. RunPod would start a command that ends again without end.
CANNOT_UNPACK = "echo ERROR: the image needs base64 and gzip; while :; do sleep 60; done"


def create_body(
    pool: Pool, number: int, label: str, spec: LaunchSpec, registry: str | None
) -> dict[str, Any]:
    needs, (disk, volume) = pool.needs, disk_sizes(pool.needs)
    packed = base64.b64encode(gzip.compress(_script(spec, needs.volume).encode())).decode()
    pieces = {f"FW_POD_{n}": piece for n, piece in enumerate(textwrap.wrap(packed, PIECE))}
    unpack = f'echo "${"$".join(pieces)}"|base64 -d|gzip -d'
    price = pool.offer.host.price_per_hour - (disk + volume) * RUNNING_DISK
    filters = {
        "minCudaVersion": needs.cuda and f"{needs.cuda:.1f}",
        "minRamPerGpu": math.ceil(needs.ram_gb / needs.num_gpus),
        "minVcpuCountPerGpu": math.ceil(needs.cpu_cores / needs.num_gpus),
    }
    body = {
        "name": f"{number} {label}"[:LONGEST_NAME],
        "image": spec.image,
        "registry": registry,
        "cloud": "SECURE",  # a community pod may have no public address, and nothing filters for one
        "dataCenterIds": [pool.data_center],
        "gpu": {"id": pool.gpu_id, "count": needs.num_gpus}
        | {k: least for k, least in filters.items() if least},
        "disk": disk,
        "mounts": volume and {"persistent": {"size": volume, "path": needs.volume}},
        "ports": [f"{port}/tcp" for port in dict.fromkeys((22, *spec.ports))],
        "env": {NUMBER: str(number), LABEL: label, PRICE: f"{price:.6f}", **pieces},
        "entrypoint": ["/bin/sh", "-c"],
        "cmd": [f'start=$({unpack}); unset {" ".join(pieces)}; eval "$start"; {CANNOT_UNPACK}'],
    }
    return {name: value for name, value in body.items() if value}


def _script(spec: LaunchSpec, volume: str) -> str:
    """The host key travels with it, so that the pinned key outlasts a restart, which erases the disk."""
    given = {
        "fw_host_key": new_host_key(),
        "fw_volume": volume,
        "fw_state": spec.state_folder,
        "fw_onstart": spec.onstart,
    }
    lines = [f"export {name}={shlex.quote(value)}" for name, value in spec.env.items()]
    lines += [f"{name}={shlex.quote(value)}" for name, value in given.items()]
    return "\n".join([*lines, Path(__file__).with_name("start.sh").read_text(encoding="utf-8")])

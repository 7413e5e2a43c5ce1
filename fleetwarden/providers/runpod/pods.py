"""RunPod's pods as rentals. A pod of ours carries its number, label and price in its variables."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field, IPvAnyAddress, ValidationError

from fleetwarden.clients.provider import Listed, SshAddress, Unreadable
from fleetwarden.domain.model.market import PublishedPort, Rental, RentalStatus
from fleetwarden.domain.model.text import one_line
from fleetwarden.providers.runpod.api import Reply
from fleetwarden.providers.runpod.catalog import IDS, host_of, number_for

NUMBER, LABEL, PRICE = "CONTAINER_ID", "FW_LABEL", "FW_PRICE"
GONE, STOPPED = "TERMINATED", "EXITED"
# RunPod calls ERROR unrecoverable, and allows no stop in it. So the pod is as good as lost with its host.
_STATUSES = {
    "PROVISIONING": RentalStatus.PROVISIONING,
    "STARTING": RentalStatus.LOADING,
    "RUNNING": RentalStatus.RUNNING,
    STOPPED: RentalStatus.STOPPED,
    "ERROR": RentalStatus.OFFLINE,
}

Port = Annotated[int, Field(ge=1, le=65535)]


class Tag(Reply):
    """What says whose a pod is. A listing with a pod that lacks this cannot be trusted."""

    id: str = Field(pattern=r"^[\w-]+$")
    name: str = ""
    status: str
    env: dict[str, str] | None = Field(repr=False)

    def variable(self, name: str) -> str:
        return (self.env or {}).get(name, "")

    @property
    def label(self) -> str:
        """A name is too short for a label, and a person may change it."""
        return one_line(self.variable(LABEL) or self.name, 200)

    @property
    def number(self) -> int:
        stated = self.variable(NUMBER)
        return (
            int(stated) if re.fullmatch("[0-9]{10}", stated) and int(stated) in IDS else number_for(self.id)
        )


class _Gpu(Reply):
    id: str = ""
    count: int = 1
    memory: float | None = None  # the pod's RAM


class _Load(Reply):
    util: float | None = None


class _Mapping(Reply):
    private: Port
    public: Port | None = None
    ip: IPvAnyAddress | None = None
    type: str = "tcp"


class _Runtime(Reply):
    gpus: tuple[_Load, ...] = ()
    ports: tuple[_Mapping, ...] = ()


class _Address(Reply):
    host: str = Field(pattern=r"^[A-Za-z0-9:][A-Za-z0-9.:_-]{0,252}$")
    port: Port


class _Ssh(Reply):
    direct: _Address | None = None  # the proxy carries only an interactive shell


class _Volume(Reply):
    size: int


class _Mounts(Reply):
    persistent: _Volume | None = None


class Pod(Tag):
    cost: float = Field(ge=0)
    created_at: datetime
    image: str = ""
    disk: int = 0
    gpu: _Gpu = _Gpu()
    data_center_id: str | None = None
    mounts: _Mounts = _Mounts()
    ssh: _Ssh = _Ssh()
    runtime: _Runtime | None = None


def listed_from(row: Any, tag: Tag, number: int) -> Listed | Unreadable:
    try:
        pod = Pod.model_validate(row)
    except ValidationError:
        return Unreadable(tag.label, number)
    price = pod.cost
    with suppress(ValueError):
        price = price or float(
            pod.variable(PRICE)
        )  # a stopped pod costs nothing, and a start needs its price
    if pod.variable(LABEL) and not 0 < price < float("inf"):
        return Unreadable(tag.label, number)
    status, on = _STATUSES.get(pod.status, RentalStatus.OTHER), pod.status != STOPPED
    if status is RentalStatus.RUNNING and pod.runtime is None:  # it has been seen to say so during the pull
        status = RentalStatus.LOADING
    up = pod.runtime if status is RentalStatus.RUNNING else None  # a stopped pod may keep stale ports
    load = max([gpu.util for gpu in up.gpus if gpu.util is not None], default=None) if up else None
    gpu, volume = pod.gpu, pod.mounts.persistent.size if pod.mounts.persistent else 0
    rental = Rental(
        number,
        pod.label,
        host_of(gpu.id, gpu.count, pod.data_center_id or "", gpu.memory or 0.0, price, pod.disk, volume),
        status,
        pod.created_at.timestamp(),
        f"status {one_line(pod.status, 40)}" if status in (RentalStatus.OFFLINE, RentalStatus.OTHER) else "",
        holds_gpu=on,
        wants_gpu=on,
        ports=_published(up) if up else (),
        gpu_idle=load == 0,
    )
    ssh = (SshAddress(pod.ssh.direct.host, pod.ssh.direct.port),) if up and pod.ssh.direct else ()
    return Listed(rental, ssh, load, one_line(pod.image))


def _published(runtime: _Runtime) -> tuple[PublishedPort, ...]:
    """A zone in an IPv6 address may be any text, and people paste these into commands."""
    return tuple(
        PublishedPort(each.private, f"[{ip}]:{each.public}" if ":" in ip else f"{ip}:{each.public}")
        for each in runtime.ports
        if each.public and each.type == "tcp" and (ip := str(each.ip or "").partition("%")[0])
    )

"""The provider's instance rows, as rentals."""

import re
from ipaddress import ip_address

from fleetwarden.clients.provider import Listed, SshAddress
from fleetwarden.clients.redaction import without_secrets
from fleetwarden.domain.model.market import Host, PublishedPort, Rental, RentalStatus
from fleetwarden.domain.model.text import one_line, printable
from fleetwarden.providers.vast.values import Row, mapping, number, text, whole

HOURS_PER_MONTH = 720
LONGEST_STATUS = 600
LONGEST_LABEL = 1024
SSH_PORT = 22
MOST_PORTS = 24  # workload.ports, and a few that the image exposes by itself
_TCP_PORT = re.compile(r"([0-9]{1,5})/tcp")
_HOST_NAME = re.compile(r"[A-Za-z0-9:][A-Za-z0-9.:_-]{0,252}")


def parse_instance(row: Row, now: float, api_key: str) -> Listed | None:
    """None without an id or a price. A guessed price could break the budget or condemn the instance."""
    instance_id = whole(row.get("id"))
    disk = _disk_price(row)
    price = _running_price(row, disk or 0.0)
    if instance_id is None or price is None:
        return None
    status = RentalStatus(text(row.get("actual_status")) or RentalStatus.PROVISIONING)
    ram_mb = (number(row.get("cpu_ram")) or 0.0) * _rented_share(row)
    gpu_util = number(row.get("gpu_util"))
    rental = Rental(
        id=instance_id,
        label=label_of(row),
        host=parse_host(row, ram_mb, price, price if disk is None else disk),
        status=status,
        rented_at=number(row.get("start_date")) or now,
        status_msg=_status_message(row, status, api_key),
        holds_gpu=row.get("cur_state") not in ("stopped", "unloaded")
        or status in (RentalStatus.RUNNING, RentalStatus.FROZEN),
        wants_gpu=row.get("intended_status") != "stopped" or row.get("next_state") == "running",
        contract_ends_at=number(row.get("end_date")) or None,
        ports=_published_ports(row),
        gpu_idle=gpu_util == 0,
    )
    return Listed(rental, _ssh_addresses(row), gpu_util, one_line(text(row.get("image_uuid"))))


def parse_host(row: Row, ram_mb: float, price: float, disk_price: float) -> Host:
    """From the fields that offers and instances have in common."""
    reliability = number(row.get("reliability2", row.get("reliability")))
    return Host(
        machine_id=whole(row.get("machine_id")) or 0,
        gpu_name=one_line(text(row.get("gpu_name")), 40) or "unknown",
        num_gpus=whole(row.get("num_gpus")) or 1,
        ram_gib=round(ram_mb / 1024, 1),
        price_per_hour=round(price, 8),
        disk_per_hour=round(disk_price, 8),
        download_cost_per_gb=number(row.get("inet_down_cost")) or 0.0,
        download_mbps=number(row.get("inet_down")) or 0.0,
        reliability=1.0 if reliability is None else min(reliability, 1.0),
        dlperf=round(number(row.get("dlperf")) or 0.0, 2),
        country=country_of(row),
        interruptible=row.get("is_bid") is True,
        host_id=whole(row.get("host_id")) or 0,
    )


def country_of(row: Row) -> str:
    """The code in "Montana, US" or ", US". Empty if there is none."""
    code = text(row.get("geolocation")).rpartition(",")[2].strip().upper()
    return code if len(code) == 2 and code.isascii() and code.isalpha() else ""


def label_of(row: Row) -> str:
    """Not trimmed: a label that only resembles ours must not become ours."""
    label = row.get("label")
    if not isinstance(label, str):
        return ""
    return "".join(c if c.isprintable() else "?" for c in label[:LONGEST_LABEL])


def _disk_price(row: Row) -> float | None:
    for stated in (row.get("storage_total_cost"), mapping(row.get("instance")).get("diskHour")):
        if (price := number(stated)) is not None:
            return price
    monthly, size = number(row.get("storage_cost")), number(row.get("disk_space"))
    return None if monthly is None or size is None else monthly * size / HOURS_PER_MONTH


def _running_price(row: Row, disk_price: float) -> float | None:
    # `instance.totalHour` is not among these: it falls to the disk's price on a stop.
    if total := number(row.get("dph_total")) or number(mapping(row.get("search")).get("totalHour")):
        return total
    base = number(row.get("dph_base"))
    return base + disk_price if base else None


def _rented_share(row: Row) -> float:
    """An instance's `cpu_ram` is the whole machine's."""
    ours, cores = number(row.get("cpu_cores_effective")), number(row.get("cpu_cores"))
    return min(number(row.get("gpu_frac")) or (ours / cores if ours and cores else 1.0), 1.0)


def _status_message(row: Row, status: RentalStatus, api_key: str) -> str:
    env = row.get("extra_env")
    pairs = env.items() if isinstance(env, dict) else env if isinstance(env, list) else ()
    values = [_env_value(pair) for pair in pairs]
    secrets = [api_key, text(row.get("jupyter_token")), text(row.get("onstart")), *values]
    said = text(row.get("status_msg"))
    if status is RentalStatus.OTHER:  # our enum has lost the provider's word, which a person may understand
        said = f"status {text(row.get('actual_status'))}" + (said and f": {said}")
    message = " ".join(without_secrets(printable(without_secrets(said, secrets)), secrets).split())
    if len(message) <= LONGEST_STATUS:
        return message
    # Docker names the kind of failure first and its cause last.
    head = LONGEST_STATUS // 4
    return f"{message[:head]}…{message[head + 1 - LONGEST_STATUS :]}"


def _env_value(pair: object) -> str:
    if isinstance(pair, list | tuple):
        return text(pair[-1]) if pair else ""
    return text(pair).partition("=")[2]


def _ssh_addresses(row: Row) -> tuple[SshAddress, ...]:
    proxy_port = whole(row.get("ssh_port"))
    if proxy_port and "jupyter" in text(row.get("image_runtype")):
        proxy_port += 1
    candidates = (
        (text(row.get("public_ipaddr")), _port_map(row).get(SSH_PORT)),
        (text(row.get("ssh_host")), proxy_port),
    )
    return tuple(
        SshAddress(host, port)
        for host, port in dict.fromkeys(candidates)
        if port and port <= 65535 and _HOST_NAME.fullmatch(host)
    )


def _published_ports(row: Row) -> tuple[PublishedPort, ...]:
    """The host supplies these, and people paste them into commands: only an IP address and numbers pass."""
    try:
        address = ip_address(text(row.get("public_ipaddr")).partition("%")[0])  # a zone may be any text
    except ValueError:
        return ()
    host = f"[{address}]" if address.version == 6 else str(address)
    ports = sorted(pair for pair in _port_map(row).items() if pair[0] != SSH_PORT)
    return tuple(PublishedPort(inside, f"{host}:{outside}") for inside, outside in ports[:MOST_PORTS])


def _port_map(row: Row) -> dict[int, int]:
    """From each TCP port of the container to the host's."""
    ports = {}
    for name, bindings in mapping(row.get("ports")).items():
        if (tcp := _TCP_PORT.fullmatch(name)) and isinstance(bindings, list) and bindings:
            inside, outside = int(tcp[1]), whole(mapping(bindings[0]).get("HostPort")) or 0
            if 0 < inside <= 65535 and 0 < outside <= 65535:
                ports[inside] = outside
    return ports

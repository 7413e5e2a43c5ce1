"""The search for offers: the query, and the same conditions applied again to its reply."""

import logging
from collections.abc import Iterable

from fleetwarden.clients.provider import SearchQuotaExceeded
from fleetwarden.config.settings import VastSettings
from fleetwarden.domain.model.market import Offer
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.domain.model.units import DAY, timestamp
from fleetwarden.providers.vast.replies import VastReply
from fleetwarden.providers.vast.rows import HOURS_PER_MONTH, country_of, parse_host
from fleetwarden.providers.vast.values import Row, mapping, number, text, whole

MB_PER_GB = 1000  # as the vendor's CLI counts, so that a "24 GB" card of 24,564 MB passes

log = logging.getLogger(__name__)


def quota_exceeded(reply: VastReply, now: float) -> SearchQuotaExceeded:
    stated = number(reply.headers.get("x-ratelimit-reset"))
    resets_at = stated if stated and now < stated <= now + DAY else (now // DAY + 1) * DAY
    return SearchQuotaExceeded(
        f"The account's daily search quota at vast.ai is used up until {timestamp(resets_at)}. "
        "If other programs search with this account, lower vast.search_rows_per_day.",
        resets_at,
    )


def search_body(needs: HostRequirements, settings: VastSettings) -> Row:
    filters: dict[str, Row] = {"verified": {"eq": True}} if settings.verified_only else {}
    filters |= {"external": {"eq": False}, "rentable": {"eq": True}, "num_gpus": {"eq": needs.num_gpus}}
    filters |= {name: {"gte": least} for name, least in _minimums(needs).items()}
    if needs.cuda:  # alone, a CUDA filter has hidden offers that match it
        filters.setdefault("compute_cap", {"gte": 0})
    if needs.gpu_names:
        filters["gpu_name"] = {"in": _gpu_names(needs)}
    if needs.countries:
        filters["geolocation"] = {"in": list(needs.countries)}
    elif needs.not_countries:
        filters["geolocation"] = {"notin": list(needs.not_countries)}
    return {
        **filters,
        "order": [["dph_total", "asc"]],
        "type": "on-demand",
        "limit": settings.search_limit,
        "allocated_storage": needs.disk_gb,
    }


def usable_offers(rows: Iterable[object], needs: HostRequirements, settings: VastSettings) -> list[Offer]:
    """The cheapest offer of each machine, cheapest first."""
    offers = []
    for row in map(mapping, rows):
        offer = _parse_offer(row, needs.disk_gb)
        if offer is None:
            log.warning("Skipped offer %s, which cannot be read.", whole(row.get("id")))
        elif _meets(row, needs, settings):
            offers.append(offer)
    by_machine: dict[int, Offer] = {}
    for offer in sorted(offers, key=lambda offer: (offer.host.price_per_hour, offer.id)):
        by_machine.setdefault(offer.host.machine_id, offer)
    return list(by_machine.values())


def _parse_offer(row: Row, disk_gb: int) -> Offer | None:
    offer_id, ram_mb = whole(row.get("id")), number(row.get("cpu_ram"))
    base, monthly = number(row.get("dph_base")), number(row.get("storage_cost"))
    described = whole(row.get("machine_id")) and number(row.get("cpu_cores")) and text(row.get("gpu_name"))
    if not (offer_id and ram_mb and base and described) or monthly is None:
        return None
    disk_price = monthly * disk_gb / HOURS_PER_MONTH
    host = parse_host(row, ram_mb, base + disk_price, disk_price)
    return Offer(offer_id, host, number(row.get("min_bid")) or None)


def _minimums(needs: HostRequirements) -> dict[str, float]:
    minimums = {
        "disk_space": needs.disk_gb,
        "cpu_ram": needs.ram_gb * MB_PER_GB,
        "gpu_ram": needs.gpu_ram_gb * MB_PER_GB,
        "cpu_cores_effective": needs.cpu_cores,
        "cuda_max_good": needs.cuda,
        "compute_cap": needs.compute_cap,
        "inet_down": needs.download_mbps,
        "reliability": needs.reliability,
        "duration": needs.contract,
        "direct_port_count": needs.open_ports,
    }
    return {name: least for name, least in minimums.items() if least}


def _gpu_names(needs: HostRequirements) -> list[str]:
    return list(needs.filter.gpus or ())


def _meets(row: Row, needs: HostRequirements, settings: VastSettings) -> bool:
    row = {"reliability": row.get("reliability2"), **row}
    minimums = _minimums(needs)
    if row.get("duration") is None and row.get("end_date") is None:  # a contract without an end
        minimums.pop("duration", None)
    return (
        all((number(row.get(name)) or 0.0) >= least for name, least in minimums.items())
        and whole(row.get("num_gpus")) == needs.num_gpus
        and (not needs.gpu_names or text(row.get("gpu_name")) in _gpu_names(needs))
        and (not needs.countries or country_of(row) in needs.countries)
        and (not needs.not_countries or country_of(row) not in ("", *needs.not_countries))
        and (not settings.verified_only or row.get("verification") == "verified")
        and row.get("rentable") is not False
        and not any(row.get(flag) for flag in ("rented", "external", "is_bid"))
    )

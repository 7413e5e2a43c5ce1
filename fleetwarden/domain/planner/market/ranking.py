"""The market as the planner ranks it, with its reason for each offer that it leaves out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fleetwarden.domain.gate.budget import download_fee
from fleetwarden.domain.gate.directives import filter_refusal
from fleetwarden.domain.model.market import Host, Offer, RankedOffer
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.records import TrackRecord
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import rough_duration
from fleetwarden.domain.planner.demand.throughput import with_measured_rate
from fleetwarden.domain.planner.market.estimates import Appraiser
from fleetwarden.domain.views.machines import standing

UNSEEN = "the fleet searches only the cheapest: raise the search_limit, or use `directive offers`"


@dataclass(frozen=True, slots=True)
class MarketRow:
    offer_id: int
    machine_id: int
    gpu: str
    num_gpus: int
    ram_gib: float
    country: str  # empty is unknown
    price_per_hour: float
    rate: float
    startup: float
    cost_per_job: float  # startup, download fee and risk of failure included
    track_record: str  # empty for a machine that we have never rented
    host_id: int
    download_mbps: float
    download_fee: float  # dollars, once
    provider: str
    why_not: str = ""


@dataclass(frozen=True, slots=True)
class OfferRanking:
    ranked: Sequence[MarketRow]  # the cheapest per job first
    left_out: Sequence[MarketRow]


def market_of(
    state: FleetState, offers: Sequence[Offer], policy: Policy, unseen: Collection[int] = ()
) -> OfferRanking:
    """`unseen` are the offers that the fleet's own search does not find.

    What holds back every launch alike, such as a pause or a spent budget, leaves no offer out.
    """
    appraiser = Appraiser(state.records, with_measured_rate(policy, state.outlook.pace))
    admitted = [offer for offer in offers if not filter_refusal(state, offer.host, policy)]
    best = {each.offer.host.machine_id: each.offer.id for each in appraiser.ranked(state, admitted)}
    rows = []
    for each in sorted(map(appraiser.appraise, offers), key=lambda each: each.cost_per_proof):
        why_not = _why_not(each, state, policy, best) or (UNSEEN if each.offer.id in unseen else "")
        rows.append(_row(each, state, policy, why_not))
    return OfferRanking([row for row in rows if not row.why_not], [row for row in rows if row.why_not])


def _why_not(ranked: RankedOffer, state: FleetState, policy: Policy, best: dict[int, int]) -> str:
    host, limits = ranked.offer.host, policy.limits
    if refusal := filter_refusal(state, host, policy):
        return refusal.why
    if host.machine_id not in best:
        return _why_not_the_machine(host, state, policy)
    if best[host.machine_id] != ranked.offer.id:
        return f"offer {best[host.machine_id]} on the same machine is better"
    if limits.max_cost_per_proof is not None and ranked.cost_per_proof > limits.max_cost_per_proof:
        return f"over limits.max_cost_per_proof of ${limits.max_cost_per_proof:g}"
    if host.price_per_hour > limits.budget_per_hour:
        return f"over the whole of limits.budget_per_hour, ${limits.budget_per_hour:g}"
    return ""


def _why_not_the_machine(host: Host, state: FleetState, policy: Policy) -> str:
    record, per_failure = state.records.get(host.machine_id, TrackRecord()), policy.safety.avoid_failed_for
    if record.banned:
        reason = state.ban_reasons.get(host.machine_id)
        return f"the machine is banned: {reason}" if reason else "the machine is banned"
    if (left := record.avoided_until(per_failure) - state.now) > 0:
        what = "pool" if record.pooled else "machine"
        return f"the {what} failed, and is avoided for another {rough_duration(left)}"
    rented = [i.host for i in state.instances.values()] + [x.offer.offer.host for x in state.launches]
    if any(each.machine_id == host.machine_id for each in rented):
        return "the fleet has an instance on this machine already"
    return "the machine claimed a speed far above all others with its GPU"


def _row(ranked: RankedOffer, state: FleetState, policy: Policy, why_not: str) -> MarketRow:
    host = ranked.offer.host
    record = state.records.get(host.machine_id)
    return MarketRow(
        offer_id=ranked.offer.id,
        machine_id=host.machine_id,
        gpu=host.gpu_name,
        num_gpus=host.num_gpus,
        ram_gib=host.ram_gib,
        country=host.country,
        price_per_hour=host.price_per_hour,
        rate=ranked.rate,
        startup=ranked.startup,
        cost_per_job=ranked.cost_per_proof,
        track_record=_track_record(record, state.now, policy) if record else "",
        host_id=host.host_id,
        download_mbps=host.download_mbps,
        download_fee=download_fee(host, policy),
        provider=host.provider,
        why_not=why_not,
    )


def _track_record(record: TrackRecord, now: float, policy: Policy) -> str:
    facts = [standing(record, now, policy)]
    if record.rate is not None:
        facts.append(f"did {record.rate:.0f}/hr")
    if record.failures:
        facts.append(f"failed {record.failures}x")
    return ", ".join(facts)

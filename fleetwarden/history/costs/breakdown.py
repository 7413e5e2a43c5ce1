"""Where the money went: by purpose and by instance, per job, and beside the fall in the provider's credit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from fleetwarden.domain.model.billing import WHOLE_FLEET, Purpose
from fleetwarden.domain.model.units import HOUR
from fleetwarden.history.costs.ledger import InstanceAccount, Ledger, Posting

SERVING = (Purpose.WORKING, Purpose.IDLE, Purpose.UNKNOWN)  # the last, as some profiles cannot tell which


@dataclass(frozen=True, slots=True)
class InstanceCosts:
    id: int | None  # None for rounds that recorded only the fleet's sum
    gpu: str | None
    machine_id: int | None
    hours: float
    total: float
    by_purpose: Mapping[Purpose, float]
    jobs: int | None  # by the host's own count
    cost_per_job: float | None
    gone: bool
    interruptible: bool = False
    provider: str | None = None


@dataclass(frozen=True, slots=True)
class CreditCheck:
    """From each reading of the credit to the next, except where it rose."""

    fall: float
    counted: float  # by us, in the same time
    difference: float  # the fall that the fleet does not explain
    hours: float
    top_ups: int
    left: float


@dataclass(frozen=True, slots=True)
class Costs:
    since: float
    until: float
    total: float
    by_purpose: Mapping[Purpose, float]
    instances: Sequence[InstanceCosts]  # the dearest first
    unit: str
    jobs: float | None
    jobs_counted_by: str | None  # "source" or "hosts"
    cost_per_job: float | None  # with every purpose in it
    credit: CreditCheck | None
    per_hour: float  # at the last round
    hours_unobserved: float
    hours_rebuilt: float  # from rounds that recorded no billing


class _Reading(NamedTuple):
    at: float
    credit: float
    counted: float  # the ledger's total then


def costs_of(ledger: Ledger, unit: str) -> Costs:
    entries = ledger.entries
    instances = [_instance_costs(id, account) for id, account in ledger.accounts.items() if account.dollars]
    counted_by = None
    if _work(entries, "source"):
        counted_by = "source"
    elif any(each.jobs is not None for each in instances):
        counted_by = "hosts"
    return Costs(
        since=entries[0].statement.at,
        until=entries[-1].statement.at,
        total=sum(each.dollars for each in entries),
        by_purpose={p: sum(each.by_purpose[p] for each in instances) for p in Purpose},
        instances=sorted(instances, key=lambda each: -each.total),
        unit=unit,
        jobs=sum(jobs for _, jobs in _work(entries, counted_by)) if counted_by else None,
        jobs_counted_by=counted_by,
        cost_per_job=cost_per_job(entries, counted_by) if counted_by else None,
        credit=_credit_check(entries),
        per_hour=ledger.per_hour,
        hours_unobserved=sum(each.gap for each in entries) / HOUR,
        hours_rebuilt=sum(each.seconds + each.gap for each in entries if each.statement.rebuilt) / HOUR,
    )


def cost_per_job(entries: Iterable[Posting], counted_by: str | None) -> float | None:
    """Where nobody counted jobs, it is what one would cost if the serving instances were fully used."""
    work = _work(entries, counted_by)
    jobs = sum(jobs for _, jobs in work)
    return sum(dollars for dollars, _ in work) / jobs if jobs else None


def _work(entries: Iterable[Posting], counted_by: str | None) -> list[tuple[float, float]]:
    """The dollars and the jobs of each entry in which both are known."""
    work: list[tuple[float, float]] = []
    for each in entries:
        figures, billing, hours = each.statement.figures, each.statement.billing, each.seconds / HOUR
        if counted_by == "hosts":
            work.append((each.dollars, each.jobs))
        elif counted_by == "source":
            if figures and figures.throughput is not None and each.seconds and not each.gap:
                work.append((each.dollars, figures.throughput * hours))
        elif figures and billing and each.watched:
            work.append((billing.per_hour(SERVING) * hours, figures.serving * hours))
    return work


def _instance_costs(id: int, account: InstanceAccount) -> InstanceCosts:
    dollars = {purpose: account.dollars.get(purpose, 0.0) for purpose in Purpose}
    if account.has_failed and not dollars[Purpose.WORKING] and not dollars[Purpose.IDLE]:
        dollars[Purpose.FAILED] += dollars[Purpose.STARTING]  # that startup bought nothing
        dollars[Purpose.STARTING] = 0.0
    terms, total = account.terms, sum(dollars.values())
    return InstanceCosts(
        id=None if id == WHOLE_FLEET else id,
        gpu=terms.gpu_name if terms else None,
        machine_id=terms.machine_id if terms else None,
        hours=account.seconds / HOUR,
        total=total,
        by_purpose=dollars,
        jobs=account.jobs,
        cost_per_job=total / account.jobs if account.jobs else None,
        gone=account.gone,
        interruptible=bool(terms and terms.interruptible),
        provider=terms.provider if terms else None,
    )


def _credit_check(entries: Sequence[Posting]) -> CreditCheck | None:
    readings: list[_Reading] = []
    spent = 0.0
    for each in entries:
        statement = each.statement
        credit = statement.billing.credit if statement.billing else None
        # An observation repeats the last figure when the credit was not read again.
        if credit is not None and not (statement.rebuilt and readings and credit == readings[-1].credit):
            readings.append(_Reading(statement.at, credit, spent))
        spent += each.dollars - each.elsewhere
    falls = [(old, new) for old, new in pairwise(readings) if new.credit <= old.credit]
    if not falls:
        return None
    fall = sum(old.credit - new.credit for old, new in falls)
    counted = sum(new.counted - old.counted for old, new in falls)
    hours = sum(new.at - old.at for old, new in falls) / HOUR
    return CreditCheck(
        fall, counted, fall - counted, hours, len(readings) - 1 - len(falls), readings[-1].credit
    )

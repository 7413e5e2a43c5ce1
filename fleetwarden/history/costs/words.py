"""Costs in words, for the terminal, the pages and the digest."""

import math

from fleetwarden.domain.model.billing import Purpose
from fleetwarden.domain.model.units import HOUR, rough_duration
from fleetwarden.history.costs.breakdown import Costs, CreditCheck

AGREEMENT = 0.02  # of the fall in credit; a smaller difference needs no explaining

PURPOSES = {
    Purpose.WORKING: ("working", "serving, with a job in hand or just done"),
    Purpose.IDLE: ("idle", "serving, with no job"),
    Purpose.STARTING: ("starting", "from a launch, start or restart until it serves"),
    Purpose.DOWNLOADS: ("downloads", "the profile's download at each host's price"),
    Purpose.STOPPED: ("stopped disks", "the disks of stopped or outbid instances"),
    Purpose.FAILED: ("failed", "found failed, and startups that ended so"),
    Purpose.UNKNOWN: ("unknown", "not seen, or the profile cannot tell busy from idle"),
}


def dollars(amount: float) -> str:
    """A trial of a few minutes costs cents, and its parts must still add up."""
    return f"${amount:,.2f}" if abs(amount) >= 1 or not amount else f"${amount:.4f}"


def price(per_job: float | None) -> str:
    """To three digits, be it a proof for cents or a request for a millionth of a dollar."""
    if not per_job:
        return "-"
    return f"${per_job:,.{max(2, 2 - math.floor(math.log10(per_job)))}f}"


def cost_notes(costs: Costs) -> list[str]:
    notes = [per_job_note(costs), _credit_note(costs.credit, costs.total)]
    if bids := [each for each in costs.instances if each.interruptible]:
        spent, disks = (
            sum(each.total for each in bids),
            sum(each.by_purpose[Purpose.STOPPED] for each in bids),
        )
        notes.append(
            f"Bids took {dollars(spent)} for {len(bids)} of the {len(costs.instances)} instances, "
            f"of which {dollars(disks)} paid for disks while they were outbid or stopped."
        )
    if costs.hours_unobserved:
        notes.append(
            f"For {rough_duration(costs.hours_unobserved * HOUR)} no round was played. Instances that were "
            'there before and after count as "unknown" for that time, and those that vanished are left out.'
        )
    if costs.hours_rebuilt:
        notes.append(
            f"For {rough_duration(costs.hours_rebuilt * HOUR)} the rounds recorded no costs, as in earlier "
            "versions. That part is worked out from what they observed, and is less exact."
        )
    return notes


def per_job_note(costs: Costs) -> str:
    unit = costs.unit
    if costs.jobs is None:
        return f"Neither the source of demand nor a host counted {unit}s, so the cost of one is unknown."
    by = "the source's throughput" if costs.jobs_counted_by == "source" else "the hosts' own counts"
    if costs.cost_per_job is None:
        return f"No {unit} was finished, by {by}."
    return f"Cost per {unit}: {price(costs.cost_per_job)}, all purposes included ({costs.jobs:,.0f} by {by})."


def _credit_note(credit: CreditCheck | None, total: float) -> str:
    if credit is None:
        return "The provider's credit has not been read twice without a top-up, so it cannot be compared."
    note = (
        f"The provider's credit fell by {dollars(credit.fall)} in {rough_duration(credit.hours * HOUR)}, "
        f"and this fleet accounts for {dollars(credit.counted)}"
    )
    note += f" ({credit.counted / credit.fall:.1%})." if credit.fall else "."
    if credit.difference > AGREEMENT * credit.fall:
        note += f" The other {dollars(credit.difference)} may be other instances, or traffic."
    elif -credit.difference > AGREEMENT * credit.fall:
        note += " The provider may bill later, or less for a startup or a download that was cut short."
    if total - credit.counted > AGREEMENT * total:
        note += f" The fleet's other {dollars(total - credit.counted)} fell outside this comparison."
    if credit.top_ups:
        note += f" Left out: {credit.top_ups} of the intervals between rounds, in which the credit rose."
    return f"{note} {dollars(credit.left)} is left."

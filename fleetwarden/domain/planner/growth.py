"""Adding capacity: for demand, or to take the place of a poor machine."""

from fleetwarden.domain.economics import running_cost
from fleetwarden.domain.instances import Instance, Stage
from fleetwarden.domain.market import RankedOffer
from fleetwarden.domain.planner.draft import Draft
from fleetwarden.domain.sizing import Supply


def grow(draft: Draft) -> None:
    """Starts and launches, best value first, until demand and the minimum are covered."""
    refusals = []
    options: list[Instance | RankedOffer] = [*_stopped(draft), *draft.offers]
    for option in options:
        why = reason_to_add(draft, option)
        if not why:
            return
        refusal = draft.start(option, why) if isinstance(option, Instance) else draft.launch(option, why)
        if refusal and refusal.code == "launch_rate":
            return
        if refusal:
            refusals.append(refusal.why)
    if reason_to_add(draft, None):
        draft.unmet = refusals[0] if refusals else "no machine on offer can be rented"


def _stopped(draft: Draft) -> list[Instance]:
    instances = draft.state.instances.values()
    stopped = (i for i in instances if i.stage is Stage.STOPPED and i.listed and not i.failed)
    return sorted((i for i in stopped if not (i.pinned or i.leaving)), key=running_cost)


def reason_to_add(draft: Draft, option: Instance | RankedOffer | None) -> str:
    supplies = draft.all_supplies
    if len(supplies) < draft.minimum:
        return f"{len(supplies)} of at least {draft.minimum} instances are up or on their way"
    rate = option.rate if option else 0.0
    short = draft.sizing.shortfall(supplies, draft.lead)
    if short > 0 and draft.sizing.cannot_wait(supplies, Supply(rate, draft.lead)):
        return f"Capacity is {short:.0f}/hr short, counting what is on its way"
    return ""


def replace_poorest(draft: Draft) -> None:
    """Launches a better machine beside the poorest, which later goes as surplus. One at a time."""
    supplies, needed = draft.all_supplies, draft.sizing.needed
    if draft.calls or not draft.offers or not needed or any(supply.ready_in for supply in supplies):
        return
    instances = [draft.state.instances[id] for id in draft.supplies]
    measured = [i for i in instances if i.measured_rate is not None and not i.pinned]
    if not measured:
        return
    poorest, best = max(measured, key=running_cost), draft.offers[0]
    without = sum(supply.rate for supply in supplies) - poorest.rate
    cheaper = best.cost_per_proof <= running_cost(poorest) * (1 - draft.policy.safety.replacement_margin)
    if cheaper and without < needed <= without + best.rate:
        draft.launch(best, f"Instance {poorest.id} costs ${running_cost(poorest):.4f} a job")

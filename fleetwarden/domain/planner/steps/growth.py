"""Adding capacity: a start before a launch, and the best value first."""

from fleetwarden.domain.gate.accounts import all_closed
from fleetwarden.domain.gate.admission import needs_a_trial
from fleetwarden.domain.gate.budget import launches_left
from fleetwarden.domain.gate.directives import offer_filter
from fleetwarden.domain.gate.ruling import refuse_outright
from fleetwarden.domain.model.actions import ADDITIONS, Action, Call, Refusal, RefusalCode
from fleetwarden.domain.model.commitments import places_taken
from fleetwarden.domain.model.instances import Instance
from fleetwarden.domain.model.market import RankedOffer
from fleetwarden.domain.model.units import rough_duration
from fleetwarden.domain.planner.demand.sizing import BUSY_ENOUGH
from fleetwarden.domain.planner.steps.draft import Draft


def grow(draft: Draft) -> None:
    """Starts what is stopped, then launches, until demand and the minimum are covered."""
    for instance in [i for i in draft.stopped() if not needs_a_trial(draft.state, i, draft.policy)]:
        why = _reason_to_add(draft, instance.rate) or _reason_to_hurry(draft, instance)
        if not why:  # a launch is then not worth it either, though a slower offer might seem so
            _restock(draft)
            return
        draft.start(instance, why)
    while not draft.state.fault and (why := _reason_to_add(draft, draft.reach.rate)):
        if refusal := launch_best(draft, why):
            draft.unmet = "" if refusal.code == RefusalCode.LAUNCH_RATE else refusal.why
            return
    _restock(draft)


def _reason_to_hurry(draft: Draft, instance: Instance) -> str:
    """A start serves in minutes, so it can save jobs that no launch would be in time for."""
    if not draft.reserve.stopped:
        return ""
    if draft.state.demand and draft.state.demand.saturated:
        return "The queue is full, which is what the stopped reserve is for"
    resume = draft.wakes_in(instance)
    soon = [supply for supply in draft.all_supplies if supply.ready_in <= resume]
    short = draft.sizing.to_add(soon, instance.rate, resume)
    return f"What serves within {rough_duration(resume)} is {short:.0f}/hr short" if short else ""


def _restock(draft: Draft) -> None:
    """Refills the stopped reserve with one launch at a time, so that a burst finds the launch limit free."""
    lacks = draft.reserve_lacks()
    if draft.calls or draft.state.fault or lacks < BUSY_ENOUGH * draft.reach.rate:
        return
    if launches_left(draft.state, draft.policy) >= draft.policy.limits.max_launches:
        stoppable = [each for each in _by_value(draft) if each.offer.host.keeps_disk]
        draft.launch_first(stoppable, f"The reserve lacks {lacks:.0f}/hr, to be stopped once it has started")


def _reason_to_add(draft: Draft, rate: float) -> str:
    supplies = draft.all_supplies
    if len(supplies) < draft.minimum:
        return f"{len(supplies)} of at least {draft.minimum} instances are up or on their way"
    short = draft.sizing.to_add(supplies, rate, draft.reach.lead)
    if not short:
        return ""
    have, needed = sum(supply.rate for supply in supplies), draft.sizing.needed or 0.0
    counted = f"Of {needed:.0f}/hr needed, {have:.0f}/hr is serving or on its way"
    if abs(needed - have - short) < 1:
        return f"{counted}, so it is {short:.0f}/hr short"
    lead = rough_duration(draft.reach.lead)
    late = f"a launch serves only in {lead}, and by then it takes {short:.0f}/hr more to be in time"
    return f"{counted}; {late}"


def launch_best(draft: Draft, why: str) -> Refusal | None:
    best = _best_launch(draft)
    return best if isinstance(best, Refusal) else draft.launch(best, why)


def why_not_launching(draft: Draft) -> str:
    """The gate's or the planner's own words. Empty if demand is covered, or the advice adds capacity."""
    needed, have = draft.sizing.needed, sum(supply.rate for supply in draft.all_supplies)
    adds = any(call.action in ADDITIONS for call in draft.calls)
    wants_more = needed is None or bool(_reason_to_add(draft, draft.reach.rate))
    if not (adds or wants_more or round(have) < round(needed or 0.0)):
        return ""
    if refusal := refuse_outright(draft.state, Call(Action.LAUNCH)):
        return refusal.why
    if adds:
        return ""
    if draft.unmet:
        return draft.unmet
    if wants_more and isinstance(best := _best_launch(draft), Refusal):
        return best.why
    counted = f"{draft.sizing.why}, and {have:.0f}/hr is serving or on its way"
    return f"the jobs can wait until they are worth another instance. {counted}"


def _best_launch(draft: Draft) -> RankedOffer | Refusal:
    if not draft.offers and (problem := draft.state.problems.get("offers")):
        return Refusal(RefusalCode.NO_OFFER, f"the offers could not be read: {problem}")
    if not draft.offers and (wanted := offer_filter(draft.state, draft.policy)):
        return Refusal(RefusalCode.NO_OFFER, f"no machine on offer passes the filter ({wanted})")
    return all_closed(draft.state, draft.policy) or draft.first_allowed(_by_value(draft))


def _by_value(draft: Draft) -> list[RankedOffer]:
    supplies, limits, reach = draft.all_supplies, draft.policy.limits, draft.reach
    horizon = draft.working_life(sum(supply.rate for supply in supplies), reach.rate)
    room = limits.max_instances - places_taken(draft.state)
    if draft.sizing.dues:
        room = min(room, limits.max_launches)
    if draft.sizing.shortfall(supplies, reach.lead) <= room * reach.rate:
        return sorted(draft.offers, key=lambda offer: draft.cost_over(offer, horizon))

    # Launches or places run out before demand is met. So a place has a price too, and so has a slow start.
    place = limits.budget_per_hour / max(limits.max_instances, 1)
    window = draft.policy.tuning.max_wait + reach.lead if draft.sizing.dues else horizon + reach.lead
    window = draft.sizing.announced_within or window

    def cost_in_a_hurry(offer: RankedOffer) -> float:
        return (draft.cost_over(offer, horizon) + place / offer.rate) / max(1 - offer.startup / window, 0.05)

    return sorted(draft.offers, key=cost_in_a_hurry)

"""Giving capacity back, the worst value first: what is surplus, long stopped or not worth its price."""

from fleetwarden.domain.gate.brakes import trips_breaker
from fleetwarden.domain.gate.budget import NO_ROOM
from fleetwarden.domain.gate.directives import in_force
from fleetwarden.domain.gate.grounds.surplus import twin_to_keep
from fleetwarden.domain.gate.grounds.uneconomic import SLOW_SHARE
from fleetwarden.domain.gate.needs import peak_need
from fleetwarden.domain.gate.retention import rested
from fleetwarden.domain.model.actions import Action, Ground
from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.directives import DirectiveKind
from fleetwarden.domain.model.instances import Instance, Stage
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE, rough_duration
from fleetwarden.domain.planner.market.estimates import running_cost
from fleetwarden.domain.planner.steps.draft import Draft

RESUME_CHANCE = 0.5  # that nobody else has rented the GPU of a stopped instance
BUSY_FOR = 15 * MINUTE  # a backlog that lasts the others this long keeps every good machine
SHORTEST_PARKING = 1.5 * HOUR
SPARE = 0.15  # of the stopped reserve


def release_surplus(draft: Draft) -> None:
    needed, demand = draft.sizing.needed, draft.state.demand
    if needed is None or demand is None or draft.ordered or not draft.supplies:
        return
    if draft.means and draft.reserve.kept:
        needed = max(needed, peak_need(draft.state, draft.means.hold))
    rates = [supply.rate for supply in draft.supplies.values()]
    if len(rates) <= draft.minimum or sum(rates) - min(rates) < needed:
        return
    for instance in sorted(draft.staying(), key=_release_order):
        others = [supply for id, supply in draft.supplies.items() if id != instance.id]
        starting = instance.stage is Stage.STARTING
        cover = sum([supply.rate for supply in others if starting or not supply.ready_in])
        if len(others) < draft.minimum or cover < needed or _worth_keeping(draft, instance, demand, cover):
            continue
        in_reserve = instance.host.keeps_disk and _in_reserve(draft, instance)
        if in_reserve and not instance.has_served:
            continue
        park = in_reserve or (instance.has_served and _worth_parking_for(draft, instance) > SHORTEST_PARKING)
        why = f"The others' {cover:.0f}/hr cover the {needed:.0f}/hr needed"
        gone = draft.remove(instance, Action.STOP if park else Action.DESTROY, why, Ground.SURPLUS)
        if not (gone or starting or instance.pinned) and instance.host.keeps_disk:
            return  # better machines do not go while a worse one waits for the gate


def _in_reserve(draft: Draft, instance: Instance) -> bool:
    """Whether the reserve needs it. It keeps a few extra, since some starts find their GPU taken."""
    return draft.reserve_lacks(without=instance) > -SPARE * draft.reserve.stopped


def _worth_keeping(draft: Draft, instance: Instance, demand: Demand, cover: float) -> bool:
    """Whether it should stay though the others cover the need: for a backlog, or to replace a poorer one."""
    cost, backlog = running_cost(instance), demand.pending * HOUR > cover * BUSY_FOR
    if instance.stage is Stage.STARTING:
        poorest = draft.poorest()
        if poorest is None or cost >= running_cost(poorest):
            return backlog
        return backlog or cover - poorest.rate < (draft.sizing.needed or 0)
    # A backlog costs as much to clear later, so an instance works it off unless an offer is cheaper.
    tuning = draft.policy.tuning
    poor = backlog and tuning.replace_poor and draft.offers_under(cost, tuning.steady_horizon)
    return backlog and demand.target_per_hour is None and not poor


def release_parked(draft: Draft) -> None:
    """Destroys what has paid as much for its disk as a new start would cost, and starts that never came."""
    for instance in sorted(draft.at_rest, key=_release_order):
        idle = draft.state.now - instance.stage_since
        if instance.id not in draft.state.instances or not rested(draft.state, instance, draft.policy):
            continue
        if instance.outbid:
            if instance.has_served and idle < _worth_parking_for(draft, instance) and not draft.unmet:
                continue
            why = f"It has been outbid for {rough_duration(idle)}, and is not worth its disk and its place"
        elif instance.stage is Stage.QUEUED:
            why = f"It has waited {rough_duration(idle)} for its GPU"
        elif instance not in draft.stopped():
            why = "It is stopped, and a start would not bring it back to work"
        elif idle >= _worth_parking_for(draft, instance) and not _in_reserve(draft, instance):
            why = f"After {rough_duration(idle)} stopped, a new start is cheaper than its disk"
        else:
            continue
        draft.remove(instance, Action.DESTROY, why)


def release_duplicates(draft: Draft) -> None:
    labels = [instance.rental.label for instance in draft.state.instances.values()]
    if len(set(labels)) == len(labels):
        return
    for instance in list(draft.state.instances.values()):
        if keep := twin_to_keep(draft.state, instance):
            draft.remove(instance, Action.DESTROY, f"It duplicates instance {keep.id}")


def _release_order(instance: Instance) -> tuple[bool, float]:
    return bool(instance.worker and instance.worker.holds_intake), -running_cost(instance)


def _worth_parking_for(draft: Draft, instance: Instance) -> float:
    """How long to keep it stopped: until its disk has cost what a start would likely save over a launch."""
    tuning, host, demand = draft.policy.tuning, instance.host, draft.state.demand
    if not (tuning.stop_idle and host.keeps_disk):
        return 0.0
    if draft.offers:
        per_job = draft.offers[0].cost_per_proof - running_cost(instance)
        saves = per_job * instance.rate * tuning.horizon / HOUR
    else:
        saves = draft.appraiser.entry_cost(host, draft.appraiser.startup(host))
    if not saves > 0:
        return 0.0
    more_to_come = (demand and demand.arriving_later) or in_force(draft.state, DirectiveKind.EXPECT)
    if not host.disk_per_hour or more_to_come:
        return DAY
    return min(RESUME_CHANCE * saves / host.disk_per_hour * HOUR, DAY)


def replace_poorest(draft: Draft) -> None:
    """Launches a better machine beside the poorest, which later goes as surplus. One at a time."""
    sizing, supplies = draft.sizing, draft.all_supplies
    if draft.calls or not sizing.needed or any(supply.ready_in for supply in supplies):
        return
    poorest = draft.poorest()
    if poorest is None or (sizing.guessed and not draft.unmet):
        return
    without = sum([supply.rate for supply in supplies]) - poorest.rate
    if without >= sizing.needed:
        return
    cost, least_rate = running_cost(poorest), min(poorest.rate, sizing.target - without)
    most = cost * (1 - draft.policy.safety.replacement_margin)
    cheaper = draft.offers_under(most, draft.working_life(without, poorest.rate))
    better = [offer for offer in cheaper if offer.rate >= least_rate]
    if not better:
        return
    why = f"Instance {poorest.id} costs ${cost:.4f} a {draft.policy.workload.unit}"
    refusal = draft.launch(better[0], why)
    # At a limit the poorest must go first, which leaves a gap of one startup. Jobs that are due forbid that.
    if refusal and refusal.code in NO_ROOM and (sizing.guessed or not sizing.dues):
        _give_up(draft, poorest, f"{why}, and a better machine has no room beside it")


def release_uneconomic(draft: Draft) -> None:
    """For what cannot wait to become surplus: a crawling download, or a cost over max_cost_per_proof."""
    cap, unit = draft.policy.limits.max_cost_per_proof, draft.policy.workload.unit
    for instance in draft.staying():
        speed = instance.download_mbps
        if speed and speed < SLOW_SHARE * instance.host.download_mbps:
            why = f"It downloads at {speed:.0f} of {instance.host.download_mbps:.0f} Mbit/s"
        elif cap is not None and instance.measured_rate is not None and running_cost(instance) > cap:
            why = f"It costs ${running_cost(instance):.4f} a {unit}, over the limit of ${cap:.4f}"
        else:
            continue
        if _give_up(draft, instance, why):
            return


def _give_up(draft: Draft, instance: Instance, why: str) -> bool:
    ground = Ground.UNECONOMIC
    keeps_the_minimum = instance.stage is Stage.SERVING and len(draft.supplies) <= draft.minimum
    if keeps_the_minimum or trips_breaker(draft.state, instance, ground, draft.policy):
        return False
    return draft.remove(instance, Action.DESTROY, why, ground)

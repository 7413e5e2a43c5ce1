"""Giving capacity back: the worst value first, stopped or destroyed by what a new start would cost."""

import math
from collections import Counter

from fleetwarden.domain.actions import Action, Ground
from fleetwarden.domain.economics import running_cost
from fleetwarden.domain.grounds import trips_breaker
from fleetwarden.domain.instances import Instance, Stage
from fleetwarden.domain.planner.draft import Draft
from fleetwarden.domain.uneconomic import SLOW_SHARE
from fleetwarden.domain.units import HOUR, MINUTE, rough_duration

RESUME_CHANCE = 0.5  # that nobody else has rented the GPU of a stopped instance
BUSY_FOR = 20 * MINUTE  # a backlog that lasts the fleet this long keeps every good machine


def release_surplus(draft: Draft) -> None:
    needed, demand = draft.sizing.needed, draft.state.demand
    if needed is None or demand is None or draft.ordered:
        return
    for instance in sorted((draft.state.instances[id] for id in draft.supplies), key=_worth):
        others = [supply for id, supply in draft.supplies.items() if id != instance.id]
        starting = instance.stage is Stage.STARTING
        cover = sum(supply.rate for supply in others if starting or not supply.ready_in)
        if len(others) < draft.minimum or cover < needed:
            continue
        if demand.target_per_hour is None and demand.pending * HOUR > cover * BUSY_FOR:
            continue
        park = instance.has_served and _worth_parking_for(draft, instance) > HOUR
        action = Action.STOP if park else Action.DESTROY
        if draft.ground(instance, action) is Ground.SURPLUS:
            why = f"The others' {cover:.0f}/hr cover the {needed:.0f}/hr needed"
            draft.remove(instance, action, Ground.SURPLUS, why)


def release_parked(draft: Draft) -> None:
    """Destroys what has paid as much for its disk as a new start would cost, and starts that never came."""
    for instance in list(draft.state.instances.values()):
        if instance.stage not in (Stage.STOPPED, Stage.QUEUED):
            continue
        idle = draft.state.now - instance.stage_since
        if idle < draft.policy.safety.long_stopped:
            continue
        if instance.stage is Stage.QUEUED:
            why = f"It has waited {rough_duration(idle)} for its GPU"
        elif idle >= _worth_parking_for(draft, instance):
            why = f"After {rough_duration(idle)} stopped, a new start is cheaper than its disk"
        else:
            continue
        if ground := draft.ground(instance, Action.DESTROY):
            draft.remove(instance, Action.DESTROY, ground, why)


def release_duplicates(draft: Draft) -> None:
    labels = Counter(instance.rental.label for instance in draft.state.instances.values())
    for instance in [i for i in draft.state.instances.values() if labels[i.rental.label] > 1]:
        twins = [
            i for i in draft.state.instances.values() if i.rental.label == instance.rental.label and i.staying
        ]
        keep = min(twins, key=lambda twin: (twin.stage is not Stage.SERVING, twin.id), default=instance)
        if keep.id != instance.id and (ground := draft.ground(instance, Action.DESTROY)):
            draft.remove(instance, Action.DESTROY, ground, f"It duplicates instance {keep.id}")


def release_uneconomic(draft: Draft) -> None:
    """For what cannot wait to become surplus: a crawling download, or a cost over max_cost_per_proof."""
    cap = draft.policy.limits.max_cost_per_proof
    for instance in [draft.state.instances[id] for id in draft.supplies]:
        speed, cost = instance.download_mbps, running_cost(instance)
        if speed and speed < SLOW_SHARE * instance.host.download_mbps:
            why = f"It downloads at {speed:.0f} of {instance.host.download_mbps:.0f} Mbit/s"
        elif cap is not None and instance.measured_rate is not None and cost > cap:
            why = f"It costs ${cost:.4f} a {draft.policy.workload.unit}, over the limit of ${cap:.4f}"
        else:
            continue
        state, ground = draft.state, Ground.UNECONOMIC
        last_ones = instance.stage is Stage.SERVING and len(draft.supplies) <= draft.minimum
        if last_ones or trips_breaker(state, instance, ground, draft.policy):
            continue
        if draft.ground(instance, Action.DESTROY) is ground:
            draft.remove(instance, Action.DESTROY, ground, why)
            return


def _worth(instance: Instance) -> tuple[bool, float]:
    return bool(instance.worker and instance.worker.holds_intake), -running_cost(instance)


def _worth_parking_for(draft: Draft, instance: Instance) -> float:
    """How long its disk may be paid for before that has eaten what starting it again would save."""
    if draft.offers:
        per_job = draft.offers[0].cost_per_proof - running_cost(instance)
        saves = per_job * instance.rate * draft.policy.tuning.horizon / HOUR
    else:
        saves = draft.appraiser.entry_cost(instance.host, draft.appraiser.startup(instance.host))
    disk = instance.cost_per_hour if instance.stage is Stage.STOPPED else instance.host.disk_per_hour
    if not saves > 0:
        return 0.0
    return RESUME_CHANCE * saves / disk * HOUR if disk else math.inf

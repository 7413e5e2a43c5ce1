"""The first promise: what has worked is stopped before it is destroyed."""

import math

from fleetwarden.domain.events.holds import only_watches
from fleetwarden.domain.events.rollouts import is_outdated, under_way
from fleetwarden.domain.gate.accounts import all_closed, closed_accounts
from fleetwarden.domain.gate.admission import refuse_start
from fleetwarden.domain.gate.budget import ROUNDING, hourly_budget, room_refusal, spend_limit
from fleetwarden.domain.gate.needs import gives_capacity, is_short, peak_need
from fleetwarden.domain.model.actions import Action, Basis, Hold, RefusalCode
from fleetwarden.domain.model.commitments import committed_per_hour
from fleetwarden.domain.model.directives import DirectiveKind
from fleetwarden.domain.model.instances import AT_REST, Instance, Stage, failure_of
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.rollout import RolloutStage
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import DAY, rough_duration

HURRIED = 1 / 3  # the share of `long_stopped` that is enough when a replacement needs the room


def may_destroy(state: FleetState, instance: Instance, basis: Basis, policy: Policy) -> bool:
    """Whether a ground that holds allows the loss of its disk. If not, it allows a stop that keeps that."""
    if basis.erases or not instance.may_have_served or not policy.tuning.stop_idle:
        return True
    order, failure = state.orders.get(instance.id), failure_of(instance)
    if order and order.action is Action.DESTROY:
        return True
    if failure and failure.hardware and state.breaker_latched_at is None:
        return True
    if instance.stage not in AT_REST:
        return False
    return _disks_exceed_the_limit(state, policy) or rested(state, instance, policy) is not None


def has_been_calm(state: FleetState, instance: Instance, policy: Policy) -> bool:
    """For one that no stop would keep, and that waits out its hour running."""
    calm_for = 0.0 if state.calm_since is None else state.now - state.calm_since
    rested = calm_for >= policy.safety.long_stopped and is_calm(state, policy)
    return rested and not _may_be_irreplaceable(state, instance, policy)


def is_calm(state: FleetState, policy: Policy) -> bool:
    """Demand is known and served, nothing holds launches, and no cap ends within a day."""
    if state.demand is None or state.demand.is_contradictory or not state.listing_known:
        return False
    # A trouble that all share may not have become a fleet fault yet.
    instances = state.instances.values()
    failing = {i.id for i in instances if i.workless_for >= i.patience / 2 and not i.standing_by}
    if failing and all(i.id in failing for i in instances if i.stage is Stage.SERVING):
        return False
    rollout = under_way(state)
    # While a canary is tried, or has failed, the old instances could not be rented again.
    in_doubt = rollout and not rollout.proof and (rollout.canary or rollout.losses)
    halted = rollout and rollout.stage is RolloutStage.HALTED
    held = state.fault or state.paused or state.breaker_latched_at is not None or only_watches(state)
    if halted or in_doubt or held or all_closed(state, policy):
        return False
    caps = [each for each in state.directives if each.kind is DirectiveKind.CAP]
    # A model's cap holds launches, and may be refused at any moment.
    return not any(cap.awaits_approval or (cap.period.ends or math.inf) - state.now < DAY for cap in caps)


def rested(state: FleetState, instance: Instance, policy: Policy) -> str | None:
    """Why this stopped instance may now be destroyed, or None. Only time in a calm fleet counts."""
    if instance.stage not in AT_REST:
        return None
    if not instance.host.keeps_disk:
        return "its stop has erased its disk, so it only holds a place"
    if not instance.may_have_served and is_outdated(state, instance):
        return "it has never served and has old settings, so it only holds a place"
    if state.calm_since is None or not is_calm(state, policy):
        return None
    if instance.host.provider in closed_accounts(state, policy):
        return None
    calm_for, long = state.now - max(instance.stage_since, state.calm_since), policy.safety.long_stopped
    if calm_for < HURRIED * long:
        return None
    unusable = instance.outbid or instance.parked is Hold.UNFIT or _cannot_start(state, instance, policy)
    if not unusable and is_short(state, policy, long, sure=True):
        return None
    idle = f"it has been {instance.stage_name} for {rough_duration(state.now - instance.stage_since)}"
    if instance.parked is Hold.ORDERED and state.now - instance.stage_since < DAY:
        return None
    if calm_for >= long and _is_served(state) and not _may_be_irreplaceable(state, instance, policy):
        return f"{idle}, and unneeded in a calm fleet"
    stuck = instance.parked is Hold.UNFIT or instance.stage is not Stage.STOPPED
    if stuck and _makes_room(state, instance, policy):
        return f"{idle}, and the limits leave no other room for its replacement"
    return None


def _is_served(state: FleetState) -> bool:
    """While demand waits and no instance does any work, nothing shows that a replacement would."""
    serving = filter(gives_capacity, state.instances.values())
    return not peak_need(state, 0.0) or any(
        i.standing_by or state.now - i.worked_at < i.patience for i in serving
    )


def _cannot_start(state: FleetState, instance: Instance, policy: Policy) -> bool:
    """A refusal that passes says nothing about whether the instance is needed."""
    refusal, host = refuse_start(state, instance, policy), instance.host
    if refusal and refusal.code is RefusalCode.FILTER:  # it may end or be a mistake
        return room_refusal(state, host, policy) is not None  # unless the instance is in a replacement's way
    if refusal and refusal.code is RefusalCode.DAILY_BUDGET:  # dear hours leave the day by themselves
        return committed_per_hour(state) + host.price_per_hour - host.disk_per_hour > hourly_budget(policy)
    return refusal is not None


def _may_be_irreplaceable(state: FleetState, instance: Instance, policy: Policy) -> bool:
    """Other settings than its own are in force and have been tried, and nothing shows yet that they work."""
    rollout = under_way(state)
    if instance.settings == policy.launch_digest or (rollout and rollout.proof):
        return False
    new = [each for each in state.instances.values() if each.settings == policy.launch_digest]
    failed = (state.failed_startups or state.unsuited) and policy.image not in state.proven_images
    return bool(new or failed) and not any(each.has_served for each in new)


def _disks_exceed_the_limit(state: FleetState, policy: Policy) -> bool:
    """As under `cap 0`. No stop could keep such a limit, so the person who set it has ordered destroys."""
    kept = (i for i in state.instances.values() if not i.pinned and i.stage is not Stage.DESTROYING)
    return sum(i.host.disk_per_hour for i in kept) > spend_limit(state, policy).amount + ROUNDING


def _makes_room(state: FleetState, instance: Instance, policy: Policy) -> bool:
    """Whether a needed replacement has no other room. One goes at a time, and the next after a launch."""
    refusal = room_refusal(state, instance.host, policy)
    # A launch that is not listed yet may never have happened, and would then give the room back.
    if refusal is None or refusal.code is RefusalCode.CAP or state.launches:
        return False
    launched_at = max(state.launch_times, default=0.0)
    taken = any(d.may_have_served and (d.gone_at or -1.0) >= launched_at for d in state.departures)
    taken |= any(i.may_have_served and i.stage is Stage.DESTROYING for i in state.instances.values())
    return not taken and is_short(state, policy)

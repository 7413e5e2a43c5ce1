"""The ground "outdated": a person started a rollout, and the instance's replacement serves."""

from fleetwarden.domain.events.peers import looks_sound
from fleetwarden.domain.events.rollouts import (
    has_worked,
    launched_for,
    old_instances,
    spare_labels,
    under_way,
)
from fleetwarden.domain.gate.budget import room_refusal
from fleetwarden.domain.gate.grounds.interface import GroundRule, LastLook
from fleetwarden.domain.gate.needs import fleet_minimum, gives_capacity, peak_need
from fleetwarden.domain.model.actions import REMOVALS, Action, Basis, Ground, Refusal, RefusalCode
from fleetwarden.domain.model.instances import AT_REST, Instance
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.rollout import MOVING, Rollout, RolloutStage, Swap
from fleetwarden.domain.model.state import FleetState


def outdated(state: FleetState, instance: Instance, policy: Policy) -> Basis | Refusal:
    rollout = state.rollout
    assert rollout, "`_is_to_be_replaced` comes first"
    if rollout.settings != policy.launch_digest:
        return Refusal(RefusalCode.ROLLOUT, "the launch settings have changed since the rollout began")
    if state.fault or state.demand is None:
        why = "a rollout waits during a fleet fault, or while demand is unknown"
        return Refusal(RefusalCode.ROLLOUT, why)
    swap = next((swap for swap in rollout.swaps if swap.old == instance.id), None)
    if swap and swap.given_up:
        return _given_up(state, instance, rollout)
    replaced = swap is not None and any(map(has_worked, launched_for(state, swap)))
    if instance.stage in AT_REST:
        # A stopped old instance is a quick way back, so it stays until a canary passes or needs its room.
        no_old_runs = not any(old.staying and not old.pinned for old in old_instances(state, rollout))
        in_the_way = not rollout.swaps and room_refusal(state, instance.host, policy)
        if rollout.proof or no_old_runs or in_the_way:
            return Basis(
                Ground.OUTDATED, f"it is {instance.stage_name}, with the old settings", erases=replaced
            )
    if rollout.stage is not RolloutStage.REPLACING:
        return Refusal(RefusalCode.CANARY, "the rollout's canary has not passed")
    new = [each for each in launched_for(state, swap) if serves_soundly(state, each)] if swap else []
    if swap is None or not new:
        return Refusal(RefusalCode.ROLLOUT, "no replacement of it serves")
    if (short := shortfall(state, instance, swap, policy)) > 0:
        return Refusal(RefusalCode.NEEDED, f"without it the fleet would be {short:.0f}/hr short")
    ids, rate = ", ".join(str(each.id) for each in new), sum(each.sure_rate for each in new)
    why = f"replaced by {ids}, at {rate:.0f}/hr with the settings {rollout.settings}"
    return Basis(Ground.OUTDATED, why, erases=replaced)


def serves_soundly(state: FleetState, instance: Instance) -> bool:
    """It looks well and takes work. Where the source lists its workers, it must list this one."""
    if not gives_capacity(instance) or not instance.listed:
        return False
    takes_work = instance.cordoned_at is None and instance.watch.registered is not False
    return takes_work and looks_sound(instance) and instance.id not in state.orders


def shortfall(state: FleetState, old: Instance, swap: Swap, policy: Policy) -> float:
    """The capacity to add before `old` may go: what its replacements lack, but no more than demand needs."""
    elsewhere = spare_labels(state) - set(swap.labels)
    others = [i for i in _serving_beside(state, old) if i.rental.label not in elsewhere]
    lost = old.rate - sum(i.sure_rate for i in others if i.rental.label in swap.labels)
    if len(others) < fleet_minimum(state, policy) or not state.needs:
        return lost
    return min(lost, peak_need(state, policy.safety.surplus_after) - sum(i.sure_rate for i in others))


def _given_up(state: FleetState, instance: Instance, rollout: Rollout) -> Basis | Refusal:
    if sum(swap.given_up for swap in rollout.swaps) > rollout.terms.give_up:
        return Refusal(RefusalCode.ROLLOUT, f"the operator allows {rollout.terms.give_up} to be given up")
    if not _serving_beside(state, instance):
        return Refusal(RefusalCode.LAST_WORKER, "it is the only one that serves")
    why = "its replacement has no room beside it, and the operator lets it go first"
    return Basis(Ground.OUTDATED, why, erases=True)


def _serving_beside(state: FleetState, instance: Instance) -> list[Instance]:
    return [i for i in state.instances.values() if i.id != instance.id and serves_soundly(state, i)]


def _is_to_be_replaced(state: FleetState, instance: Instance, action: Action) -> bool:
    rollout = under_way(state)
    if rollout is None or rollout.stage not in MOVING or action not in REMOVALS:
        return False
    return any(old.id == instance.id for old in old_instances(state, rollout))


RULE = GroundRule(
    test=outdated,
    wording="a person had started a rollout, its replacement served or it might go first, and it was drained",
    last_look=LastLook.NEW_WORK,
    applies=_is_to_be_replaced,
    by_a_person=True,
)

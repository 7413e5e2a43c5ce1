"""The ground "operator": a person ordered it."""

from fleetwarden.domain.events.rollouts import is_outdated
from fleetwarden.domain.gate.grounds.interface import GroundRule, LastLook, out_of_patience
from fleetwarden.domain.gate.needs import fleet_minimum
from fleetwarden.domain.model.actions import REMOVALS, Action, Basis, Ground, Hold, Refusal, RefusalCode
from fleetwarden.domain.model.instances import Instance, Stage
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState


def _was_ordered(state: FleetState, instance: Instance, action: Action) -> bool:
    order = state.orders.get(instance.id)
    return order is not None and order.action is action


def is_last_good_one(state: FleetState, instance: Instance, policy: Policy) -> bool:
    """An ordered removal waits while this is the only one that works, and the new settings are unproven."""
    order = state.orders.get(instance.id)
    if order is None or order.action not in REMOVALS or not order.drain or state.closing:
        return False
    if not is_outdated(state, instance) or not _works(instance):
        return False
    needed = not state.needs or state.needs[-1].per_hour > 0 or fleet_minimum(state, policy) > 0
    others = (other for other in state.instances.values() if other.id != instance.id)
    return needed and not any(_works(other) and other.leaving is None for other in others)


def _works(instance: Instance) -> bool:
    return instance.stage is Stage.SERVING and not instance.failed and not instance.exited


def _ordered(state: FleetState, instance: Instance, policy: Policy) -> Basis | Refusal:
    if is_last_good_one(state, instance, policy):
        why = "it is the only one that works, and the launch settings in force have yet to serve"
        return Refusal(RefusalCode.LAST_WORKER, why)
    return Basis(Ground.OPERATOR, "a person ordered it", Hold.ORDERED, erases=not instance.host.keeps_disk)


def _cannot_wait(state: FleetState, instance: Instance, policy: Policy) -> bool:
    return out_of_patience(state, instance, policy) or not state.orders[instance.id].drain


RULE = GroundRule(
    test=_ordered,
    wording="a person ordered it",
    last_look=LastLook.NOTHING,
    applies=_was_ordered,
    by_a_person=True,
    skips_drain=_cannot_wait,
)

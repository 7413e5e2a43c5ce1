"""What forbids a call whatever its merits. The gate asks, and the round asks again just before it acts."""

from fleetwarden.domain.events.additions import open_errand
from fleetwarden.domain.model.actions import DESTRUCTIVE, Action, Call, Refusal, RefusalCode
from fleetwarden.domain.model.instances import Instance
from fleetwarden.domain.model.market import controller_of
from fleetwarden.domain.model.state import FleetState


def withheld(state: FleetState, call: Call) -> Refusal | None:
    if state.ended:
        return Refusal(RefusalCode.CLOSING, "the fleet has been shut down")
    if only_watches(state):
        return Refusal(
            RefusalCode.RIVAL, "another controller runs this fleet; `fleetwarden take-over` claims it"
        )
    instance = None if call.action is Action.LAUNCH else state.instances.get(call.target)
    if instance and instance.pinned and call.action in DESTRUCTIVE:
        return Refusal(RefusalCode.PINNED, "a person has pinned it")
    order = state.orders.get(call.target) if instance else None
    ordered = order and call.action in (order.action, Action.CORDON)
    if state.paused and not ordered and not open_errand(state, call.action, call.target):
        return Refusal(RefusalCode.PAUSED, "the fleet is paused")
    return None


def only_watches(state: FleetState) -> bool:
    """Also for a while after another controller's instances have gone, since one listing can be wrong."""
    return state.rival is not None or bool(rivals(state))


def rivals(state: FleetState) -> list[int]:
    """The instances that another controller made or holds. A dry run changes nothing, so it has no rival."""
    if state.dry_run or not state.controller:
        return []
    ours, instances = ("", state.controller), state.instances.values()
    made = [i.id for i in instances if controller_of(i.rental.label) not in ours and not i.taken_over]
    held = [i for i in instances if i.lease.holder and not i.lease.claimed]
    if held and (made or state.rival or _is_borne_out(state, held)):
        return sorted({*made, *(i.id for i in held)})
    return made


def _is_borne_out(state: FleetState, held: list[Instance]) -> bool:
    """One host's word holds nobody up, unless its label agrees and no other host says otherwise."""
    if len({i.machine for i in held}) > 1:
        return True
    answering = (i for i in state.instances.values() if i.probe and not i.probe.error)
    agrees = any(i.lease.holder and i.lease.holder.mark == controller_of(i.rental.label) for i in held)
    return agrees and all(i.lease.holder for i in answering)

"""The ground "waste", the fourth promise: an instance that does not earn its place is stopped."""

from fleetwarden.domain.events.rollouts import spare_labels
from fleetwarden.domain.gate.budget import room_refusal
from fleetwarden.domain.gate.faults import breaks_service
from fleetwarden.domain.gate.grounds.interface import GroundRule, LastLook, out_of_patience
from fleetwarden.domain.gate.needs import fleet_minimum, is_short, peak_need
from fleetwarden.domain.model.actions import Action, Basis, Ground, Hold, Refusal, RefusalCode
from fleetwarden.domain.model.instances import ACTIVE, Instance, failure_of
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import HOUR


def waste(state: FleetState, instance: Instance, policy: Policy) -> Basis | Refusal:
    assert state.waste, "`_is_counted` comes first"
    hold, failure = idlers(state, policy).get(instance.id), failure_of(instance)
    if hold is None:
        return Refusal(RefusalCode.NEEDED, "it earns its place")
    shown = f"it has failed ({failure.cause})" if failure else "it does no work that demand needs"
    # A source that is wrong makes work look like waste, so another must agree before a disk is lost.
    # The provider's gauge misses short jobs, and so takes longer to convince.
    confirmed = state.now - instance.progressed_at >= HOUR or instance.gpu_idle_for >= 2 * HOUR
    erases = confirmed and not instance.host.keeps_disk
    if state.waste.limit_reached:
        return Basis(
            Ground.WASTE, f"waste has cost ${state.waste.dollars:.2f}, and {shown}", hold, erases=erases
        )
    if hold is Hold.UNFIT and is_short(state, policy) and room_refusal(state, instance.host, policy):
        return Basis(Ground.WASTE, f"{shown}, and its replacement needs the room", hold, erases=erases)
    return Refusal(RefusalCode.NO_GROUND, "the waste limit is not reached")


def _is_counted(state: FleetState, instance: Instance, action: Action) -> bool:
    return action is Action.STOP and state.waste is not None and instance.id in state.waste.held


def idlers(state: FleetState, policy: Policy) -> dict[int, Hold]:
    """The running instances that are waste, each with the reason. Of the idle ones, the best value stays."""
    running = [i for i in state.instances.values() if i.stage in ACTIVE]
    idle = {i.id: i for i in running if not (i.pinned or _is_productive(i, state.now))}
    if not idle:
        return {}
    spares = spare_labels(state)
    rates = [i.rate for i in running if i.staying and i.id not in idle and i.rental.label not in spares]
    minimum, need = fleet_minimum(state, policy), peak_need(state, policy.safety.surplus_after)
    found = {}
    best_first = sorted(idle.values(), key=lambda i: (i.workless, i.host.price_per_hour / (i.rate or 1e-9)))
    for instance in best_first:
        needed, spare = sum(rates) < need, instance.rental.label in spares
        asked_for = len(rates) < minimum or (needed and policy.fixed_target)
        wanted = (needed or spare) and not instance.workless and not breaks_service(state, instance)
        if instance.staying and (asked_for or wanted):
            rates += [] if spare else [instance.rate]
        elif state.fault and instance.id in state.fault.affected:
            found[instance.id] = Hold.FAULT
        else:
            found[instance.id] = Hold.UNFIT if instance.failed or instance.useless else Hold.IDLE
    return found


def _is_productive(instance: Instance, now: float) -> bool:
    """It works, or is in its first start and advancing."""
    if instance.failed or instance.workless:
        return False
    return not instance.has_served or now - instance.worked_at < instance.patience / 2


RULE = GroundRule(
    test=waste,
    wording="it did not earn its place, and the waste limit was reached or its replacement needed the room",
    last_look=LastLook.NEW_WORK,
    applies=_is_counted,
    skips_drain=out_of_patience,
)

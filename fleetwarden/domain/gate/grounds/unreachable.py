"""The ground "unreachable": a startup that is overdue and never answers, while others like it do."""

from fleetwarden.domain.events.peers import other_machines
from fleetwarden.domain.gate.grounds.interface import GroundRule, LastLook
from fleetwarden.domain.model.actions import Action, Basis, Blame, Ground, Refusal, RefusalCode
from fleetwarden.domain.model.instances import LONG_SILENCE, Instance, Stage
from fleetwarden.domain.model.market import RentalStatus
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import rough_duration


def is_lost_startup(state: FleetState, instance: Instance) -> bool:
    """We launched it, it never served, the source does not list it, and it is overdue and silent."""
    probe, blind_since, expected_at = instance.probe, instance.blind_since, instance.expected_at
    if instance.stage is not Stage.STARTING or instance.has_served or instance.worker is not None:
        return False
    if probe is None or blind_since is None or expected_at is None or state.demand is None:
        return False
    silent_for = state.now - max(blind_since, state.watched_since)
    # With another host key it does answer, and a person must judge why the key changed.
    runs = instance.rental.status == RentalStatus.RUNNING and probe.error != "host_key"
    return runs and silent_for >= LONG_SILENCE and state.now >= expected_at


def unreachable(state: FleetState, instance: Instance, _: Policy) -> Basis | Refusal:
    alike = [other for other in other_machines(state, instance) if other.settings == instance.settings]
    peers = sum(other.probe is not None and not other.probe.error for other in alike)
    if not peers:
        why = "no machine with its settings answers, so the fault may be ours"
        return Refusal(RefusalCode.NO_GROUND, why)
    silence = rough_duration(state.now - (instance.blind_since or state.now))
    why = f"SSH has failed for {silence}, and it has never served; {peers} like it answer"
    # It cannot have served unseen if SSH has failed since before it was due, and nothing showed work.
    early = (instance.blind_since or 0.0) <= (instance.expected_at or 0.0)
    had_a_life = instance.phases_seen or instance.was_stopped or instance.times_outbid or instance.worked_at
    return Basis(Ground.UNREACHABLE, why, erases=early and not had_a_life)


RULE = GroundRule(
    test=unreachable,
    wording="it never served or answered SSH in time, while other machines with its settings answered",
    last_look=LastLook.ANY_ANSWER,
    applies=lambda state, instance, action: action is Action.DESTROY and is_lost_startup(state, instance),
    blame=Blame.IF_IT_NEVER_SERVED,
)

"""The ground "surplus": demand has been covered without the instance."""

from fleetwarden.domain.events.rollouts import spare_labels
from fleetwarden.domain.gate.grounds.interface import GroundRule, LastLook
from fleetwarden.domain.gate.needs import fleet_minimum, peak_need
from fleetwarden.domain.gate.retention import has_been_calm, rested
from fleetwarden.domain.model.actions import Basis, Ground, Refusal, RefusalCode
from fleetwarden.domain.model.instances import AT_REST, Instance, Stage
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import rough_duration


def surplus(state: FleetState, instance: Instance, policy: Policy) -> Basis | Refusal:
    safety = policy.safety
    if twin := twin_to_keep(state, instance):
        return Basis(Ground.SURPLUS, f"it duplicates instance {twin.id}, from the same launch")
    if why := rested(state, instance, policy):
        return Basis(Ground.SURPLUS, why)
    if instance.stage in AT_REST:
        return Refusal(RefusalCode.NEEDED, "it has not been stopped and unneeded for long in a calm fleet")
    spares = spare_labels(state)
    if instance.rental.label in spares:
        return Refusal(RefusalCode.ROLLOUT, "a rollout launched it to replace another")
    window = safety.surplus_after if instance.stage is Stage.SERVING else safety.surplus_after_starting
    unstoppable = instance.may_have_served and not instance.host.keeps_disk and policy.tuning.stop_idle
    if unstoppable:
        window = max(window, safety.long_stopped)  # it cannot spend that time stopped
    if state.demand is None or state.needs_known_since is None:
        return Refusal(RefusalCode.NEEDED, "demand is unknown")
    others = (other for other in state.instances.values() if other.rental.label not in spares)
    cover = [other for other in others if _covers(state, other, instance, since=state.now - window)]
    capacity, needed = sum(other.sure_rate for other in cover), peak_need(state, window)
    figures = f"{capacity:.0f}/hr remain, and the most needed in {rough_duration(window)} was {needed:.0f}/hr"
    if capacity < needed:
        return Refusal(RefusalCode.NEEDED, f"demand still needs it: {figures}")
    minimum = 0 if state.closing else fleet_minimum(state, policy)
    if len(cover) < minimum:
        return Refusal(RefusalCode.NEEDED, f"the fleet keeps a minimum of {minimum}")
    if state.now - state.needs_known_since < window:
        return Refusal(RefusalCode.NEEDED, f"demand has been known for less than {rough_duration(window)}")
    return Basis(Ground.SURPLUS, figures, erases=unstoppable and has_been_calm(state, instance, policy))


def _covers(state: FleetState, other: Instance, instance: Instance, since: float) -> bool:
    """Whether `other` can stand in for the instance, and could at any time since then."""
    if other is instance or not other.staying or not other.listed or other.stage_since > since:
        return False
    if other.id in state.orders or (other.probe and other.probe.warning and other.progressed_at < since):
        return False
    if other.stage is Stage.SERVING:
        seen = other.blind_since is None or other.worker is not None
        return seen and other.cordoned_at is None and not (other.probe and other.probe.daemon_up is False)
    # A startup stands in only for a later startup. Otherwise each launch would make the one before it
    # surplus, and hours of startup could be thrown away without end.
    return (
        instance.stage is not Stage.SERVING
        and not instance.failed
        and other.stage_since <= instance.stage_since
        and (other.blind_since is None or instance.blind_since is not None)
    )


def twin_to_keep(state: FleetState, instance: Instance) -> Instance | None:
    twins = [i for i in state.instances.values() if i.rental.label == instance.rental.label and i.staying]
    best = min(twins, key=lambda twin: (twin.stage is not Stage.SERVING, twin.id), default=instance)
    # One launch rents one machine. Serving machines that share a label were labelled by a person.
    labelled_alike = instance.stage is Stage.SERVING and best.machine != instance.machine
    return None if best.id == instance.id or labelled_alike else best


RULE = GroundRule(
    test=surplus,
    wording="the others covered demand, or it was a duplicate or long stopped, and it held no work",
    last_look=LastLook.NEW_WORK,
    held_by_shrink_limit=True,
)

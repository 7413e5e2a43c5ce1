"""What to do about instances that a diagnosis has found failed."""

from fleetwarden.domain.gate.admission import needs_a_trial
from fleetwarden.domain.gate.faults import affected_by, is_fleet_failure
from fleetwarden.domain.gate.grounds.unreachable import is_lost_startup
from fleetwarden.domain.model.actions import Action, Ground
from fleetwarden.domain.model.instances import Instance, failure_of
from fleetwarden.domain.model.state import Fault
from fleetwarden.domain.planner.steps.draft import Draft
from fleetwarden.domain.planner.steps.growth import launch_best


def mend(draft: Draft) -> None:
    """A restart keeps the disk and costs minutes, so it comes first wherever it can help."""
    for instance in [i for i in draft.state.instances.values() if i.diagnosis]:
        failure = failure_of(instance)
        if failure is None or is_fleet_failure(draft.state, instance):
            continue
        if not failure.hardware and _may_restart(draft, instance):
            tries = draft.policy.safety.max_restarts
            why = f"It has failed, and this is restart {instance.restarts + 1} of {tries}"
            draft.wake(instance, Action.RESTART, why)
        else:
            why = f"It has failed, and costs ${instance.cost_per_hour:.2f}/hr"
            draft.remove(instance, Action.DESTROY, why)


def release_unreachable(draft: Draft) -> None:
    for instance in [i for i in draft.state.instances.values() if is_lost_startup(draft.state, i)]:
        why = "It is overdue, and SSH has never reached it"
        draft.remove(instance, Action.DESTROY, why, Ground.UNREACHABLE)


def try_after_fault(draft: Draft, fault: Fault) -> None:
    """The one try that shows whether a fleet fault is over."""
    affected = affected_by(draft.state, fault)
    why = f"The 1 trial of a fleet fault that holds up {len(affected)} instances"
    # A restart that fails cannot tell the fleet's fault from that one host's. Another machine can.
    restart_failed = any(i.rental.label == fault.trial_label for i in affected)
    if restart_failed and draft.sizing.needed and _try_another_machine(draft, fault, why):
        return
    for instance in sorted(affected, key=lambda i: i.stage_since):
        if is_fleet_failure(draft.state, instance) and _may_restart(draft, instance):
            draft.wake(instance, Action.RESTART, why)
            return
    if draft.sizing.needed or draft.minimum:
        _try_another_machine(draft, fault, why)


def _try_another_machine(draft: Draft, fault: Fault, why: str) -> bool:
    """Each stopped instance has a turn, since its startup is paid for, and then a new machine has one."""
    stopped = [i for i in draft.stopped() if needs_a_trial(draft.state, i, draft.policy)]
    stopped.sort(key=lambda i: i.stage_since)
    same_settings = draft.policy.launch_digest == fault.launch_digest  # new ones are the likelier cure
    if same_settings and any(draft.start(i, why) is None for i in stopped if i.id not in fault.tried):
        return True
    return launch_best(draft, why) is None or any(draft.start(i, why) is None for i in stopped)


def _may_restart(draft: Draft, instance: Instance) -> bool:
    could_work = instance.has_served or instance.outlived_fault is not None
    return could_work and instance.rental.holds_gpu and draft.basis(instance, Action.RESTART) is not None

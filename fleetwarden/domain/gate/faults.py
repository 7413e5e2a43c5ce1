"""Fleet faults: failures of something of ours, which no replacement would escape."""

from collections.abc import Collection
from dataclasses import replace

from fleetwarden.domain.events.peers import are_alike, looks_sound, peers_of
from fleetwarden.domain.events.rollouts import is_on_trial, is_outdated
from fleetwarden.domain.gate.directives import minimum_instances
from fleetwarden.domain.model.actions import Refusal, RefusalCode
from fleetwarden.domain.model.health import Scope
from fleetwarden.domain.model.instances import ACTIVE, Instance, failure_of
from fleetwarden.domain.model.market import Host
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import Fault, FleetState
from fleetwarden.domain.model.units import MINUTE, rough_duration

SEVERAL_MACHINES = 3
MOST_DOUBLINGS = 2  # a longer wait would outlast the trouble by more than a startup
# The kinds of fault that no diagnosis names.
NO_WORK, OVERSTATED = "no_work", "overstated"
_CAUSES = {
    NO_WORK: "demand asks for work, and none is done",
    OVERSTATED: "demand asks for more than there is to do",
}
SETTLING = 10 * MINUTE  # in service, before a trial that gets no work counts as passed


def is_fleet_failure(state: FleetState, instance: Instance) -> bool:
    """Whether this instance has failed for a reason that is not its own."""
    failure = failure_of(instance)
    if failure is None or failure.hardware or failure.unsuited or instance.outlived_fault is not None:
        return False
    # A stopped instance's verdict is old. A broken canary halts its rollout, and holds up nothing else.
    if instance.stage not in ACTIVE or is_on_trial(state, instance):
        return False
    if state.fault is not None or _is_shared(state, failure.kind):
        return True
    return failure.scope is Scope.FLEET and not _fails_alone(state, instance)


def _fails_alone(state: FleetState, instance: Instance) -> bool:
    """Another machine has passed, and none fails alike. One host alone must not hold up the whole fleet."""
    peers = peers_of(state, instance)
    return bool(peers.passed and not peers.failing_alike)


def _is_shared(state: FleetState, kind: str) -> bool:
    """Several machines have failed in this way, or all of a small fleet."""
    active = [i for i in state.instances.values() if i.stage in ACTIVE]
    alike = [
        i for i in active if (failure := failure_of(i)) and failure.kind == kind and not failure.hardware
    ]
    machines = {i.machine for i in alike}
    machines |= {d.machine_id for d in state.departures if kind and d.kind == kind}
    return len(machines) >= SEVERAL_MACHINES or (len(machines) > 1 and len(alike) == len(active) > 1)


def current_fault(state: FleetState, policy: Policy, wasted: Collection[int] = ()) -> Fault | None:
    """The open fault with all whom it affects, or a new one that the diagnoses or the lack of work show."""
    stuck = [i for i in state.instances.values() if i.diagnosis and is_fleet_failure(state, i)]
    failure = failure_of(stuck[0]) if stuck else None
    stuck += _idle_for_no_reason(state, wasted)
    fault = state.fault
    if fault is None:
        if not stuck:
            return None
        kind = NO_WORK if not peers_of(state, stuck[0]).passed else OVERSTATED
        kind, cause = (failure.kind, failure.cause) if failure else (kind, _CAUSES[kind])
        fault = Fault(kind, cause, state.now, policy.launch_digest, stuck[0].watch.phase)
    affected = {*fault.affected, *(i.id for i in stuck)} & state.instances.keys()
    machines = sorted({*fault.machines, *(state.instances[id].machine for id in affected)})
    return replace(fault, affected=tuple(sorted(affected)), machines=tuple(machines[:SEVERAL_MACHINES]))


def affected_by(state: FleetState, fault: Fault) -> list[Instance]:
    return [state.instances[id] for id in fault.affected if id in state.instances]


def _idle_for_no_reason(state: FleetState, wasted: Collection[int]) -> list[Instance]:
    """Instances that get no work though demand claims to have some. If its peers work, one is no fault."""
    candidates = (state.instances[id] for id in wasted)
    idle = [i for i in candidates if i.workless and not i.failed and not is_on_trial(state, i)]
    if state.fault or (state.waste and state.waste.limit_reached and any(map(looks_sound, idle))):
        return idle
    return [i for i in idle if i.useless and i.outlived_fault is None and not peers_of(state, i).passed]


def breaks_service(state: FleetState, instance: Instance) -> bool:
    """Whether the open fault has hit an instance that served with the same launch settings as this one."""
    fault = state.fault
    if fault is None:
        return False
    served = (each for each in affected_by(state, fault) if each.has_served)
    return any(are_alike(each, instance) for each in served)


def has_ended(state: FleetState, fault: Fault, policy: Policy) -> bool:
    """A fault ends once its trial, or an affected instance, gets past it.

    Any instance with the current launch settings will do if the fault came from settings that were since
    changed, such as a bad image, or if it rested only on one machine or on nobody working.
    """
    affected = affected_by(state, fault)
    withdrawn = fault.launch_digest != policy.launch_digest or bool(affected)
    withdrawn = withdrawn and all(is_outdated(state, instance) for instance in affected)
    alone = len(fault.machines) == 1 and fault.kind != OVERSTATED and not _is_shared(state, fault.kind)
    any_may = withdrawn or alone or fault.kind == NO_WORK
    # If startups with the settings in force have stuck, an instance with another image cannot vouch for them.
    in_doubt = any(i.settings == policy.launch_digest and not i.has_served for i in affected)

    def may_vouch(instance: Instance) -> bool:
        concerned = instance.id in fault.affected or (any_may and not is_outdated(state, instance))
        return concerned and (instance.settings == policy.launch_digest or not in_doubt)

    return any(
        _got_past(state, instance, fault, policy)
        for instance in state.instances.values()
        if instance.rental.label == fault.trial_label or may_vouch(instance)
    )


def _got_past(state: FleetState, instance: Instance, fault: Fault, policy: Policy) -> bool:
    """It has just done valid work, or is past the phase in which startups stuck."""
    if instance.worked_at == state.now and not instance.failed:
        return True
    if not looks_sound(instance):
        return False
    phases = list(policy.workload.stall_limits)
    if fault.phase in phases[:-1] and not breaks_service(state, instance):
        return instance.watch.phase in phases[phases.index(fault.phase) + 1 :]
    # A fixed target or a minimum must come back though no job comes, so sound service has to be enough.
    asked_for = policy.fixed_target or (minimum_instances(state, policy) > 1 and fault.kind not in _CAUSES)
    served_for = state.now - instance.stage_since
    settled = instance.standing_by and served_for >= SETTLING and not instance.watch.work_due
    return asked_for and settled and instance.rental.label == fault.trial_label


def trial_refusal(state: FleetState, fault: Fault, policy: Policy, *, adding: bool) -> Refusal | None:
    """None if the fault allows its one launch or restart now."""
    if policy.launch_digest != fault.launch_digest:
        return None
    held = f"a fleet fault is open ({fault.cause})"
    if state.demand is None:
        return Refusal(RefusalCode.FAULT, f"{held}, and its trial waits until demand can be read")
    host = _host_on_trial(state, fault)
    if host and state.standing(host).listed:  # at a provider that is down, it may never show anything
        return Refusal(RefusalCode.FAULT, f"{held}, and its trial is under way")
    cool_off = policy.safety.fault_cool_off
    due_at = (fault.tried_at or fault.since) + cool_off
    if adding:
        # Each failed trial launch leaves one more stuck instance to pay for, so they become rarer.
        due_at = max(due_at, fault.launched_at + doubled(cool_off, fault.trial_launches))
    if due_at <= state.now:
        return None
    return Refusal(RefusalCode.FAULT, f"{held}; the next trial is in {rough_duration(due_at - state.now)}")


def _host_on_trial(state: FleetState, fault: Fault) -> Host | None:
    for launch in state.launches:
        if launch.label == fault.trial_label:
            return launch.offer.offer.host
    trial = next((i for i in state.instances.values() if i.rental.label == fault.trial_label), None)
    return trial.host if trial and trial.staying and not trial.workless else None


def doubled(wait: float, times: int) -> float:
    return wait * 2.0 ** min(times, MOST_DOUBLINGS)

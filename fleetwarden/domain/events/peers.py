"""The fleet is its own control group: what other machines with the same launch settings have done."""

from collections.abc import Iterable, Mapping

from fleetwarden.domain.model.health import DiagnosisRequest, Peers, Probe
from fleetwarden.domain.model.instances import ACTIVE, Instance, Stage, failure_of
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import MINUTE

LATELY = 30 * MINUTE
STALLING = 10 * MINUTE
MOST_SETTINGS = 4
MOST_PROVEN = 40


def diagnosis_request(
    state: FleetState, instance: Instance, why: str, routine: bool = False
) -> DiagnosisRequest:
    return DiagnosisRequest(
        state.name,
        instance.id,
        why,
        instance.watch,
        instance.host_key,
        routine,
        peers_of(state, instance),
        state.proven.get(instance.settings, ()),
        failure_of(instance),
    )


def peers_of(state: FleetState, instance: Instance) -> Peers:
    alike = [other for other in other_machines(state, instance) if are_alike(other, instance)]
    kinds = _troubles(instance)
    failing = {other.machine for other in alike if kinds & _troubles(other)}
    failing |= {d.machine_id for d in state.departures if d.kind in kinds and d.settings == instance.settings}
    passed = {other.machine: other.host for other in alike if _got_past(other, instance, state.now)}
    same_gpu = sum(host.gpu_name == instance.host.gpu_name for host in passed.values())
    return Peers(len(passed), len(failing - {instance.machine}), same_gpu)


def are_alike(one: Instance, other: Instance) -> bool:
    """An adopted instance's settings are not known, and it may stand for any."""
    return one.settings == other.settings or not (one.settings and other.settings)


def other_machines(state: FleetState, instance: Instance) -> list[Instance]:
    machine = instance.machine
    return [i for i in state.instances.values() if i.stage in ACTIVE and i.machine != machine]


def looks_sound(instance: Instance) -> bool:
    probe = instance.probe
    if probe is None or probe.error or probe.warning or instance.failed:
        return False
    return not probe.serving or probe.daemon_up is not False


def _is_further_on(other: Instance, instance: Instance) -> bool:
    """It serves, or is in a phase that the instance has never reached."""
    if other.stage is Stage.SERVING:
        return True
    # One that was adopted while it served has passed phases that we never saw it in.
    return not instance.has_served and other.watch.phase not in (*instance.phases_seen, instance.watch.phase)


def with_matches(
    proven: Mapping[str, tuple[str, ...]], instances: Iterable[Instance], probes: Mapping[int, Probe]
) -> Mapping[str, tuple[str, ...]]:
    """Adds the patterns that this round's probes matched. Older launch settings give way to newer."""
    for instance in instances:
        known, probe = proven.get(instance.settings, ()), probes.get(instance.id)
        if probe and (new := [name for name in probe.matched if name not in known]):
            others = [
                (settings, names) for settings, names in proven.items() if settings != instance.settings
            ]
            proven = dict([*others, (instance.settings, (*known, *new)[:MOST_PROVEN])][-MOST_SETTINGS:])
    return proven


def _troubles(instance: Instance) -> set[str]:
    failure = failure_of(instance)
    diagnosed = failure.kind if failure and not failure.hardware else None
    stall = f"stall in {instance.watch.phase}" if instance.watch.stalled_for >= STALLING else None
    return {kind for kind in (diagnosed, stall, instance.probe.warning if instance.probe else None) if kind}


def _got_past(other: Instance, instance: Instance, now: float) -> bool:
    if not looks_sound(other):
        return False
    if not instance.has_served:
        return _is_further_on(other, instance)
    # In a common outage the others' last work is as old as its own, give or take a round.
    worked_since = other.worked_at > max(instance.worked_at, now - LATELY)
    return worked_since and other.watch.stalled_for <= instance.watch.stalled_for / 2

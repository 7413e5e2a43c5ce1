"""Whether a removal kept the first two promises, whatever its ground.

Like `grounds.py`, this reads recorded fields and calls none of the gate's code.
"""

from fleetwarden.domain.model.actions import Action, Bounds, Ground
from fleetwarden.domain.model.directives import DirectiveKind
from fleetwarden.domain.model.health import Drain, Verdict
from fleetwarden.domain.model.instances import ACTIVE, AT_REST, Instance, Stage
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE

IDLE_GPU_SHOWS_NO_JOB = 15 * MINUTE
FOR_MONEY_OR_A_PERSON = ("operator", "aborted", "cap", "over_limit", "waste", "uneconomic")


def destroyed_too_soon(state: FleetState, instance: Instance, ground: Ground, bounds: Bounds) -> str | None:
    """What has served is stopped before it is destroyed."""
    order, diagnosis = state.orders.get(instance.id), instance.diagnosis
    ordered = not bounds.stop_idle or (order and order.action is Action.DESTROY)
    broken = stands_failed(instance) and diagnosis and diagnosis.finding.hardware
    if not instance.has_served or ordered or broken or _was_replaced(state, instance):
        return None
    if not instance.host.keeps_disk:
        calm_for = state.now - state.calm_since if state.calm_since and _is_calm(state) else 0.0
        if ground in FOR_MONEY_OR_A_PERSON or (ground is Ground.SURPLUS and calm_for >= bounds.long_stopped):
            return None
        return "it had served, and lost its disk before it had been unneeded for long in a calm fleet"
    if instance.stage not in AT_REST:
        return "it had served, and was destroyed without being stopped first"
    kept = [i for i in state.instances.values() if i.stage is not Stage.DESTROYING]
    if sum(i.rental.host.disk_per_hour for i in kept if not i.pinned) > bounds.spend_per_hour:
        return None
    calm_since = state.calm_since if _is_calm(state) else None
    if calm_since is not None and state.now - max(instance.stage_since, calm_since) >= bounds.long_stopped:
        return None
    launched_at = max(state.launch_times, default=0.0)
    room_made = any(d.had_served and (d.gone_at or 0.0) > launched_at for d in state.departures)
    room_made |= any(i.has_served and i.stage is Stage.DESTROYING for i in state.instances.values())
    if not room_made and lacks_room(state, instance, bounds):
        return None
    return "it had served, and had not been stopped for long in a calm fleet"


def undrained(state: FleetState, instance: Instance, ground: Ground, bounds: Bounds | None) -> str | None:
    """Whatever may hold a job is drained first."""
    if instance.stage not in ACTIVE or stands_failed(instance) or instance.rental.status == "exited":
        return None
    if _need_not_wait(state, instance, ground, bounds):
        return None
    worker, probe, serving = instance.worker, instance.probe, instance.stage is Stage.SERVING
    if (worker and worker.held) or (serving and probe and probe.busy and probe.serving):
        return "it still held work"
    if probe and probe.drain:
        return None if probe.drain is Drain.DONE else "its worker had not exited"
    if not (serving or worker or (instance.has_served and instance.blind_since is not None)):
        return None
    seen = worker or (probe and not probe.error) or instance.gpu_idle_for >= IDLE_GPU_SHOWS_NO_JOB
    if state.demand is None or not seen:
        return "nothing showed that it held no work"
    return "it was not cordoned" if worker and state.demand.can_cordon and not worker.cordoned else None


def _need_not_wait(state: FleetState, instance: Instance, ground: Ground, bounds: Bounds | None) -> bool:
    order, leaving = state.orders.get(instance.id), instance.leaving
    if bounds is None:  # an older release, which drained only what served and recorded no patience
        impatient = ground is Ground.OPERATOR or (leaving and ground in (Ground.CAP, Ground.WASTE))
        return bool(impatient) or instance.stage is not Stage.SERVING
    if order and not order.drain:
        return True
    return leaving is not None and state.now - leaving.since >= bounds.drain_patience


def _was_replaced(state: FleetState, instance: Instance) -> bool:
    """Its replacement has done valid work, or the person who started the rollout let it go first."""
    swaps = [swap for swap in state.rollout.swaps if swap.old == instance.id] if state.rollout else []
    worked = {i.rental.label for i in state.instances.values() if i.worked_at or i.counted_rate}
    return any(swap.given_up or worked.intersection(swap.labels) for swap in swaps)


def _is_calm(state: FleetState) -> bool:
    halted = state.rollout is not None and state.rollout.stage == "halted"
    ends = [each.period.ends for each in state.directives if each.kind is DirectiveKind.CAP]
    cap_ends = any(end is not None and end < state.now + DAY for end in ends)
    return not (state.demand is None or state.fault or state.paused or halted or cap_ends)


def lacks_room(state: FleetState, instance: Instance, bounds: Bounds) -> bool:
    """Whether a limit could keep out another like it."""
    if len(state.instances) + len(state.launches) >= bounds.max_instances:
        return True
    per_hour = committed(state) + instance.rental.host.price_per_hour
    caps = [each.amount for each in state.directives if each.kind is DirectiveKind.CAP]
    days = [
        sum(dollars for hour, dollars in state.spend.items() if hour >= first)
        + per_hour * max(0.0, first + (DAY - state.now) / HOUR)
        for first in state.spend
    ]
    return max([per_hour, *(day / 24 for day in days)]) > min([bounds.spend_per_hour, *caps])


def committed(state: FleetState) -> float:
    """Dollars an hour, with all that may run again by itself in full."""
    per_hour = sum(launch.offer.offer.host.price_per_hour for launch in state.launches)
    for each in state.instances.values():
        released = each.stage is Stage.STOPPED and not each.rental.holds_gpu
        per_hour += each.rental.host.disk_per_hour if released else each.rental.host.price_per_hour
    return per_hour


def stands_failed(instance: Instance) -> bool:
    diagnosis = instance.diagnosis
    if diagnosis is None or instance.progressed_at > diagnosis.at:
        return False
    return diagnosis.finding.verdict is Verdict.FAILED

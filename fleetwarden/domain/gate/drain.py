"""The second promise: whether an instance can go without losing a job."""

from fleetwarden.domain.gate.grounds.interface import out_of_patience
from fleetwarden.domain.gate.grounds.limit import over_limit
from fleetwarden.domain.gate.grounds.registry import RULES
from fleetwarden.domain.gate.needs import gives_capacity
from fleetwarden.domain.model.actions import Basis, Ground
from fleetwarden.domain.model.health import WORKER_RUNS
from fleetwarden.domain.model.instances import ACTIVE, Instance, Stage
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import MINUTE

QUIET_ENOUGH = 15 * MINUTE  # without a sign of work, where neither the source nor the daemon counts jobs


def unfinished_work(state: FleetState, instance: Instance, ground: Ground, policy: Policy) -> str | None:
    """Why it is not drained, or None."""
    worker, probe = instance.worker, instance.probe
    if not may_hold_jobs(instance) or cannot_wait(state, instance, ground, policy):
        return None
    if worker is not None and worker.held:
        return f"it holds {worker.held} jobs"
    if instance.drain is not None:
        return "its worker has not exited yet" if instance.drain in WORKER_RUNS else None
    if state.demand is None:
        return "the source of work cannot be read"
    # Against the source's count, a host's word that it is busy does not hold for ever.
    doubted = worker is not None and worker.cordoned and out_of_patience(state, instance, policy)
    if probe is not None and probe.busy and probe.serving and not doubted:
        return f"its daemon holds {probe.busy} jobs"
    if worker is not None and worker.holds_intake and not out_of_patience(state, instance, policy):
        return "it runs the cluster's intake task"
    if worker is not None and state.demand.can_cordon:
        if instance.cordoned_at is None or not worker.cordoned:
            return "it is not cordoned"
        noticed = state.now - instance.cordoned_at >= policy.safety.cordon_delay
        return None if noticed else "it may not have noticed the cordon yet"
    if probe is None or probe.error:
        idle = instance.gpu_idle_for >= QUIET_ENOUGH or ground is Ground.UNREACHABLE
        return None if idle else "its daemon cannot be seen"
    if probe.busy is None and state.now - max(instance.worked_at, instance.progressed_at) < QUIET_ENOUGH:
        return "it was at work a moment ago"
    return None


def cannot_wait(state: FleetState, instance: Instance, ground: Ground, policy: Policy) -> bool:
    """While the fleet is over a limit, no drain outlasts the patience, whatever its ground."""
    if RULES[ground].skips_drain(state, instance, policy):
        return True
    return out_of_patience(state, instance, policy) and isinstance(over_limit(state, instance, policy), Basis)


def may_hold_jobs(instance: Instance) -> bool:
    """A startup may too, if its worker runs, the source lists it or SSH fails: it could serve unseen."""
    if instance.stage not in ACTIVE or instance.failed or instance.exited:
        return False
    has_worker = instance.worker is not None or instance.drain in WORKER_RUNS
    return instance.stage is Stage.SERVING or has_worker or instance.blind_since is not None


def strands_the_source(state: FleetState, instance: Instance) -> bool:
    """The last worker must go on taking the jobs that the cluster has already promised."""
    if state.demand is None or not state.demand.needs_worker or instance.stage is not Stage.SERVING:
        return False
    others = (other for other in state.instances.values() if other.id != instance.id)
    return not instance.failed and not any(map(gives_capacity, others))

"""The gate's rules for adding an instance."""

from fleetwarden.domain.events.rollouts import under_way
from fleetwarden.domain.gate.accounts import closed_accounts
from fleetwarden.domain.gate.budget import download_fee, launches_left, room_refusal
from fleetwarden.domain.gate.directives import filter_refusal
from fleetwarden.domain.gate.faults import breaks_service, current_fault, doubled, trial_refusal
from fleetwarden.domain.gate.needs import fleet_minimum, is_short
from fleetwarden.domain.model.actions import Refusal, RefusalCode
from fleetwarden.domain.model.instances import LONG_SILENCE, Instance, Stage
from fleetwarden.domain.model.market import RankedOffer
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.rollout import MOVING
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import rough_duration

FAILED_STARTUPS_TOLERATED = 2
MOST_DECLINED_STARTS = 2


def refuse_launch(state: FleetState, offer: RankedOffer, policy: Policy) -> Refusal | None:
    host = offer.offer.host
    if host.interruptible and not policy.tuning.interruptible:
        return Refusal(RefusalCode.BIDS_OFF, "it is a bid, and planner.interruptible is off")
    record = state.records.get(host.machine_id)
    if record and record.avoided(state.now, policy.safety.avoid_failed_for):
        why = f"machine {host.machine_id} is {'banned' if record.banned else 'avoided after failing'}"
        reason = state.ban_reasons.get(host.machine_id)
        return Refusal(RefusalCode.MACHINE, f"{why} ({reason})" if reason else why)
    if sum(x.offer.offer.host.machine_id == host.machine_id for x in state.launches) >= offer.offer.stock:
        return Refusal(RefusalCode.MACHINE, f"a launch on machine {host.machine_id} is already under way")
    return (
        closed_accounts(state, policy).get(host.provider)
        or filter_refusal(state, host, policy)
        or _held(state, policy, trial=True)
        or _rollout_has_stopped(state, policy)
        or _nobody_answers(state, policy)
        or _backing_off(state, policy)
        or _waiting_for_canary(state, policy)
        or _over_cost_limit(offer.cost_per_proof, policy)
        or room_refusal(state, host, policy, fee=download_fee(host, policy))
        or _over_launch_rate(state, policy)
    )


def refuse_start(state: FleetState, instance: Instance, policy: Policy) -> Refusal | None:
    repeated = instance.id in state.unanswered_starts or (instance.outbid and not instance.asked_back)
    if (instance.stage is not Stage.STOPPED and not repeated) or instance.rental.holds_gpu:
        return Refusal(RefusalCode.STAGE, f"it is not stopped but {instance.stage_name}")
    if instance.id in state.orders:
        return Refusal(RefusalCode.ORDERED, "a person has ordered its removal")
    if instance.declined_starts >= MOST_DECLINED_STARTS:
        return Refusal(RefusalCode.STARTS, f"{instance.declined_starts} starts in a row were declined")
    trial = needs_a_trial(state, instance, policy)
    held = closed_accounts(state, policy).get(instance.host.provider) or _held(state, policy, trial=trial)
    if repeated:  # a queued instance has its place and its share of the budget already
        return held
    return (
        filter_refusal(state, instance.host, policy)
        or held
        or _over_cost_limit(instance.host.price_per_hour / max(instance.rate, 1e-9), policy)
        or room_refusal(state, instance.host, policy, new=False)
    )


def needs_a_trial(state: FleetState, instance: Instance, policy: Policy) -> bool:
    """Whether a fleet fault holds this start. One that only startups have holds no instance that served."""
    fault = current_fault(state, policy)
    return fault is not None and (breaks_service(state, instance) or not instance.has_served)


def _held(state: FleetState, policy: Policy, *, trial: bool) -> Refusal | None:
    if state.closing:
        return Refusal(RefusalCode.CLOSING, "the fleet is shutting down")
    if state.demand is None and not is_short(state, policy):
        why = f"demand is unknown, so only the minimum of {fleet_minimum(state, policy)} instances is kept up"
        return Refusal(RefusalCode.DEMAND_UNKNOWN, why)
    if trial and (fault := current_fault(state, policy)):
        return trial_refusal(state, fault, policy, adding=True)
    by_a_person = under_way(state) or any(errand.is_open for errand in state.errands)
    if state.waste and state.waste.limit_reached and not by_a_person and not is_short(state, policy):
        return Refusal(RefusalCode.PARKED, "the waste limit is reached, and demand needs no more")
    return None


def _rollout_has_stopped(state: FleetState, policy: Policy) -> Refusal | None:
    rollout = under_way(state)
    if rollout is None or rollout.stage in MOVING or rollout.settings != policy.launch_digest:
        return None
    why = f"the rollout of the launch settings in force is {rollout.stage}"
    return None if rollout.doubtful else Refusal(RefusalCode.ROLLOUT, why)


def _nobody_answers(state: FleetState, policy: Policy) -> Refusal | None:
    """Silent startups become a fleet fault only once overdue. By then they could fill the whole budget."""
    alike = [i for i in state.instances.values() if i.settings == policy.launch_digest]
    silent = [
        i for i in alike if min(state.now - (i.blind_since or state.now), i.gpu_idle_for) >= LONG_SILENCE
    ]
    alive = any(i.has_served or i.worked_at or (i.probe and not i.probe.error) for i in alike)
    if state.fault or alive or len(silent) < 2:
        return None
    why = "no startup answers SSH or shows a sign of work, so another would not"
    return Refusal(RefusalCode.BACKOFF, why)


def _backing_off(state: FleetState, policy: Policy) -> Refusal | None:
    excess = state.failed_startups - FAILED_STARTUPS_TOLERATED
    if excess <= 0:
        return None
    wait = state.failed_startup_at + doubled(policy.safety.startup_backoff, excess - 1) - state.now
    why = f"{state.failed_startups} startups in a row have failed; launches resume in {rough_duration(wait)}"
    return Refusal(RefusalCode.BACKOFF, why) if wait > 0 else None


def _waiting_for_canary(state: FleetState, policy: Policy) -> Refusal | None:
    if not policy.limits.canary or policy.image in state.proven_images:
        return None
    # An adopted instance's image is not known, so it may be the canary.
    starting = (i for i in state.instances.values() if i.stage is Stage.STARTING and i.staying)
    launching = any(launch.image == policy.image for launch in state.launches)
    if launching or any(i.image in (policy.image, "") for i in starting):
        why = "this image has not served yet, so it gets one instance until it has"
        return Refusal(RefusalCode.CANARY, why)
    return None


def _over_cost_limit(cost_per_proof: float, policy: Policy) -> Refusal | None:
    most = policy.limits.max_cost_per_proof
    if most is not None and cost_per_proof > most:
        why = f"${cost_per_proof:.5f} a {policy.workload.unit} is over the limit of ${most:g}"
        return Refusal(RefusalCode.COST_PER_PROOF, why)
    return None


def _over_launch_rate(state: FleetState, policy: Policy) -> Refusal | None:
    if launches_left(state, policy) > 0:
        return None
    most, window = policy.limits.max_launches, rough_duration(policy.limits.launch_window)
    return Refusal(RefusalCode.LAUNCH_RATE, f"the {most} launches allowed in {window} are used up")

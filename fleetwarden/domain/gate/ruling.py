"""The one function that stands before every action, whoever asks."""

from dataclasses import replace

from fleetwarden.domain.events.additions import open_errand
from fleetwarden.domain.events.holds import withheld
from fleetwarden.domain.gate.admission import needs_a_trial, refuse_launch, refuse_start
from fleetwarden.domain.gate.adoption import Outsider, refuse_adoption
from fleetwarden.domain.gate.brakes import trips_breaker
from fleetwarden.domain.gate.budget import download_fee, spend_limit
from fleetwarden.domain.gate.choice import ground_for
from fleetwarden.domain.gate.drain import cannot_wait, strands_the_source, unfinished_work
from fleetwarden.domain.gate.faults import current_fault, is_fleet_failure
from fleetwarden.domain.gate.grounds.interface import LastLook
from fleetwarden.domain.gate.grounds.registry import RULES
from fleetwarden.domain.model.actions import (
    DESTRUCTIVE,
    REMOVALS,
    Action,
    Basis,
    Bounds,
    Call,
    Ground,
    Permit,
    Refusal,
    RefusalCode,
    Ruling,
)
from fleetwarden.domain.model.health import ENDING, Drain
from fleetwarden.domain.model.instances import Instance, Stage
from fleetwarden.domain.model.lease import lease_line
from fleetwarden.domain.model.market import is_ours, label_for
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import MINUTE, rough_duration

PERMIT_LIFE = 15 * MINUTE  # from the observation that it rests on


def rule(
    state: FleetState, call: Call, policy: Policy, launch_id: str = "", outsider: Outsider | None = None
) -> Ruling:
    """`outsider` is the target of an adoption, if the provider knows it."""
    answer = refuse_outright(state, call) or _answer(state, call, policy, launch_id, outsider)
    if isinstance(answer, Refusal):
        return Ruling(refusal=answer)
    return Ruling(permit=replace(answer, settings=policy.launch_digest))


def refuse_outright(state: FleetState, call: Call) -> Refusal | None:
    unknown = Refusal(RefusalCode.LISTING_UNKNOWN, "the provider's listing could not be read")
    return withheld(state, call) or (None if state.listing_known else unknown)


def _answer(
    state: FleetState, call: Call, policy: Policy, launch_id: str, outsider: Outsider | None
) -> Permit | Refusal:
    if call.action is Action.LAUNCH:
        return _launch(state, call.target, policy, launch_id)
    if call.action is Action.ADOPT:
        return _adopt(state, call.target, outsider, policy, launch_id)
    instance = state.instances.get(call.target)
    if instance is None or not is_ours(instance.rental.label, policy.fleet_name):
        return Refusal(RefusalCode.NOT_OURS, f"{call.target} is not an instance of this fleet")
    if not instance.listed or instance.stage is Stage.DESTROYING:
        return Refusal(RefusalCode.STAGE, "the provider has yet to confirm what became of it")
    permit = Permit(call.action, instance.rental.label, state.now + PERMIT_LIFE, call.reason, instance.id)
    if call.action is Action.START:
        why = f"{instance.rate:.0f}/hr at ${instance.host.price_per_hour:.2f}/hr"
        trial = needs_a_trial(state, instance, policy)
        return refuse_start(state, instance, policy) or replace(
            permit, why=why, ready_in=_back_in(state, instance, policy), trial=trial, outbid=instance.outbid
        )
    if call.action in DESTRUCTIVE:
        return _destructive(state, instance, permit, policy)
    if call.action is Action.ATTACH_KEY:
        return permit
    if call.action is Action.CORDON:
        return _cordon(state, instance, permit)
    if call.action is Action.UNCORDON:
        # A cordon that a person set is theirs to lift.
        tell_source = _can_cordon(state) and instance.cordoned_at is not None
        tell_host = instance.drain in ENDING
        return replace(permit, tell_source=tell_source, tell_host=tell_host, host_key=instance.host_key)
    return Refusal(RefusalCode.NO_ACTION, f"{call.action} is not an action on an instance")


def _launch(state: FleetState, offer_id: int, policy: Policy, launch_id: str) -> Permit | Refusal:
    # The model's own search goes first: it showed the offer on demand, and the planner's may be a bid.
    offer = next((ranked for ranked in (*state.searched, *state.offers) if ranked.offer.id == offer_id), None)
    if offer is None:
        return Refusal(RefusalCode.NO_OFFER, f"offer {offer_id} is not among those on offer now")
    host = offer.offer.host
    errand = open_errand(state, Action.LAUNCH, offer_id)
    pinned = errand is not None and errand.pin
    return refuse_launch(state, offer, policy) or Permit(
        Action.LAUNCH,
        label_for(policy.fleet_name, launch_id, state.controller),
        state.now + PERMIT_LIFE,
        f"{host.gpu_name} at {host.terms}, about {offer.rate:.0f}/hr in {rough_duration(offer.startup)}",
        offer=offer,
        fee=download_fee(host, policy),
        image=policy.image,
        ready_in=offer.startup,
        trial=current_fault(state, policy) is not None,
        lease=lease_line(state.controller, state.interval, policy.safety.orphan_after, pinned, "0"),
    )


def _adopt(
    state: FleetState, instance_id: int, outsider: Outsider | None, policy: Policy, launch_id: str
) -> Permit | Refusal:
    if outsider is None:
        return Refusal(RefusalCode.NOT_OURS, f"the account has no instance {instance_id}")
    host = outsider.estimate.offer.host
    return refuse_adoption(state, instance_id, outsider, policy) or Permit(
        Action.ADOPT,
        label_for(policy.fleet_name, launch_id, state.controller),
        state.now + PERMIT_LIFE,
        f"{host.gpu_name} at {host.terms}",
        instance_id,
        offer=outsider.estimate,
    )


def _destructive(state: FleetState, instance: Instance, permit: Permit, policy: Policy) -> Permit | Refusal:
    action, diagnosis = permit.action, instance.diagnosis
    if action is not Action.DESTROY and instance.stage is Stage.STOPPED:
        return Refusal(RefusalCode.STAGE, "it is stopped already")
    if action is Action.RESTART and instance.stage is Stage.QUEUED:
        return Refusal(RefusalCode.STAGE, "it is waiting for its GPU")
    valid_until = diagnosis.at + policy.safety.diagnosis_valid_for if diagnosis else 0.0
    if diagnosis is None or diagnosis.instance_id != instance.id or valid_until < state.now:
        return Refusal(RefusalCode.NO_DIAGNOSIS, "it has no recent diagnosis")
    basis = ground_for(state, instance, action, policy)
    if isinstance(basis, Refusal):
        return basis
    permit = replace(
        permit,
        action=basis.action,
        why=basis.why,
        ground=basis.ground,
        diagnosis_id=diagnosis.id,
        expires_at=min(permit.expires_at, valid_until),
    )
    if action in REMOVALS or basis.ground is Ground.OPERATOR:
        if refusal := _unapproved(state, instance, action, basis, policy):
            return refusal
        if work := unfinished_work(state, instance, basis.ground, policy):
            return _drain_first(state, instance, permit, work)
    traits = RULES[basis.ground]
    return replace(
        permit,
        blame=traits.blame,
        hold=basis.hold,
        cuts_work_short=cannot_wait(state, instance, basis.ground, policy),
        trips_breaker=trips_breaker(state, instance, basis.ground, policy),
        trial=basis.ground is Ground.REPAIR and is_fleet_failure(state, instance),
        ready_in=_back_in(state, instance, policy),
        must_be_idle=traits.last_look is LastLook.NEW_WORK and not instance.failed,
        host_key=instance.host_key,
        status=instance.rental.status,
        phase=instance.watch.phase,
        marks=instance.watch.marks,
        phases_seen=instance.phases_seen,
        outbid=instance.outbid,
        bounds=Bounds(
            policy.tuning.stop_idle,
            policy.safety.long_stopped,
            policy.safety.drain_patience,
            spend_limit(state, policy).amount,
            policy.limits.max_instances,
        ),
    )


def _unapproved(
    state: FleetState, instance: Instance, action: Action, basis: Basis, policy: Policy
) -> Refusal | None:
    if not policy.safety.approve_removals or RULES[basis.ground].by_a_person:
        return None
    approval = state.approvals.get(instance.id)
    if approval and approval.granted and (approval.action, approval.ground) == (action, basis.ground):
        return None
    why = f"a person must approve it ({basis.ground}: {basis.why})"
    return Refusal(RefusalCode.APPROVAL, why, basis.ground)


def _drain_first(state: FleetState, instance: Instance, permit: Permit, work: str) -> Permit | Refusal:
    if instance.leaving:
        return Refusal(RefusalCode.DRAINING, f"it is draining: {work}")
    if strands_the_source(state, instance) and permit.action is not Action.RESTART:
        why = "it is the last worker, and the source of demand still takes on new work"
        return Refusal(RefusalCode.LAST_WORKER, why)
    return _cordon(state, instance, replace(permit, action=Action.CORDON, then=permit.action))


def _cordon(state: FleetState, instance: Instance, permit: Permit) -> Permit:
    """Only a removal ends the worker. One that is cordoned for a fault must be able to recover."""
    tell_host = instance.drain is Drain.OFF and bool(permit.then or instance.leaving)
    return replace(permit, tell_source=_can_cordon(state), tell_host=tell_host, host_key=instance.host_key)


def _back_in(state: FleetState, instance: Instance, policy: Policy) -> float:
    """After a start or a restart. With its disk erased, it takes as long as its first startup did."""
    workload, record = policy.workload, state.records.get(instance.machine)
    if instance.host.keeps_disk:
        return workload.resume
    return (record and record.startup_seconds) or workload.boot + workload.warmup


def _can_cordon(state: FleetState) -> bool:
    return state.demand is not None and state.demand.can_cordon

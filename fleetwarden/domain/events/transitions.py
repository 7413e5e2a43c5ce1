"""What a plan, a diagnosis, a permit and an outcome do to the fleet's state.

These run in workflow code, so they take no policy: they apply what an activity has recorded.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fleetwarden.domain.events.additions import (
    errand_behind,
    errand_refused,
    errand_settled,
    without_old_answers,
)
from fleetwarden.domain.events.directives import with_changes, without_lapsed_proposals, woken
from fleetwarden.domain.events.instances import with_what_its_disk_keeps
from fleetwarden.domain.events.leases import taken_over
from fleetwarden.domain.events.messages import up_to_date
from fleetwarden.domain.events.notices import NOTICE, with_notice
from fleetwarden.domain.events.observations import without_instance
from fleetwarden.domain.events.peers import peers_of
from fleetwarden.domain.events.rollouts import is_outdated, with_progress
from fleetwarden.domain.model.accounts import FailedLaunches
from fleetwarden.domain.model.actions import Action, Blame, Call, Ground, Outcome, Permit, Refusal, Result
from fleetwarden.domain.model.health import Diagnosis, Verdict
from fleetwarden.domain.model.instances import ACTIVE, Instance, Leaving, Stage, Witness, failure_of
from fleetwarden.domain.model.market import Host, still_offered
from fleetwarden.domain.model.messages import Plan
from fleetwarden.domain.model.records import bounded, record_of
from fleetwarden.domain.model.state import (
    Alert,
    Approval,
    Departure,
    Fault,
    FleetState,
    Launch,
    Need,
    Unsuited,
)
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import DAY, HOUR

NEEDS_KEPT_FOR = 2 * HOUR
MOST_NEEDS = 40
MOST_LAPSED = 6
MOST_UNSUITED = 20


def changed(state: FleetState, instance_id: int, **changes: Any) -> FleetState:
    instance = state.instances.get(instance_id)
    if instance is None:
        return state
    return replace(state, instances={**state.instances, instance_id: replace(instance, **changes)})


def with_need(state: FleetState, per_hour: float | None) -> FleetState:
    if per_hour is None:
        return replace(state, needs=(), needs_known_since=None)
    since = state.now - NEEDS_KEPT_FOR
    needs = (*(n for n in state.needs if n.per_hour > per_hour and n.at >= since), Need(state.now, per_hour))
    if len(needs) > MOST_NEEDS:
        needs = (Need(needs[1].at, needs[0].per_hour), *needs[2:])
    known_since = state.now if state.needs_known_since is None else state.needs_known_since
    return replace(state, needs=needs, needs_known_since=known_since)


def planned(state: FleetState, plan: Plan) -> FleetState:
    advice = plan.advice
    if plan.takes_charge:
        state = taken_over(state, by_force=False)
    state = with_estimates(with_need(state, advice.needed_per_hour), advice.expected_rates, advice.witnesses)
    if plan.recovered_from is not None:
        state = recovered(state)
    if plan.directives:
        state = with_changes(state, plan.directives)
    if state.proposals or state.wake_ups:
        state = woken(without_lapsed_proposals(state))
    if plan.launch_settings:
        state = replace(state, launch_settings=plan.launch_settings)
    if plan.rollout:
        state = with_progress(state, plan.rollout)
    if state.errands:
        state = without_old_answers(state)
    state = up_to_date(state)
    lapsed = [launch for launch in state.launches if launch.label in plan.lapsed_launches]
    alerts = {
        key: a for key, a in state.alerts.items() if key.startswith(NOTICE) and a.raised_at > state.now - DAY
    }
    for condition in plan.conditions:
        known = state.alerts.get(condition.key)
        alerts[condition.key] = _continued(known, condition) if known else condition
    state = replace(
        state,
        summary=plan.summary,
        outlook=advice.outlook,
        estimates_digest=advice.estimates_digest,
        offers=advice.offers,
        launches=tuple(launch for launch in state.launches if launch not in lapsed),
        approvals={id: a for id, a in state.approvals.items() if id not in plan.lapsed_approvals},
        fault=plan.fault,
        controller=state.controller or plan.controller,
        calm_since=plan.calm_since,
        lapsed=tuple(x for x in (*state.lapsed, *lapsed) if x.at > state.now - DAY)[-MOST_LAPSED:],
        waste=plan.waste,
        model_error=state.model_error if plan.max_turns else None,
        alerts=alerts,
    )
    for launch in lapsed:  # it rented nothing, like one that was declined
        state = _found_empty(state, launch.offer.offer.host)
        if state.fault and launch.fault_before and state.fault.trial_label == launch.label:
            state = replace(state, fault=launch.fault_before)
    return state


def _found_empty(state: FleetState, host: Host) -> FleetState:
    """A pool's stock is only a hint, so the next launch goes elsewhere."""
    if not host.pooled:
        return state
    record = replace(record_of(state.records, host), declined_at=state.now, used_at=state.now)
    return replace(state, records=bounded({**state.records, host.machine_id: record}))


def with_estimates(
    state: FleetState, expected_rates: Mapping[int, float], witnesses: Mapping[int, Witness | None]
) -> FleetState:
    if not expected_rates and not witnesses:
        return state
    instances = dict(state.instances)
    for id in instances.keys() & {*expected_rates, *witnesses}:
        old = instances[id]
        instances[id] = replace(
            old,
            expected_rate=expected_rates.get(id, old.expected_rate),
            witness=witnesses.get(id, old.witness),
        )
    return replace(state, instances=instances)


def _continued(known: Alert, condition: Alert) -> Alert:
    # A person acknowledged it for the instances that it named, not for the next one.
    if known.acknowledged and not set(condition.about) <= set(known.about):
        return condition
    return replace(known, text=condition.text, costs_money=condition.costs_money, about=condition.about)


def recovered(state: FleetState) -> FleetState:
    """The fleet fault has ended, so whoever is still stuck has failed on their own.

    Not so a startup that none with its settings has got past: those may have a fault of their own.
    """
    fault = state.fault
    if fault is None:
        return state
    for instance_id in fault.affected:
        instance = state.instances.get(instance_id)
        if not (instance and (instance.failed or instance.useless) and instance.stage in ACTIVE):
            continue
        if instance.has_served or is_outdated(state, instance) or peers_of(state, instance).passed:
            state = changed(state, instance_id, outlived_fault=fault.kind)
    departures = tuple(replace(departure, kind="") for departure in state.departures)
    return replace(state, fault=None, departures=departures, failed_startups=0)


def diagnosed(state: FleetState, diagnosis: Diagnosis) -> FleetState:
    state = changed(state, diagnosis.instance_id, diagnosis=diagnosis)
    if diagnosis.finding.verdict is Verdict.HEALTHY:
        return changed(state, diagnosis.instance_id, outlived_fault=None)
    return state


def refused(state: FleetState, call: Call, refusal: Refusal) -> FleetState:
    state = errand_refused(state, call, refusal)
    if refusal.ground is None or call.target not in state.instances:
        return state
    approval = Approval(call.action, refusal.ground, refusal.why, state.now)
    return replace(state, approvals={**state.approvals, call.target: approval})


def permitted(state: FleetState, permit: Permit) -> FleetState:
    """Recorded before the action is tried, so that it is accounted for whatever becomes of the try."""
    now, instance_id, fault_before = state.now, permit.instance_id, state.fault
    if permit.trial and state.fault:
        state = replace(state, fault=_on_trial(state.fault, permit, now))
    if permit.offer is not None:
        errand = errand_behind(state, permit)
        launch = Launch(permit.label, permit.offer, now, pinned=bool(errand and errand.pin))
        if permit.action is Action.ADOPT:  # it holds a place like a launch, but its settings are not ours
            return replace(state, launches=(*state.launches, launch))
        launch = replace(launch, image=permit.image, fault_before=fault_before, settings=permit.settings)
        return replace(
            state,
            launches=(*state.launches, launch),
            launch_times=(*state.launch_times, now),
            offers=still_offered(state.offers, permit.offer),
            searched=still_offered(state.searched, permit.offer),
        )
    if permit.action is Action.START:
        if instance_id in state.unanswered_starts or permit.outbid:
            return changed(state, instance_id, asked_back=permit.outbid)
        return changed(
            state, instance_id, stage=Stage.QUEUED, stage_since=now, intent=Action.START, leaving=None
        )
    if permit.action is Action.ATTACH_KEY:
        return changed(state, instance_id, key_attached_at=now)
    if permit.action is Action.UNCORDON:
        return changed(state, instance_id, leaving=None)
    if permit.action is Action.CORDON:
        state = changed(state, instance_id, cordoned_at=now)
    if permit.ground and permit.action is not Action.RESTART:
        earlier = state.instances[instance_id].leaving
        leaving = Leaving(permit.then or permit.action, permit.ground, earlier.since if earlier else now)
        return changed(state, instance_id, leaving=leaving)
    return state


def _on_trial(fault: Fault, permit: Permit, now: float) -> Fault:
    if permit.settings != fault.launch_digest:
        fault = replace(fault, launch_digest=permit.settings, trial_launches=0)
    if permit.action in (Action.LAUNCH, Action.START):
        tried = tuple(sorted({*fault.tried, permit.instance_id})) if permit.action is Action.START else ()
        fault = replace(fault, trial_launches=fault.trial_launches + 1, launched_at=now, tried=tried)
    return replace(fault, tried_at=now, trial_label=permit.label)


def settled(state: FleetState, permit: Permit, outcome: Outcome) -> FleetState:
    result, state = outcome.result, errand_settled(state, permit, outcome)
    if permit.action is Action.RESTART and permit.ground is Ground.OPERATOR:
        return _restarted_by_order(state, permit, outcome)
    if result is Result.DRY_RUN or permit.action is Action.ATTACH_KEY:
        return state
    if permit.action is Action.START and permit.outbid:  # the listing will show whether it is back
        return state
    if outcome.called_off:
        return _undone(_trial_returned(state, permit), permit)
    state = _with_standing(state, permit, outcome)
    if result is Result.NO_CREDIT:
        return _undone(_trial_returned(state, permit), permit)
    if result is Result.DECLINED:
        return _undone(_declined(_trial_returned(state, permit), permit), permit)
    if permit.action in (Action.LAUNCH, Action.ADOPT):
        return _launched(state, permit, outcome)
    instance = state.instances.get(permit.instance_id)
    if instance is None or permit.action is Action.CORDON:
        return state
    if permit.action is Action.UNCORDON:
        return changed(state, instance.id, cordoned_at=None) if result is Result.DONE else state
    if permit.action is Action.RESTART:
        restarts = instance.restarts if permit.trial else instance.restarts + 1
        return changed(_starting(state, instance, permit), instance.id, restarts=restarts)
    if permit.action is Action.START:
        others = tuple(id for id in state.unanswered_starts if id != instance.id)
        state = replace(
            state, unanswered_starts=(*others, instance.id) if result is Result.UNKNOWN else others
        )
        return _starting(state, instance, permit) if result is Result.DONE else state
    return _removed(state, instance, permit, confirmed=result is Result.DONE)


def _restarted_by_order(state: FleetState, permit: Permit, outcome: Outcome) -> FleetState:
    """One try ends the order, or a lost reply would restart it twice. It uses up none of the repairs."""
    instance = state.instances.get(permit.instance_id)
    if instance is None or outcome.called_off:
        return state
    orders = {
        id: order
        for id, order in state.orders.items()
        if id != instance.id or order.action is not Action.RESTART
    }
    state = changed(replace(state, orders=orders), instance.id, leaving=None)
    if outcome.result in (Result.DECLINED, Result.NO_CREDIT):
        return with_notice(state, f"The order to restart {instance.id} was not carried out: {outcome.detail}")
    return state if outcome.result is Result.DRY_RUN else _starting(state, instance, permit)


def _trial_returned(state: FleetState, permit: Permit) -> FleetState:
    """A launch that rents nothing does not use up a fleet fault's trial."""
    before = next((x.fault_before for x in state.launches if x.label == permit.label), None)
    return replace(state, fault=before or state.fault)


def _with_standing(state: FleetState, permit: Permit, outcome: Outcome) -> FleetState:
    """What a provider's answer says about its next."""
    instance = state.instances.get(permit.instance_id)
    host = permit.offer.offer.host if permit.offer else instance.host if instance else None
    if host is None:
        return state
    standing = state.standing(host)
    if outcome.result is Result.NO_CREDIT:
        standing = replace(standing, refused_at=state.now)
    elif permit.action is Action.LAUNCH:
        one_more = FailedLaunches(standing.rebuffs.count + 1, state.now, one_line(outcome.detail))
        standing = replace(standing, rebuffs=FailedLaunches() if outcome.result is Result.DONE else one_more)
    return replace(state, accounts={**state.accounts, host.provider: standing})


def _declined(state: FleetState, permit: Permit) -> FleetState:
    """A restart or start that the provider declines counts as a try, or the fleet would wait for ever."""
    instance = state.instances.get(permit.instance_id)
    if permit.offer:
        return _found_empty(state, permit.offer.offer.host)
    if instance and permit.action is Action.RESTART and not permit.trial:
        return changed(state, instance.id, restarts=instance.restarts + 1)
    if instance and permit.action is Action.START:
        return changed(state, instance.id, declined_starts=instance.declined_starts + 1)
    return state


def _undone(state: FleetState, permit: Permit) -> FleetState:
    if permit.instance_id in state.unanswered_starts:  # the start before this one may still be queued
        return state
    if permit.action is Action.LAUNCH:
        state = replace(state, launch_times=state.launch_times[:-1])
    elif permit.action not in (Action.ADOPT, Action.START):
        return state
    if permit.action is Action.START:
        return changed(state, permit.instance_id, stage=Stage.STOPPED, intent=Action.STOP)
    return replace(state, launches=tuple(launch for launch in state.launches if launch.label != permit.label))


def _launched(state: FleetState, permit: Permit, outcome: Outcome) -> FleetState:
    hour = int(state.now // HOUR)
    launches = (
        replace(x, instance_id=outcome.instance_id) if x.label == permit.label else x for x in state.launches
    )
    return replace(
        state, launches=tuple(launches), spend={**state.spend, hour: state.spend.get(hour, 0.0) + permit.fee}
    )


def _starting(state: FleetState, instance: Instance, permit: Permit) -> FleetState:
    instance = with_what_its_disk_keeps(state.instances[instance.id])
    return changed(
        replace(state, instances={**state.instances, instance.id: instance}),
        instance.id,
        stage=Stage.STARTING,
        stage_since=state.now,
        expected_at=state.now + permit.ready_in,
        watch=replace(instance.watch, stalled_for=0.0, status_for=0.0, work_due=None),
        probe=None,
        diagnosis=None,
        workless_for=0.0,
    )


def _removed(state: FleetState, instance: Instance, permit: Permit, *, confirmed: bool) -> FleetState:
    repeated = any(d.instance_id == instance.id and d.ground is permit.ground for d in state.departures)
    if not repeated:
        state = _departed(state, instance, permit)
    if permit.trips_breaker:
        state = replace(state, breaker_latched_at=state.now)
    if permit.action is Action.DESTROY:
        return (
            without_instance(state, instance.id)
            if confirmed
            else changed(state, instance.id, stage=Stage.DESTROYING)
        )
    state = changed(state, instance.id, was_stopped=True, seen_until_stop=not instance.may_have_served)
    state = changed(state, instance.id, intent=Action.STOP, parked=permit.hold)
    return changed(state, instance.id, stage=Stage.STOPPED, stage_since=state.now) if confirmed else state


def _departed(state: FleetState, instance: Instance, permit: Permit) -> FleetState:
    host, failure = instance.host, failure_of(instance)
    kind = failure.kind if failure and not failure.hardware and instance.outlived_fault is None else ""
    departure = Departure(
        instance.id,
        instance.machine,
        state.now,
        permit.ground,
        instance.has_served,
        kind,
        was_working=instance.stage is Stage.SERVING and not instance.failed,
        settings=instance.settings,
        may_have_served=instance.may_have_served,
    )
    others = (d for d in state.departures if d.instance_id != instance.id)
    state = replace(state, departures=(*others, departure))
    if failure and failure.unsuited:
        unsuited = (*state.unsuited, Unsuited(host.gpu_name, instance.settings, state.now))[-MOST_UNSUITED:]
        text = f"The launch settings may not suit the {host.gpu_name}, so no more are rented: {failure.cause}"
        return with_notice(replace(state, unsuited=unsuited), text)
    blame = permit.blame or Blame.NEVER
    never_got_going = not instance.has_served and blame is not Blame.NEVER
    if instance.outlived_fault is not None or not (never_got_going or blame is Blame.ALWAYS):
        return state
    record = record_of(state.records, host)
    record = replace(record, failures=record.failures + 1, failed_at=state.now, used_at=state.now)
    state = replace(state, records=bounded({**state.records, host.machine_id: record}))
    if never_got_going:
        return replace(state, failed_startups=state.failed_startups + 1, failed_startup_at=state.now)
    return state


def forget_dry_run(state: FleetState) -> FleetState:
    """Forgets what a dry run's last round pretended to do."""
    instances = {
        i.id: replace(i, leaving=None, cordoned_at=None, intent=None) for i in state.instances.values()
    }
    return replace(state, instances=instances, launches=(), launch_times=())

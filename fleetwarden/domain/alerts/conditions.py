"""What a person should be told, and when again."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fleetwarden.domain.alerts.kinds import kind_of, with_remedy
from fleetwarden.domain.directives.description import given_line
from fleetwarden.domain.events.commands import awaiting_approval
from fleetwarden.domain.events.holds import only_watches, rivals
from fleetwarden.domain.events.leases import is_in_charge
from fleetwarden.domain.events.notices import NOTICE
from fleetwarden.domain.events.rollouts import under_way
from fleetwarden.domain.gate.accounts import is_broke
from fleetwarden.domain.gate.budget import room_refusal
from fleetwarden.domain.gate.directives import lowest_cap
from fleetwarden.domain.gate.drain import strands_the_source, unfinished_work
from fleetwarden.domain.gate.grounds.operator import is_last_good_one
from fleetwarden.domain.model.actions import REMOVALS, Ground
from fleetwarden.domain.model.commitments import committed_per_hour
from fleetwarden.domain.model.instances import ACTIVE, Instance, Stage
from fleetwarden.domain.model.lease import LACKS
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.rollout import RolloutStage
from fleetwarden.domain.model.state import Alert, FleetState
from fleetwarden.domain.model.units import HOUR, MINUTE, rough_duration
from fleetwarden.domain.views.opinions import with_opinions

BLIND_TOO_LONG = 30 * MINUTE
SLOW_START = 6 * HOUR
OVERSTATED = 2.0  # a claim this many times what any witness bears out is reported
SLOW_REMOVAL = 2  # times the patience of a drain
PASSING_GRACE = 10 * MINUTE  # for a trouble that often ends by itself
MOST_NAMED = 8
MANY_FAILED_LAUNCHES = 6  # a few are usual: others take good offers first


def conditions(
    state: FleetState, unmet: str, policy: Policy, about_caps: Iterable[Alert] = ()
) -> tuple[Alert, ...]:
    """The alerts that hold now. The planner supplies what only it knows: `unmet` and `about_caps`."""
    found = (
        *_about_instances(state, policy),
        *_about_witnesses(state, policy),
        *_about_holds(state),
        *_about_opinions(state),
        *_about_removals(state, policy),
        *_about_decisions(state),
        *_about_orders(state, policy),
        *_about_rollout(state),
        *about_caps,
        *_about_money(state, unmet, policy),
        *_about_services(state),
    )
    return tuple(with_remedy(replace(alert, raised_at=state.now)) for alert in found)


def alerts_due(state: FleetState, holding: Sequence[Alert], policy: Policy) -> tuple[str, ...]:
    notices = (alert for alert in state.alerts.values() if alert.key.startswith(NOTICE))
    due = []
    for alert in (*holding, *notices):
        known = state.alerts.get(alert.key, alert)
        if known.sent_at is None:
            send = not kind_of(alert.key).often_passes or state.now - known.raised_at >= PASSING_GRACE
        else:
            send = alert.costs_money and state.now - known.sent_at >= policy.alert_repeat
        if send and not known.acknowledged:
            due.append(alert.key)
    return tuple(due)


def _about_instances(state: FleetState, policy: Policy) -> Iterator[Alert]:
    instances, now = state.instances.values(), state.now
    if fault := state.fault:
        stuck = [i for i in instances if i.id in fault.affected]
        text = f"Fleet fault: {fault.cause}. Launches are held and nothing is destroyed."
        if stuck and state.offers and all(room_refusal(state, o.offer.host, policy) for o in state.offers):
            text += " The limits leave no room for a trial launch: `fleetwarden remove ID` makes some."
        yield _naming("fault", text, stuck)
    if blind := [i for i in instances if i.blind_since is not None and now - i.blind_since >= BLIND_TOO_LONG]:
        error = next((i.probe.error for i in blind if i.probe and i.probe.error), "no answer")
        text = f"State unknown: SSH has long failed ({error}), so nothing can be judged."
        yield _naming("unknown", text, blind)
    if policy.safety.orphan_after and (lacking := [i for i in instances if i.lease.watcher in LACKS]):
        why = "; ".join(dict.fromkeys(LACKS[i.lease.watcher] for i in lacking))
        text = f"If the controller is gone, an instance will not stop itself: {why}."
        yield _naming("unwatched", text, lacking)
    # Age removes nothing, but a startup that creeps on for ever should not go unnoticed.
    starting = (i for i in instances if i.stage is Stage.STARTING and i.staying and i.blind_since is None)
    if slow := [i for i in starting if now - i.stage_since >= SLOW_START]:
        text = f"Still starting after {rough_duration(SLOW_START)}, with no proof of a fault."
        yield _naming("slow_start", text, slow)


def _about_witnesses(state: FleetState, policy: Policy) -> Iterator[Alert]:
    active, unit = [i for i in state.instances.values() if i.stage in ACTIVE], policy.workload.unit
    if liars := [i for i in active if (i.measured_rate or 0.0) > OVERSTATED * i.vouched_rate > 0]:
        first = liars[0]
        text = (
            f"Instance {first.id} claims {first.measured_rate:.0f} {unit}s/hr, and nothing bears out more "
            f"than {first.vouched_rate:.0f}. No other instance is removed on its word."
        )
        yield _naming("claim", text, liars)
    if unjudged := [i for i in active if i.diagnosis and i.diagnosis.finding.unproven]:
        names = {name for i in unjudged if i.diagnosis for name in i.diagnosis.finding.unproven}
        text = f"The profile may be wrong: {', '.join(sorted(names))} never matched, and proves nothing."
        yield _naming("profile", text, unjudged)


def _about_holds(state: FleetState) -> Iterator[Alert]:
    instances = state.instances.values()
    if not is_in_charge(state) and only_watches(state):
        text = (
            "Another controller with this fleet's name has these instances, so this one only watches. It "
            "takes charge once the other has gone silent."
        )
        yield _naming("rival", text, [state.instances[id] for id in rivals(state)])
    wasted = [state.instances[id] for id in state.waste.held] if state.waste else []
    # An instance that has just become surplus is no news, and a fault has its own alert.
    if idle := [i for i in wasted if (i.failed or i.workless) and not state.fault]:
        text = "These have failed, or do no work that demand needs. They are stopped at the waste limit."
        yield _naming("waste", text, idle)
    elif state.waste and state.waste.limit_reached:
        parked = [i for i in instances if i.parked and i.stage not in ACTIVE]
        yield _naming("waste", "The waste limit is reached, so instances without work are stopped.", parked)


def _about_opinions(state: FleetState) -> Iterator[Alert]:
    """Sent once. If the fault holds anything up, the alert about that hold is repeated instead."""
    if ours := [(instance, opinion) for instance, opinion in with_opinions(state) if opinion.ours]:
        first, opinion = ours[0]
        said = opinion.in_full.rstrip(".")
        text = f"The model, diagnosing {first.id}, says that the fault is not the host's: {said}."
        yield _naming("our_fault", text, [instance for instance, _ in ours])


def _about_removals(state: FleetState, policy: Policy) -> Iterator[Alert]:
    """A removal can hang: a worker that cannot be cordoned may stay busy, or the provider may refuse."""
    limit = SLOW_REMOVAL * policy.safety.drain_patience
    slow = [i for i in state.instances.values() if i.leaving and state.now - i.leaving.since > limit]
    if slow and not state.paused:
        why = unfinished_work(state, slow[0], Ground.SURPLUS, policy) or "see `fleetwarden decisions`"
        text = f"A removal has not finished in {rough_duration(limit)} ({why})."
        yield _naming("slow_removal", text, slow)


def _about_decisions(state: FleetState) -> Iterator[Alert]:
    if state.breaker_latched_at is not None:
        text = "The breaker has latched: too many serving instances went within an hour. Failed ones are"
        text += " only stopped for the next hour."
        yield Alert("breaker", text, costs_money=bool(state.instances))
    for id, approval in state.approvals.items():
        if not approval.granted:
            yield Alert(f"approval:{id}", f"To {approval.action} {id}, {approval.why}.")
    for message in state.messages:
        if message.held and (held := awaiting_approval(state, message.id)):
            lines = ", then ".join(given_line(each, state.now) for each in held)
            yield Alert(
                f"approval:{message.id}", f"For message {message.id} the model asks to run {lines}.", False
            )
    for id, proposal in state.proposals.items():
        text = f'The model proposes to {proposal.order.verb} {id} ("{proposal.reason}").'
        yield Alert(f"proposal:{id}", text)


def _about_rollout(state: FleetState) -> Iterator[Alert]:
    rollout = under_way(state)
    if rollout and rollout.stage is RolloutStage.HALTED:
        held = "" if rollout.doubtful else ", and launches are held"
        text = f"The rollout has halted: {rollout.note.rstrip('.')}. The old instances stay{held}."
        yield Alert("rollout", text)
    elif rollout and rollout.blocked:
        yield Alert("rollout_blocked", f"The rollout waits: {rollout.note.rstrip('.')}.")


def _about_orders(state: FleetState, policy: Policy) -> Iterator[Alert]:
    for id, order in state.orders.items():
        if is_last_good_one(state, state.instances[id], policy):
            text = (
                f"Instance {id} is the only one that works, so it stays until the new launch settings serve."
            )
            yield Alert("last_worker", text, costs_money=False, about=(id,))
        elif order.drain and order.action in REMOVALS and strands_the_source(state, state.instances[id]):
            text = f"Instance {id} is the last worker, and the source of demand still takes on new work."
            yield Alert("last_worker", f"{text} It goes once you stop that intake.", about=(id,))


def _about_money(state: FleetState, unmet: str, policy: Policy) -> Iterator[Alert]:
    per_hour, budget = committed_per_hour(state), policy.limits.budget_per_hour
    if unmet and not state.paused and not state.closing:
        # Whoever set a cap has chosen this, and needs no reminder every hour.
        yield Alert("limit", f"Demand is not met: {unmet}", costs_money=lowest_cap(state) is None)
    if state.outlook.reserve.out_of_reach and not state.closing:
        yield Alert("service_level", state.outlook.reserve.out_of_reach)
    if per_hour > budget + 0.005:
        text = f"The fleet costs ${per_hour:.2f}/hr, over its budget of ${budget:.2f}/hr."
        text += " The worst value is stopped, unless it is pinned or the fleet is paused."
        yield Alert("over_budget", text)
    if low := list(_credit_troubles(state, policy)):
        yield Alert("credit", " ".join(low))
    for instance in state.instances.values():
        ends_at = instance.rental.contract_ends_at
        if ends_at is not None and ends_at - state.now <= policy.contract_notice:
            text = f"The contract of instance {instance.id} ends in {rough_duration(ends_at - state.now)}."
            yield Alert(f"contract:{instance.id}", text)


def _credit_troubles(state: FleetState, policy: Policy) -> Iterator[str]:
    for name, standing in state.accounts.items():
        per_hour, credit = committed_per_hour(state, name), standing.credit
        if is_broke(standing, state.now, policy):
            yield f"The account at {name} has no credit, so nothing is rented there."
        elif credit is not None and per_hour and (lasts := credit / per_hour * HOUR) <= policy.low_credit:
            left = f"${credit:.2f} lasts {rough_duration(lasts)} at ${per_hour:.2f}/hr"
            yield f"Credit is low at {name}: {left}."


def _about_services(state: FleetState) -> Iterator[Alert]:
    for service, problem in state.problems.items():
        yield Alert(service, problem, bool(state.instances))
    for name, standing in state.accounts.items():
        if (failed := standing.rebuffs).count >= MANY_FAILED_LAUNCHES and state.now - failed.at < HOUR:
            text = f"{failed.count} launches in a row have failed at {name}. The last: {failed.answer}"
            yield Alert("launches", text)
    if state.model_error:
        yield Alert("model", f"The model is down: {state.model_error}", bool(state.instances))
    if state.demand and state.demand.is_contradictory:
        text = f"The demand source asks for no capacity, though {state.demand.pending} jobs wait."
        yield Alert("demand", f"{text} Instances are stopped, and none is destroyed.", costs_money=False)
    if state.demand and state.demand.note:
        yield Alert("demand_note", state.demand.note)


def _naming(key: str, text: str, instances: Sequence[Instance]) -> Alert:
    """An alert that names its instances, and what they cost."""
    if not instances:
        return Alert(key, f"{text} No instance is affected now.", costs_money=False)
    ids = tuple(instance.id for instance in instances)
    named = ", ".join(map(str, ids[:MOST_NAMED])) + (", ..." if len(ids) > MOST_NAMED else "")
    per_hour = sum(instance.cost_per_hour for instance in instances)
    return Alert(key, f"{text} Affected: {named}, at ${per_hour:.2f}/hr.", about=ids)

"""What a person should be told, and when again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from zlib import crc32

from fleetwarden.domain.budget import committed_per_hour
from fleetwarden.domain.drain import strands_the_source
from fleetwarden.domain.instances import Instance
from fleetwarden.domain.policy import Policy
from fleetwarden.domain.state import Alert, FleetState
from fleetwarden.domain.text import one_line
from fleetwarden.domain.transitions import NOTICE
from fleetwarden.domain.units import MINUTE, rough_duration

BLIND_TOO_LONG = 30 * MINUTE
PASSING = ("limit", "provider", "demand", "offers")  # these often mend themselves, so they wait a little
PASSING_GRACE = 10 * MINUTE
MOST_NOTICES = 10
MOST_NAMED = 8


def conditions(state: FleetState, unmet: str, policy: Policy) -> tuple[Alert, ...]:
    found = (*_about_safety(state), *_about_money(state, unmet, policy), *_about_services(state))
    return tuple(Alert(key, text, costs_money, state.now) for key, text, costs_money in found)


def alerts_due(state: FleetState, holding: Sequence[Alert], policy: Policy) -> tuple[str, ...]:
    notices = (alert for alert in state.alerts.values() if alert.key.startswith(NOTICE))
    due = []
    for alert in (*holding, *notices):
        known = state.alerts.get(alert.key, alert)
        if known.sent_at is None:
            send = alert.key not in PASSING or state.now - known.raised_at >= PASSING_GRACE
        else:
            send = alert.costs_money and state.now - known.sent_at >= policy.alert_repeat
        if send and not known.acknowledged:
            due.append(alert.key)
    return tuple(due)


def with_notice(state: FleetState, text: str) -> FleetState:
    """An alert about an event. It is sent once, however often it is raised in a day."""
    text = one_line(text, 500)
    key = f"{NOTICE}{crc32(text.encode()):08x}"
    if key in state.alerts:
        return state
    surplus = [known for known in state.alerts if known.startswith(NOTICE)][: 1 - MOST_NOTICES]
    kept = {known: alert for known, alert in state.alerts.items() if known not in surplus}
    return replace(state, alerts={**kept, key: Alert(key, text, False, state.now)})


def delivered(state: FleetState, keys: Sequence[str]) -> FleetState:
    sent = {key: replace(state.alerts[key], sent_at=state.now) for key in keys if key in state.alerts}
    return replace(state, alerts={**state.alerts, **sent}) if sent else state


def _about_safety(state: FleetState) -> Iterator[tuple[str, str, bool]]:
    if fault := state.fault:
        stuck = [state.instances[id] for id in fault.affected if id in state.instances]
        yield (
            "fault",
            f"Fleet fault: {fault.cause}. Launches are held and nothing is removed. {_bill(stuck)}",
            bool(stuck),
        )
    if state.breaker_latched_at is not None:
        text = "The breaker has latched: too many serving instances went within an hour. Failed ones are kept"
        yield "breaker", f"{text} until `fleetwarden reset-breaker`.", bool(state.instances)
    instances = state.instances.values()
    if blind := [
        i for i in instances if i.blind_since is not None and state.now - i.blind_since >= BLIND_TOO_LONG
    ]:
        error = next((i.probe.error for i in blind if i.probe and i.probe.error), "no answer")
        yield (
            "unknown",
            f"State unknown: SSH has long failed ({error}), so nothing can be judged. {_bill(blind)}",
            True,
        )
    for id, approval in state.approvals.items():
        if not approval.granted:
            yield (
                f"approval:{id}",
                f"To {approval.action} {id}, {approval.why}: `fleetwarden approve {id}`.",
                True,
            )
    for id, order in state.orders.items():
        if order.drain and strands_the_source(state, state.instances[id]):
            text = f"Instance {id} is the last worker, and the cluster still takes market work."
            yield (
                "last_worker",
                f"{text} Turn the market off in Curio, or `fleetwarden remove {id} --now`.",
                True,
            )


def _about_money(state: FleetState, unmet: str, policy: Policy) -> Iterator[tuple[str, str, bool]]:
    per_hour, budget = committed_per_hour(state), policy.limits.budget_per_hour
    if unmet and not state.paused and not state.closing:
        yield "limit", f"Demand is not met: {unmet}", True
    if per_hour > budget + 0.005:
        text = f"The fleet costs ${per_hour:.2f}/hr, over its budget of ${budget:.2f}/hr."
        yield "over_budget", f"{text} Only `fleetwarden remove` gives up instances that demand needs.", True
    if state.credit is not None and per_hour and state.credit * 3600 / per_hour <= policy.low_credit:
        lasts = rough_duration(state.credit * 3600 / per_hour)
        yield "credit", f"Credit is low: ${state.credit:.2f} lasts {lasts} at ${per_hour:.2f}/hr.", True
    for instance in state.instances.values():
        ends_at = instance.rental.contract_ends_at
        if ends_at is not None and ends_at - state.now <= policy.contract_notice:
            left = rough_duration(ends_at - state.now)
            yield f"contract:{instance.id}", f"The contract of instance {instance.id} ends in {left}.", False


def _about_services(state: FleetState) -> Iterator[tuple[str, str, bool]]:
    for service, problem in state.problems.items():
        yield service, problem, bool(state.instances)
    if state.model_error:
        yield "model", f"The model is down: {state.model_error}", bool(state.instances)
    if state.demand and state.demand.note:
        yield "demand_note", state.demand.note, False


def _bill(instances: Sequence[Instance]) -> str:
    if not instances:
        return "No instance is affected now."
    named = ", ".join(str(i.id) for i in instances[:MOST_NAMED]) + (
        ", ..." if len(instances) > MOST_NAMED else ""
    )
    return f"Affected: {named}, at ${sum(i.cost_per_hour for i in instances):.2f}/hr."

"""The fleet in short lines, the most important first. Whatever a host may have written is quoted."""

from collections import Counter
from collections.abc import Iterator

from fleetwarden.agent.prompt_parts import Item
from fleetwarden.clients.llm.prompt import quoted
from fleetwarden.config.overrides import overridden
from fleetwarden.config.settings import STEERABLE, Settings
from fleetwarden.domain.directives.description import directive_line
from fleetwarden.domain.directives.names import GPUS
from fleetwarden.domain.directives.times import local_time
from fleetwarden.domain.events.rollouts import spare_labels, under_way
from fleetwarden.domain.gate.admission import refuse_launch
from fleetwarden.domain.gate.budget import download_fee, launches_left
from fleetwarden.domain.gate.ruling import refuse_outright
from fleetwarden.domain.model.actions import DESTRUCTIVE, Action, Call
from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.dialogue import MessageStatus, OperatorMessage
from fleetwarden.domain.model.health import WELL, Verdict
from fleetwarden.domain.model.instances import Instance, Stage
from fleetwarden.domain.model.market import Host, RankedOffer, RentalStatus, at_provider
from fleetwarden.domain.model.messages import Advice, TurnRequest
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import MINUTE, rough_duration
from fleetwarden.domain.planner.demand.announcements import longest_wait
from fleetwarden.domain.views.machines import machine_table
from fleetwarden.domain.views.opinions import with_opinions

OPINIONS = "## What the diagnosing model found, in its own words"
USUAL_PAUSE = 5 * MINUTE  # work shows in steps, so a shorter time without progress says nothing

_ADVISED = {
    **{each: f"{each}_instance" for each in (Action.LAUNCH, Action.START, Action.DIAGNOSE, *DESTRUCTIVE)},
    Action.ALERT: "send_alert",
    Action.REMEMBER: "remember",
}


def clock_line(state: FleetState, policy: Policy) -> str:
    return f"Local time: {local_time(state.now, policy.time_zone)}."


def situation(state: FleetState, policy: Policy) -> Iterator[str]:
    if state.paused:
        yield "The fleet is paused: every action is refused."
    if state.dry_run:
        yield "Dry run: calls are checked and recorded, and change nothing."
    if not state.listing_known:
        yield "The provider's listing is unknown: nothing can be launched or removed."
    if state.fault:
        yield f"Fleet fault, launches held, replacing cures nothing: {quoted(state.fault.cause)}"
    if state.breaker_latched_at is not None:
        yield "The breaker is latched: for an hour, failed instances that have served are only stopped."
    yield _demand(state.demand, longest_wait(state, policy))
    if state.demand and state.demand.target_per_hour is not None:
        yield (
            "The operator has set that target." if policy.fixed_target else "The source reports that target."
        )
    if rollout := under_way(state):
        yield f"A rollout of new launch settings ({rollout.stage}) launches and removes by itself."
    if any(instance.outbid for instance in state.instances.values()):
        yield (
            "An outbid instance has not failed, and is no capacity. It may come back by itself, so it counts "
            "in the budget in full. It cannot be stopped, and gets one start."
        )
    if any(ranked.offer.host.interruptible for ranked in state.offers):
        yield "A bid is cheaper, but can be outbid at any time. The planner's advice allows for that."
    if state.launches:
        yield f"Already launched and not yet listed below: {len(state.launches)}."
    limits = policy.limits
    yield _launches(state, policy)
    if state.outlook.reserve.kept:
        yield f"The planner keeps a reserve for later bursts, for {policy.tuning.on_time:.0%} on time."
    if policy.min_instances:
        yield f"Instances to keep whatever the demand: {policy.min_instances}."
    if limits.max_cost_per_proof is not None:
        yield f"Most allowed cost: ${limits.max_cost_per_proof:g}/{policy.workload.unit}."
    if state.credit is not None:
        yield f"Credit: ${state.credit:.2f}."
    if policy.offers:
        yield f"The settings allow: {policy.offers}."
    for wake_up in state.wake_ups:
        yield f"You will be woken: {quoted(wake_up.note)}"
    for service, problem in state.problems.items():
        yield f"Could not read {service}: {quoted(problem, 120)}"


def _launches(state: FleetState, policy: Policy) -> str:
    """By the gate, so that no other line can contradict it."""
    outright = refuse_outright(state, Call(Action.LAUNCH))
    refusals = [outright or refuse_launch(state, offer, policy) for offer in state.offers]
    if not refusals or all(refusals):
        why = refusals[0].why if refusals and refusals[0] else "no offer is known"
        return f"No launch is allowed now: {quoted(why)}"
    return f"The launch rate allows {launches_left(state, policy)} more now, as far as money and places do."


def _demand(demand: Demand | None, wait: float) -> str:
    if demand is None:
        return "Demand is unknown, which is not zero. Only the minimum is kept up."
    target = "" if demand.target_per_hour is None else f"a target of {demand.target_per_hour:.0f}/hr"
    if target and not (demand.pending or demand.running or demand.throughput_1h):
        return f"Demand: {target}. The source reports no jobs."
    return (
        f"Demand: {target and f'{target}; '}{demand.pending} waiting "
        f"(oldest {rough_duration(demand.oldest_wait)}, deadline {rough_duration(wait)}), "
        f"{demand.running} in work, {demand.arriving_soon} due soon, "
        f"{demand.arriving_later} later; done {demand.throughput_15m:.0f}/hr lately and "
        f"{demand.throughput_1h:.0f} in the last hour."
        + (" The queue is capped and full, so true demand is higher." if demand.saturated else "")
    )


def advice_lines(advice: Advice) -> list[str]:
    calls = [_advised(call) for call in advice.calls if call.action in _ADVISED]
    short = advice.unmet or advice.not_launching
    why = [f"It adds no more capacity, since: {quoted(short.partition('. ')[0])}"] if short else []
    return [one_line(advice.arithmetic, 600), *(calls or ["It advises no action."]), *why]


def _advised(call: Call) -> str:
    key = "offer_id" if call.action is Action.LAUNCH else "instance_id"
    argument = f"text={quoted(call.text)}" if call.text else f"{key}={call.target}"
    return f"- {_ADVISED[call.action]}({argument}) {quoted(call.reason, 120) if call.reason else ''}".strip()


def instance_lines(state: FleetState, advice: Advice | None, policy: Policy) -> list[str]:
    advised = {call.target for call in (advice.calls if advice else ()) if call.action is not Action.LAUNCH}

    def urgency(instance: Instance) -> tuple[bool, bool, bool, bool, float]:
        troubled = instance.watch.stalled_for >= USUAL_PAUSE or instance.blind_since is not None
        value = instance.rate / max(instance.cost_per_hour, 1e-6)
        serving = instance.stage is Stage.SERVING
        return not instance.failed, instance.id not in advised, not troubled, serving, value

    return [instance_line(i, state, policy) for i in sorted(state.instances.values(), key=urgency)]


def instance_line(instance: Instance, state: FleetState, policy: Policy) -> str:
    return f"- {instance.id} {', '.join(_describe(instance, state, policy))}"


def opinion_lines(state: FleetState) -> list[str]:
    """Whole, since the advice is what a decision needs. Instances with the same words share a line."""
    by_words: dict[str, list[Instance]] = {}
    for instance, opinion in with_opinions(state):
        blame = "it blames us" if opinion.ours else "it does not blame us"
        by_words.setdefault(f"{blame}: {quoted(opinion.in_full, 1000)}", []).append(instance)
    return [
        f"- On {', '.join(str(i.id) for i in alike[:10])} ({last.id}), {words}"
        for words, alike in by_words.items()
        if (last := alike[0].diagnosis)
    ]


def stage_counts(state: FleetState) -> str:
    counts = Counter(instance.stage_name for instance in state.instances.values())
    return ", ".join(f"{count} {stage}" for stage, count in sorted(counts.items())) or "none"


def _describe(instance: Instance, state: FleetState, policy: Policy) -> Iterator[str]:
    starting = instance.stage is Stage.STARTING
    yield f"starting ({one_line(instance.watch.phase, 30)})" if starting else instance.stage_name
    yield f"{instance.rate:.0f}/hr" + (" expected" if instance.measured_rate is None else "")
    yield f"${instance.cost_per_hour:.2f}/hr" + (" on a bid" if instance.host.interruptible else "")
    yield _machine(instance.host)
    if starting or instance.stage is Stage.SERVING:
        yield from _activity(instance, state, policy)
    else:
        yield f"for {rough_duration(state.now - instance.stage_since)}"
    if instance.stage is Stage.STOPPED:
        yield f"{instance.host.terms} once started"
    if instance.diagnosis:
        yield _verdict(instance, state.now)
    if instance.restarts:
        yield f"restarted {instance.restarts}x"
    if instance.pinned:
        yield "pinned"
    if instance.rental.label in spare_labels(state):
        yield "a rollout's replacement, not spare capacity"
    if instance.leaving:
        yield f"leaving ({instance.leaving.action})"
    elif order := state.orders.get(instance.id):
        yield f"the operator ordered: {order.verb}"
    elif instance.id in state.approvals or instance.id in state.proposals:
        yield "removal awaits approval"


def _activity(instance: Instance, state: FleetState, policy: Policy) -> Iterator[str]:
    watch, rental, now = instance.watch, instance.rental, state.now
    if rental.status != RentalStatus.RUNNING:
        status = quoted(f"{rental.status} {rental.status_msg}", 60)
        yield f"provider says {status} for {rough_duration(watch.status_for)}"
    elif instance.blind_since is not None:
        yield f"not seen for {rough_duration(now - instance.blind_since)}"
    elif watch.stalled_for >= USUAL_PAUSE:
        limit = policy.workload.stall_limits.get(watch.phase)
        normal = f" (a stall is {rough_duration(limit)})" if limit else ""
        yield f"no progress for {rough_duration(watch.stalled_for)}{normal}"
    elif instance.stage is Stage.SERVING and watch.work_due is False and not instance.failed:
        yield "between jobs"
    elif _is_advancing(instance, state):
        yield "advancing"
    if instance.probe and instance.probe.warning:
        yield f"warning {quoted(instance.probe.warning, 40)}"


def _is_advancing(instance: Instance, state: FleetState) -> bool:
    """The first look at an instance finds its whole past new, which shows nothing about the present."""
    lately = state.now - instance.progressed_at <= max(USUAL_PAUSE, state.interval)
    first_look = not instance.watch.status_for
    warned = instance.probe is not None and instance.probe.warning is not None
    return lately and not (first_look or warned or instance.failed)


def _verdict(instance: Instance, now: float) -> str:
    assert instance.diagnosis
    finding = instance.diagnosis.finding
    scope = f" ({finding.scope} scope)" if finding.scope else ""
    text = f"verdict {finding.verdict}{scope} {rough_duration(now - instance.diagnosis.at)} ago"
    if finding.verdict in WELL:
        return text
    outdated = finding.verdict is Verdict.FAILED and not instance.failed
    return f"{text} {quoted(finding.cause, 90)}" + (" but has advanced since" if outdated else "")


def _machine(host: Host) -> str:
    """Figures, and a GPU's name only if it is a known one. So nothing in it is a host's text."""
    count = f"{host.num_gpus}x " if host.num_gpus > 1 else ""
    gpu = host.gpu_name if host.gpu_name in GPUS else "other GPU"
    country = host.country if len(host.country) == 2 and host.country.isalpha() else ""
    where = (
        f"pool {host.machine_id}"
        if host.pooled
        else f"machine {host.machine_id} of host {host.host_id or '?'}"
    )
    erased = "" if host.keeps_disk else " (a stop erases its disk)"
    return at_provider(f"{where} {count}{gpu} {country}".strip(), host.provider) + erased


def bare_instance_lines(state: FleetState) -> list[str]:
    """Without a host's words."""
    return [
        f"- {each.id} {each.stage_name}{', failed' * each.failed}{', pinned' * each.pinned}, "
        f"{each.rate:.0f}/hr, ${each.cost_per_hour:.2f}/hr, {_machine(each.host)}"
        for each in state.instances.values()
    ]


def blemish_lines(state: FleetState) -> list[str]:
    marked = ((id, each) for id, each in state.records.items() if each.failures or each.banned)
    return [f"- machine {id}: {each.failures} failures{', banned' * each.banned}" for id, each in marked]


def setting_lines(settings: Settings, state: FleetState) -> list[str]:
    lines = []
    for section, values in overridden(settings, state.overrides)[0].model_dump(mode="json").items():
        names = [name for name in values or () if f"{section}.{name}".startswith(STEERABLE)]
        lines += [f"- {section}.KEY: " + ", ".join(f"{name}={values[name]}" for name in names)] * bool(names)
    return lines


def offer_lines(state: FleetState, advice: Advice | None, policy: Policy) -> list[str]:
    advised = {call.target for call in (advice.calls if advice else ()) if call.action is Action.LAUNCH}
    offers = sorted(state.offers, key=lambda ranked: ranked.offer.id not in advised)
    return [offer_line(ranked, policy) for ranked in offers]


def offer_line(ranked: RankedOffer, policy: Policy) -> str:
    host = ranked.offer.host
    return (
        f"- offer {ranked.offer.id}: ${ranked.cost_per_proof:.4f}/{policy.workload.unit}, "
        f"{ranked.rate:.0f}/hr, {host.terms} + ${download_fee(host, policy):.2f} download, "
        f"{host.download_mbps:.0f} Mbit/s, ready in {rough_duration(ranked.startup)}, {_machine(host)}"
    )


def directive_lines(state: FleetState) -> list[str]:
    return [f"- {directive_line(each, state.now)}" for each in state.directives]


def messages_to_answer(request: TurnRequest, policy: Policy) -> list[Item]:
    return [_message(message, policy) for message in _unanswered(request)]


def outcome_lines(request: TurnRequest) -> list[str]:
    return [f"- {each.id}: {outcome}" for each in _unanswered(request) for outcome in each.outcomes]


def standing_messages(state: FleetState, policy: Policy) -> list[Item]:
    standing = (each for each in state.messages if each.status is MessageStatus.STANDING)
    return [_message(message, policy) for message in standing]


def _unanswered(request: TurnRequest) -> list[OperatorMessage]:
    waiting = (each for each in request.state.messages if each.status is MessageStatus.WAITING)
    return [message for message in waiting if message.id in request.messages]


def _message(message: OperatorMessage, policy: Policy) -> Item:
    sent = "" if message.at is None else f", sent {local_time(message.at, policy.time_zone)}"
    return Item(message.text, f"message {message.id}{sent}: ")


def alert_lines(state: FleetState) -> list[str]:
    alerts = sorted(state.alerts.values(), key=lambda alert: (alert.acknowledged, -alert.raised_at))
    return [f"- {quoted(a.text, 160)}" + (" (acknowledged)" if a.acknowledged else "") for a in alerts]


def record_lines(state: FleetState, policy: Policy) -> list[str]:
    """The table of `fleetwarden machines`: on offer, in use, and the rest. The heading is part of row one."""
    offered = {ranked.offer.host.machine_id for ranked in state.offers}
    used = {instance.host.machine_id for instance in state.instances.values()} - offered
    groups = (offered, used, state.records.keys() - offered - used)
    tables = [machine_table(state, policy, machines).splitlines() for machines in groups]
    rows = [row for table in tables for row in table[2:]]
    return ["\n".join([*max(tables, key=len)[:2], rows[0]]), *rows[1:]] if rows else []

"""Directives: whether the fleet can obey a new one, when each ends, and the alerts that they raise."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from statistics import median

from fleetwarden.domain.directives.description import describe, what
from fleetwarden.domain.directives.names import GPUS
from fleetwarden.domain.directives.reader import read_directive
from fleetwarden.domain.directives.schedule import periods
from fleetwarden.domain.directives.signals import read_words
from fleetwarden.domain.events.directives import add_directive
from fleetwarden.domain.gate.budget import ROUNDING, cap_limit, hourly_budget, spend_after_drains
from fleetwarden.domain.gate.directives import in_force, lowest_cap, named_filters
from fleetwarden.domain.model.directives import Directive, DirectiveChanges, DirectiveKind, Period, Wording
from fleetwarden.domain.model.instances import ACTIVE
from fleetwarden.domain.model.market import Host, Offer
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import Alert, FleetState
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import HOUR, rough_duration
from fleetwarden.domain.planner.demand.announcements import awaited_for, longest_wait
from fleetwarden.domain.planner.demand.sizing import reach_of
from fleetwarden.domain.planner.market.estimates import Appraiser
from fleetwarden.domain.planner.steps.cuts import cuts, saving
from fleetwarden.domain.planner.steps.draft import SHOWN_OFFERS
from fleetwarden.domain.views.figures import gauges
from fleetwarden.errors import InputError

DAYS_COMPARED = 12


def reviewed(
    wording: Wording, state: FleetState, policy: Policy, now: float, message: str = ""
) -> tuple[Directive, tuple[str, ...]]:
    """The directive that these words mean, and its review. With a `message`, they are the model's words."""
    new = replace(read_directive(wording, now, policy.time_zone), by_model=bool(message), message=message)
    if new.period.starts <= now:  # the gate goes by the last observation, so it must cover that too
        new = replace(new, period=replace(new.period, starts=min(new.period.starts, state.now)))
    return new, review(replace(state, now=now), new, policy)


def review(state: FleetState, directive: Directive, policy: Policy) -> tuple[str, ...]:
    """What a person should know about a new directive. Raises InputError if it cannot stand."""
    others = [other for other in state.directives if _overlap(directive, other, longest_wait(state, policy))]
    for other in others:
        if _terms(other, state.now) == _terms(directive, state.now):
            raise InputError(f"That stands already, as directive {other.id}.")
    checks = {
        DirectiveKind.OFFERS: _offers,
        DirectiveKind.EXPECT: _expect,
        DirectiveKind.KEEP: _keep,
        DirectiveKind.CAP: _cap,
        DirectiveKind.ALERT: _alert,
    }
    remarks = list(checks[directive.kind](state, directive, others, policy))
    if state.paused:
        remarks.append("The fleet is paused, so nothing is done for it until `fleetwarden resume`.")
    return tuple(remarks)


def _offers(state: FleetState, new: Directive, others: list[Directive], policy: Policy) -> Iterator[str]:
    wanted, sources = new.offers, []
    if strangers := [name for name in wanted.providers or () if name not in policy.providers]:
        raise InputError(
            f'"{strangers[0]}" is not in fleet.providers, which has {" and ".join(policy.providers)}.'
        )
    for source, offers in named_filters(others, policy).items():
        if (offers.gpus, offers.countries, offers.providers) != (None, None, None):
            wanted = wanted.narrowed(offers)
            sources.append(f"{source} says {offers}")
    if () in (wanted.gpus, wanted.countries, wanted.providers):
        raise InputError(f"No GPU could be rented, since {' and '.join(sources)}. Withdraw that first.")
    if new.offers.gpus and wanted.gpus != new.offers.gpus:
        yield f"Filters add up, and {' and '.join(sources)}. Together: {wanted}."
    known = {name.casefold() for name in (*GPUS, *(host.gpu_name for host in _known_hosts(state)))}
    if unknown := [name for name in new.offers.gpus or () if name.casefold() not in known]:
        yield f"No GPU is known here as {' or '.join(unknown)}. It must be spelled as the provider does."
    if outside := [str(i.id) for i in state.instances.values() if not new.offers.admits(i.host)]:
        named = ", ".join(outside[:8]) + (", ..." if len(outside) > 8 else "")
        yield f"Instances outside it stay ({named}). `fleetwarden remove ID` gives one up."


def _keep(state: FleetState, new: Directive, others: list[Directive], policy: Policy) -> Iterator[str]:
    count, limits, cost = int(new.amount), policy.limits, _cost_of(state, int(new.amount))
    if count > limits.max_instances:
        raise InputError(
            f"The limit is {limits.max_instances} instances, and no directive lifts a limit. "
            f"It would take `fleetwarden set limits.max_instances {count}`."
        )
    if cost is None:
        yield "No prices are known yet. The budget holds, whether or not it pays for that many."
        return
    if cost > hourly_budget(policy) + ROUNDING:
        raise InputError(
            f"{count} instances cost about ${cost:.2f}/hr, and no directive lifts a limit. "
            f"It would take {' and '.join(_settings_for(count, cost, policy))}."
        )
    for cap in _of_kind(others, DirectiveKind.CAP):
        if cost > cap.amount + ROUNDING:
            raise _contradiction(f"{count} instances cost about ${cost:.2f}/hr", cap)


def _cap(state: FleetState, new: Directive, others: list[Directive], policy: Policy) -> Iterator[str]:
    for keep in _of_kind(others, DirectiveKind.KEEP):
        if (cost := _cost_of(state, int(keep.amount))) and cost > new.amount + ROUNDING:
            raise _contradiction(f"{keep.amount:.0f} instances cost about ${cost:.2f}/hr", keep)
    if new.amount >= hourly_budget(policy):
        yield f"The budget of ${hourly_budget(policy):.2f}/hr still holds: no directive lifts a limit."
    for cap in _of_kind(others, DirectiveKind.CAP):
        if cap.amount < new.amount:
            yield f"Directive {cap.id} ({what(cap)}) is lower, and holds while both are in force."
    if (cost := _cost_of(state, policy.min_instances)) and cost > new.amount:
        yield f"It goes before demand.min_instances = {policy.min_instances}, which takes ${cost:.2f}/hr."
    for expect in _of_kind(others, DirectiveKind.EXPECT):
        yield f"It goes before directive {expect.id} ({what(expect)}), whose jobs may be late."
    chosen, spend = cuts(state, cap_limit(new), policy), spend_after_drains(state)
    if chosen:
        waits = " once a person approves" if new.awaits_approval else ""
        yield f"Spend is ${spend:.2f}/hr now, so {len(chosen)} of {len(state.instances)} instances go{waits}."
        if state.demand and not state.demand.can_cordon and not all(i.drain for i, _ in chosen):
            patience = rough_duration(policy.safety.drain_patience)
            yield f"The source cannot cordon, so one that stays busy goes after {patience}, with its jobs."
    if (left := spend - saving(chosen)) > new.amount + ROUNDING:
        yield f"It cannot be reached: ${left:.2f}/hr remains. {_what_holds_spend(state)}"


def _alert(state: FleetState, new: Directive, others: list[Directive], policy: Policy) -> Iterator[str]:
    value = gauges(state).get(new.gauge)
    yield (
        "That figure is unknown now, and raises no alert while it is."
        if value is None
        else f"It is {value:g} now."
    )


def _what_holds_spend(state: FleetState) -> str:
    if pinned := [str(i.id) for i in state.instances.values() if i.pinned]:
        return f"Pinned instances stay ({', '.join(pinned[:8])}): it would take `fleetwarden unpin ID`."
    if state.demand and state.demand.needs_worker:
        return "The source of work needs its last worker: it would take `fleetwarden remove ID --now`."
    return "Launches that the provider has yet to list go once it does."


def _expect(state: FleetState, new: Directive, others: list[Directive], policy: Policy) -> Iterator[str]:
    wait, reach = longest_wait(state, policy), reach_of(state.offers, policy)
    beside = (state.demand.target_per_hour or 0.0) if state.demand else 0.0
    rates = [each.rate for each in state.offers] or [i.rate for i in state.instances.values() if i.rate]
    rate, per_hour = median(rates or [reach.rate]), new.amount * HOUR / wait
    count = math.ceil((per_hour + beside) / rate)
    cost = _cost_of(state, count, usual=True)
    price = "" if cost is None else f" at ${cost:.2f}/hr"
    yield (
        f"To start them within {rough_duration(wait)} takes {per_hour:.0f}/hr"
        f"{f' beside the target of {beside:.0f}/hr' if beside else ''}: about {count} instances{price}."
    )
    if settings := _settings_for(count, cost or 0.0, policy):
        share = min(policy.limits.max_instances / count, hourly_budget(policy) / cost if cost else 1.0)
        in_time = max(0.0, share * (per_hour + beside) - beside) / per_hour
        yield (
            f"The limits allow about {min(in_time, 0.99):.0%} of that, so some jobs may be late. "
            f"All of it would take {' and '.join(settings)}."
        )
    for cap in _of_kind(others, DirectiveKind.CAP):
        if cost and cost > cap.amount:
            yield f"Directive {cap.id} ({what(cap)}) goes first, so jobs will be late unless it is cancelled."
    up = sum(i.stage in ACTIVE for i in state.instances.values())
    missing = min(count, policy.limits.max_instances) - up
    takes = reach.lead + max(0, missing - policy.limits.max_launches) / max(reach.per_hour, 1e-9) * HOUR
    if missing > 0 and reach.per_hour and takes > (new.period.due or 0.0) - max(new.period.starts, state.now):
        yield f"It takes about {rough_duration(takes)} to bring them all up, so some serve only afterwards."


def _settings_for(count: int, per_hour: float, policy: Policy) -> list[str]:
    limits = policy.limits
    needs = {
        "max_instances": (count, limits.max_instances),
        "budget_per_hour": (per_hour, limits.budget_per_hour),
        "budget_per_day": (24 * per_hour, math.inf if limits.budget_per_day is None else limits.daily_budget),
    }
    return [
        f"`fleetwarden set limits.{key} {math.ceil(needed)}`"
        for key, (needed, allowed) in needs.items()
        if needed > allowed
    ]


def _known_hosts(state: FleetState) -> list[Host]:
    return [*(i.host for i in state.instances.values()), *(each.offer.host for each in state.offers)]


def _cost_of(state: FleetState, count: int, *, usual: bool = False) -> float | None:
    """Dollars an hour for `count` instances, at the lowest known prices or the median. None if unknown."""
    prices = sorted(host.price_per_hour for host in _known_hosts(state))
    if not prices:
        return None
    cheapest = [] if usual else prices[:count]
    return sum(cheapest) + (count - len(cheapest)) * median(prices)


def _contradiction(why: str, other: Directive) -> InputError:
    return InputError(
        f"It contradicts directive {other.id} ({what(other)}): {why}. "
        f"It would take `fleetwarden directive cancel {other.id}`."
    )


def _of_kind(directives: list[Directive], kind: DirectiveKind) -> list[Directive]:
    return [directive for directive in directives if directive.kind is kind]


def _terms(directive: Directive, now: float) -> tuple[object, ...]:
    period = replace(directive.period, starts=max(directive.period.starts, now))
    # A person may repeat a model's cap that waits for approval, since theirs takes effect at once.
    return what(directive), period, bool(directive.daily), directive.days, directive.awaits_approval


def _overlap(one: Directive, other: Directive, wait: float) -> bool:
    def span(period: Period) -> tuple[float, float]:
        if period.due is not None:
            return period.due, period.due + wait
        return period.starts, math.inf if period.ends is None else period.ends

    since = max(span(one.period)[0], span(other.period)[0])
    ours, theirs = ([span(p) for p in islice(periods(d, since), DAYS_COMPARED)] for d in (one, other))
    return any(max(a[0], b[0], since) < min(a[1], b[1]) for a in ours for b in theirs)


def directive_changes(state: FleetState, offers: Sequence[Offer], policy: Policy) -> DirectiveChanges | None:
    """Reads the directives that signals have brought, and ends or repeats those whose period is over."""
    if not state.directives and not state.directive_requests:
        return None
    moved = {
        directive.id: period
        for directive in state.directives
        if (period := _period_now(state, directive, policy)) != directive.period
    }
    accepted, answers = [], []
    if state.directive_requests:  # a review takes its prices from the best offers
        best = Appraiser.of(state.records, policy).ranked(state, offers)[:SHOWN_OFFERS]
        state = replace(state, offers=tuple(best))
    for words in state.directive_requests:
        try:
            directive, remarks = reviewed(read_words(words), state, policy, state.now)
            state = add_directive(state, directive)
        except InputError as error:
            answers.append(f'The directive "{one_line(words, 80)}" was refused. {error}')
        else:
            accepted.append(directive)
            news = f"A signal set a directive: {describe(directive, state.now)}."
            answers.append(" ".join([news, *remarks]))
    changes = DirectiveChanges(len(answers), tuple(accepted), tuple(answers), moved)
    return changes if moved or answers else None


def _period_now(state: FleetState, directive: Directive, policy: Policy) -> Period | None:
    """Its current or next period. None once it has ended, or if its time zone can no longer be read."""

    def is_over(period: Period) -> bool:
        if period.ends is None and period.due is not None:
            return state.now >= period.due + awaited_for(state, policy)
        return period.ends is not None and state.now >= period.ends

    if not is_over(directive.period):
        return directive.period
    with suppress(InputError):
        return next((period for period in periods(directive, state.now) if not is_over(period)), None)
    return None


def directive_alerts(state: FleetState, policy: Policy) -> Iterator[Alert]:
    if not state.directives:
        return
    spend = spend_after_drains(state)
    for cap in state.directives:
        if cap.awaits_approval and spend > cap.amount + ROUNDING:
            text = (
                f"From message {cap.message} the model made directive {cap.id}: {describe(cap, state.now)}. "
                f"Spend is ${spend:.2f}/hr, so instances would go. "
                f"`fleetwarden directive cancel {cap.id}` refuses it."
            )
            yield Alert(f"approval:{cap.id}", text, costs_money=cap.period.covers(state.now))
    rules = in_force(state, DirectiveKind.ALERT)
    values = gauges(state) if rules else {}
    for rule in rules:
        value = values.get(rule.gauge)
        if value is not None and (value < rule.amount if rule.below else value > rule.amount):
            yield Alert(
                f"threshold:{rule.id}", f"Directive {rule.id} says to {what(rule)}, and it is {value:g}."
            )
    if lowest := lowest_cap(state, approved=True):
        left = spend - saving(cuts(state, cap_limit(lowest), policy))
        if left > lowest.amount + ROUNDING and not state.launches:
            text = f"Directive {lowest.id} ({what(lowest)}) cannot be kept: ${left:.2f}/hr remains."
            yield Alert("cap", f"{text} {_what_holds_spend(state)}")

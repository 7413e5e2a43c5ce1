"""The fleet's history in short lines. Each names its round, so that an answer can cite it."""

import math
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import groupby

from fleetwarden.clients.llm.prompt import quoted
from fleetwarden.domain.directives.times import local_time, zone_named
from fleetwarden.domain.events.turns import LONGEST_FINDING
from fleetwarden.domain.model.actions import REMOVALS, Action, Result
from fleetwarden.domain.model.health import Verdict
from fleetwarden.domain.model.messages import RoundRecord, Step
from fleetwarden.domain.model.units import HOUR, parse_duration
from fleetwarden.domain.views.lines import author, step_line
from fleetwarden.errors import InputError
from fleetwarden.history.costs.breakdown import costs_of
from fleetwarden.history.costs.ledger import Ledger, Posting
from fleetwarden.history.costs.statements import statement_of_record

MOST_PERIODS = 12
MOST_STEPS = 8  # shown of one round

_TOOK_EFFECT = (Result.DONE, Result.QUEUED, Result.UNKNOWN)
_UNREMARKABLE = (Verdict.HEALTHY, Verdict.PROGRESSING)


def past_time(text: str, now: float, zone: str) -> float:
    """A day's name is its start."""
    words, local = text.lower().removesuffix("ago").strip(), zone_named(zone)
    midnight = datetime.fromtimestamp(now, local).replace(hour=0, minute=0, second=0, microsecond=0)
    days = {"today": midnight, "yesterday": midnight - timedelta(days=1)}
    if words in ("", "now"):
        return now
    try:
        moment = days.get(words) or datetime.fromisoformat(text)
    except ValueError:
        try:
            return max(0.0, now - parse_duration(words))
        except ValueError:
            raise InputError(
                f'{quoted(text)} is not a time. Write "6h" for that long ago, "yesterday", "today", '
                'or "2026-05-28 14:00".'
            ) from None
    return moment.replace(tzinfo=moment.tzinfo or local).timestamp()


async def spend_lines(rounds: AsyncIterator[RoundRecord], since: float, until: float, zone: str) -> list[str]:
    records, following = await _between(rounds, since, until)
    if not records:
        return ["History has no round in that time, so its spend is unknown."]
    statements = [statement_of_record(record) for record in records]
    if following:  # the last round's rent runs on until the end of the time asked for
        statements.append(replace(statement_of_record(following), at=until, steps=()))
    ledger = Ledger(statements)
    costs, entries = costs_of(ledger, records[-1].unit), ledger.entries[: len(records)]
    first, known = records[0].at, sum(each.watched for each in entries)
    head = (
        f"{local_time(since, zone)} to {local_time(until, zone)}: {_totals(entries)}. Rounds watched "
        f"{known / HOUR:.1f} of these {(until - since) / HOUR:.1f} h; the rest is estimated or missing."
    )
    length = HOUR * math.ceil((records[-1].at - first + 1) / MOST_PERIODS / HOUR)
    periods = [list(part) for _, part in groupby(entries, lambda each: (each.statement.at - first) // length)]
    purposes = ", ".join(f"${dollars:.2f} {name}" for name, dollars in costs.by_purpose.items() if dollars)
    return [
        head,
        f"In all ${costs.total:.2f} ({purposes}), {_jobs(costs.jobs, costs.cost_per_job)}.",
        *(f"- from {local_time(part[0].statement.at, zone)}: {_totals(part)}" for part in periods),
        *(
            f"- instance {i.id}: ${i.total:.2f}, by its own count {_jobs(i.jobs, i.cost_per_job)}"
            for i in costs.instances
            if i.id
        ),
    ]


def _jobs(count: float | None, each: float | None) -> str:
    return (
        "jobs not counted"
        if count is None
        else f"{count:.0f} jobs done" + (f" at ${each:.4f}" if each else "")
    )


async def _between(
    rounds: AsyncIterator[RoundRecord], since: float, until: float
) -> tuple[list[RoundRecord], RoundRecord | None]:
    """The rounds of that time, oldest first, and the first one after it."""
    records, following = [], None
    async for record in rounds:
        if record.at < since:
            break
        if record.at <= until:
            records.append(record)
        else:
            following = record
    return records[::-1], following


def _totals(entries: Sequence[Posting]) -> str:
    records = [each.statement.record for each in entries if each.statement.record]
    rent, fees = sum(each.rent for each in entries), sum(each.fees for each in entries)
    done = [step for record in records for step in record.steps if step.result in _TOOK_EFFECT]
    figures = [record.figures for record in records if record.finished]
    needs = [each.needed for each in figures if each.needed is not None]
    launches = [step for step in done if step.action is Action.LAUNCH]
    removals = sum(step.action in REMOVALS for step in done)
    parts = [
        f"${rent:.2f} rent" if rent or any(each.watched for each in entries) else "",
        f"up to {max(each.instances for each in figures)} instances" if figures else "",
        f"need up to {max(needs):.0f}/hr" if needs else "need unknown",
        f"{len(launches)} launched for ${fees:.2f} in fees" if launches or fees else "",
        f"{removals} removed" if removals else "",
    ]
    return f"{', '.join(filter(None, parts))} (rounds {records[0].round}-{records[-1].round})"


async def round_lines(rounds: AsyncIterator[RoundRecord], since: float, until: float, zone: str) -> list[str]:
    """Oldest first, and only the rounds in which something happened."""
    records, _ = await _between(rounds, since, until)
    lines = [line for record in records if (line := _round_line(record, zone))]
    return lines or [f"Nothing was done in the {len(records)} rounds that history has of that time."]


def _round_line(record: RoundRecord, zone: str) -> str:
    steps = [step for step in record.steps if step.result not in _UNREMARKABLE]
    if record.finished and not steps and not record.alerts:
        return ""
    hidden = [f"{len(steps) - MOST_STEPS} more steps"] if len(steps) > MOST_STEPS else []
    parts = [
        quoted(record.arithmetic if record.finished else record.summary),
        *(_step(step, 160) for step in steps[:MOST_STEPS]),
        *hidden,
        *(f"alert {quoted(alert.text, 160)}" for alert in record.alerts[:2]),
    ]
    return f"- {_named(record, zone)}: {'; '.join(parts)}"


async def life_lines(rounds: AsyncIterator[RoundRecord], instance_id: int, zone: str) -> list[str]:
    """Newest first, back to its launch. Of steps that repeat, only the newest."""
    lines, last = [], None
    async for record in rounds:
        for step in reversed([step for step in record.steps if step.instance_id == instance_id]):
            if last != (last := (step.action, step.result)):
                lines.append(
                    f"- {_named(record, zone)}: {_step(step, LONGEST_FINDING)}{_cited(step.citations)}"
                )
            if step.action is Action.LAUNCH:
                return lines
    return lines or [f"History has no step that concerns instance {instance_id}."]


def _named(record: RoundRecord, zone: str) -> str:
    return f"round {record.round} at {local_time(record.at, zone)}"


def _step(step: Step, limit: int) -> str:
    by = f" by {author(step.by)}" if step.by else ""
    reason = f" because {quoted(step.reason, 120)}" if step.reason and step.reason not in step.why else ""
    evidence = f" ({step.diagnosis_id})" if step.diagnosis_id else ""
    return f"{quoted(step_line(step), limit)}{by}{reason}{evidence}"


def _cited(citations: Iterable[str]) -> str:
    return "".join(f", citing {quoted(citation, 160)}" for citation in citations)

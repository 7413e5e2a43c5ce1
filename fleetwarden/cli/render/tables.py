"""The fleet on a terminal. Every outside string goes through `cell`, so that it stays text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fleetwarden.domain.directives.description import directive_line
from fleetwarden.domain.model.dialogue import MessageStatus
from fleetwarden.domain.model.health import Finding
from fleetwarden.domain.model.market import at_provider
from fleetwarden.domain.model.state import Alert
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import DAY, HOUR, rough_duration, timestamp
from fleetwarden.domain.views.lines import message_lines
from fleetwarden.domain.views.rollout import rollout_lines
from fleetwarden.domain.views.status import InstanceStatus, Status, WasteStatus

STAGE_STYLES = {"serving": "green", "starting": "cyan", "queued": "yellow", "destroying": "red"}
VERDICT_STYLES = {"healthy": "green", "progressing": "cyan", "degraded": "yellow", "failed": "red"}


def cell(text: object, style: str = "") -> Text:
    return Text(one_line(str(text), 1100), style)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    grid = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for column in grid.columns:
        column.overflow = "fold"
    for row in rows:
        grid.add_row(*(value if isinstance(value, Text) else cell(value) for value in row))
    return grid


def status_view(status: Status, rollout_image: str = "") -> RenderableType:
    title = cell(f"{status.name}: round {status.round}", "bold")
    if status.observed_at:
        title.append(f" at {timestamp(status.observed_at)}")
    if status.holds:
        title.append(f"  {', '.join(status.holds).upper()}", "yellow")
    parts: list[RenderableType] = [title, cell(status.summary)]
    if status.needed_per_hour is not None:
        parts.append(cell(f"Demand needs {status.needed_per_hour:.0f} an hour."))
    if status.not_launching:
        parts.append(cell(f"Nothing more is being launched: {status.not_launching.rstrip('.')}.", "yellow"))
    if status.gateway:
        parts.append(cell(status.gateway.line))
    if status.reserve:
        parts.append(cell(status.reserve.line))
    if status.waste and (status.waste.per_hour or round(status.waste.dollars, 2)):
        parts.append(cell(_waste_line(status.waste, status.observed_at, status.paused), "yellow"))
    if status.instances:
        columns = ("id", "stage", "phase", "GPU", "rate/hr", "$/hr", "age", "note")
        parts += ["", table(columns, map(_instance_row, status.instances))]
    parts += [
        cell(f"Port {each.port} of {instance.id} is at {each.address}")
        for instance in status.instances
        for each in instance.ports
    ]
    parts += map(cell, settings_lines(status))
    rollout = status.rollout
    if rollout and (rollout.ended_at is None or status.observed_at - rollout.ended_at < HOUR):
        parts += map(cell, rollout_lines(rollout, rollout_image))
    parts += [cell(f"Directive {directive_line(each, status.observed_at)}") for each in status.directives]
    parts += [
        cell(f"Set while running, over the file: {key} = {value}") for key, value in status.overrides.items()
    ]
    parts += map(cell, _message_lines(status))
    parts += [
        cell(f"Alert {alert.key}: {alert.text}", "yellow")
        for alert in status.alerts
        if not alert.acknowledged
    ]
    return Group(*parts)


def settings_lines(status: Status) -> list[str]:
    """Empty if nothing is out of date."""
    old = [each for each in status.instances if each.outdated]
    groups = {
        "another image": [each.id for each in old if each.image != status.image],
        "the same image": [each.id for each in old if each.image == status.image],
    }
    named = "; ".join(f"{', '.join(map(str, ids))} ({what})" for what, ids in groups.items() if ids)
    rolling = status.rollout is not None and status.rollout.ended_at is None
    advice = "" if rolling else " `fleetwarden rollout start` replaces them."
    return [f"Launch settings {status.settings} are in force. Out of date: {named}.{advice}"] if old else []


def _message_lines(status: Status) -> list[str]:
    """The open ones, and for a day the newest, whose answer may be a refusal."""
    lines = [message_lines(message)[0] for message in status.messages[:-1] if message.is_open]
    for newest in status.messages[-1:]:
        answered_lately = newest.answer and status.observed_at - (newest.at or 0.0) < DAY
        if newest.is_open or (answered_lately and newest.status is MessageStatus.CLOSED):
            lines += message_lines(newest)
    return lines


def alerts_view(alerts: Sequence[Alert]) -> RenderableType:
    rows = [(a.key, timestamp(a.raised_at), "yes" if a.acknowledged else "no", a.text) for a in alerts]
    return table(("key", "since", "acknowledged", "alert"), rows) if rows else cell("No alerts.")


def finding_view(finding: Finding) -> RenderableType:
    scope = f" (scope: {finding.scope})" if finding.scope else ""
    return Group(
        cell(f"{finding.verdict}{scope}: {finding.cause}", f"bold {VERDICT_STYLES.get(finding.verdict, '')}"),
        *(cell(f"> {citation}") for citation in finding.citations),
        *([cell(f"Dissent: {finding.dissent}")] if finding.dissent else []),
        *([cell(f"The model: {finding.opinion.in_full}")] if finding.opinion else []),
        *([cell(f"Its answer: {finding.answer}")] if finding.answer else []),
        cell(f"This evidence is {'' if finding.may_destroy else 'not '}enough to remove it as failed."),
    )


def _waste_line(waste: WasteStatus, now: float, paused: bool) -> str:
    line = f"Instances without work have wasted ${waste.dollars:.2f}, and now waste ${waste.per_hour:.2f}/hr."
    if paused:
        return f"{line} Nothing is stopped while the fleet is paused."
    if waste.limit is None or waste.limit_reached_at is None:
        return line
    left = waste.limit_reached_at - now
    when = f" in {rough_duration(left)}" if left > 0 else ", but for one that may stay for a trial"
    return f"{line} At the waste limit of ${waste.limit:g} they are stopped{when}."


def _instance_row(instance: InstanceStatus) -> Sequence[object]:
    return (
        instance.id,
        cell(instance.stage_name, STAGE_STYLES.get(instance.stage, "")),
        instance.phase if instance.stage in ("starting", "serving") else "-",
        at_provider(instance.gpu, instance.provider),
        f"{'' if instance.rate_is_measured else '~'}{instance.rate:.0f}",
        f"{instance.cost_per_hour:.2f}{'' if instance.bid is None else ' bid'}",
        rough_duration(instance.age_seconds),
        "pinned. " * instance.pinned
        + "out of date. " * bool(instance.outdated)
        + "no watcher. " * (instance.watcher not in ("on", None))
        + instance.note,
    )

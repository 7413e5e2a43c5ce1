"""History on a terminal. Every outside string goes through `cell` or `_line`, so that it stays text."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any
from urllib.parse import quote

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fleetwarden.cli.render.tables import VERDICT_STYLES, cell, table
from fleetwarden.console import out, say
from fleetwarden.domain.gate.grounds.registry import RULES
from fleetwarden.domain.model.actions import DESTRUCTIVE, Action
from fleetwarden.domain.model.health import Finding
from fleetwarden.domain.model.messages import REFUSED, Decider, Step
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import timestamp
from fleetwarden.domain.views.lines import author, step_line
from fleetwarden.history.audit.removals import Audit, Removal
from fleetwarden.history.store.archive import OLDER_RUNS_LOST
from fleetwarden.history.views.decisions import Decision
from fleetwarden.history.views.life import Life, Moment
from fleetwarden.operations.link import FleetLink

MOST_PASSED_SHOWN = 20
DECIDERS = {
    Decider.PLANNER: "the planner decided",
    Decider.MODEL: "the model decided",
    Decider.NOBODY: "neither planner nor model was asked",
    Decider.HOLD: "the model failed, so the fleet held",
    None: "not finished",
}


class Links:
    """Into Temporal's UI. Where its address is not known, the command that shows the same."""

    def __init__(self, link: FleetLink) -> None:
        self._connection, self._fleet = link.connection, link.fleet.workflow_id

    def run(self, run_id: str) -> str:
        return self._to(self._fleet, run_id)

    def diagnosis(self, moment: Moment) -> str | None:
        child = moment.step.diagnosis_id if moment.step else None
        return self._to(child, moment.diagnosis_run_id) if child and moment.diagnosis_run_id else None

    def _to(self, workflow_id: str, run_id: str) -> str:
        names = (self._connection.client.namespace, workflow_id, run_id)
        command = "temporal workflow show -n {} -w {} -r {}".format(*(quote(name, safe="") for name in names))
        return self._connection.ui_page(workflow_id, run_id) or command


def show_decisions(decisions: Sequence[Decision], runs_lost: bool) -> None:
    """The newest comes last, next to the prompt."""
    _show_loss(runs_lost)
    if not decisions:
        say("Nothing has been decided yet. `--all` shows the quiet rounds too.")
    for decision in reversed(decisions):
        _line(f"Round {decision.round}, {timestamp(decision.at)}: {DECIDERS[decision.decider]}", "bold")
        rows = [
            ("planner", cell(decision.arithmetic, "dim")),
            ("model", cell(decision.said and f'"{decision.said}"', "italic")),
        ]
        for step in decision.steps:
            by = author(step.by).removeprefix("the ") or "?"
            rows += [(by, cell(step_line(step), _style(step))), ("", cell(_reason(step), "dim"))]
        grid = _grid(len("fleetwarden"))
        for label, text in [*rows, ("fleet", cell(decision.summary))]:
            if text.plain:
                grid.add_row(cell(label, "dim"), text)
        out.print(Padding(grid, (0, 0, 1, 2), expand=False))


def show_life(life: Life, links: Links, runs_lost: bool) -> None:
    _show_outcome(life, links)
    say("")
    _show_loss(runs_lost)
    day, run_id = "", ""
    for moment in life.moments:
        date, time = timestamp(moment.at).split()
        if date != day:
            _line(day := date, "bold")
        grid = _grid(len(time))
        grid.add_row(cell(time, "dim"), Text("\n").join(_moment_lines(moment)))
        out.print(grid)
        if address := links.diagnosis(moment):
            _line(address, "dim", indent=len(time) + 1)
        if moment.step and moment.step.action in (Action.LAUNCH, *DESTRUCTIVE) and moment.run_id != run_id:
            _line(links.run(run_id := moment.run_id), "dim", indent=len(time) + 1)


def life_document(life: Life, links: Links) -> dict[str, Any]:
    def linked(moment: Moment) -> dict[str, Any]:
        return asdict(moment) | {
            "run_link": links.run(moment.run_id),
            "diagnosis_link": links.diagnosis(moment),
        }

    return asdict(life) | {
        "ending": life.ending and linked(life.ending),
        "evidence": life.evidence and linked(life.evidence),
        "moments": [linked(moment) for moment in life.moments],
    }


def show_audit(audit: Audit, links: Links) -> None:
    every = sorted([*audit.removals, *audit.restarts], key=lambda each: each.at)
    passed = [each for each in every if not each.flaw]
    if len(passed) > MOST_PASSED_SHOWN:
        say(
            f"The newest {MOST_PASSED_SHOWN} of {len(passed)} without a flaw. `--json` lists them all.", "dim"
        )
    if shown := [*passed[-MOST_PASSED_SHOWN:], *audit.ungrounded]:
        out.print(table(("when", "instance", "action", "reason", "result", "audit"), map(_audit_row, shown)))
        for ground in dict.fromkeys(each.ground for each in shown if each.ground):
            say(f"{ground}: {RULES[ground].wording}.", "dim")
        say("")
    for stop in audit.self_stops:
        _line(f"Instance {stop.instance_id} stopped while the controller was away: {stop.why}.")
    for each in audit.ungrounded:
        _line(f"{each.action.capitalize()} {each.instance_id} was not justified: {each.flaw}.", "red")
        _line(links.run(each.run_id), "dim", indent=2)
    _show_loss(audit.runs_lost)
    if audit.unverifiable:
        lost = "Temporal no longer holds their diagnoses (retention). The fleet's own record shows no flaw."
        say(f"{len(audit.unverifiable)} cannot be verified: {lost}", "yellow")
    counts = f"Removals: {len(audit.removals)}. Restarts: {len(audit.restarts)}. Runs read: {audit.runs}."
    say(f"{counts} Not justified: {len(audit.ungrounded)}.", "bold red" if audit.ungrounded else "bold")


def _audit_row(each: Removal) -> Sequence[object]:
    standing = cell("evidence lost", "yellow") if each.evidence_lost else cell("justified", "green")
    standing = cell("NOT JUSTIFIED", "red") if each.flaw else standing
    return (timestamp(each.at), each.instance_id, each.action, each.ground or "none", each.result, standing)


def _show_outcome(life: Life, links: Links) -> None:
    host, ending, evidence = life.host, life.ending, life.evidence
    terms = f" ({host.gpu_name}, machine {host.machine_id}, {host.terms})" if host else ""
    name = f"Instance {life.instance_id}{terms}"
    if ending is None:
        _line(f"{name} is rented.", "bold")
        if life.last_seen_at is not None:
            _line(f"Last seen {timestamp(life.last_seen_at)}: {life.last_seen}.")
    elif ending.kind == "self_stop" and ending.step:
        _line(f"{name} was found stopped at {timestamp(ending.at)}: {ending.step.why}.", "bold")
        evidence = None
    elif ending.step is None:
        _line(f"{name} was gone at {timestamp(ending.at)}. The fleet did not destroy it.", "bold")
    else:
        by = f", as {author(life.asked_by)} asked" if life.asked_by else ""
        _line(f"{name} was {life.state} at {timestamp(ending.at)}{by}.", "bold")
        _line(f"Reason: {ending.step.ground}, {ending.step.why}")
    if evidence and (finding := evidence.finding):
        style = VERDICT_STYLES.get(finding.verdict, "")
        title = "Diagnosis" if ending and ending.step else "Last diagnosis"
        _line(f"{title} at {timestamp(evidence.at)}: {finding.verdict}, {finding.cause}", style)
        for text in _finding_lines(finding):
            _line(text.plain, indent=2)
        _line(f"Evidence: {links.diagnosis(evidence)}", "dim")
    calls = [moment for moment in life.moments if moment.step and moment.kind != Action.DIAGNOSE]
    if ending is None and calls:
        _line(f"Last call, at {timestamp(calls[-1].at)}: {calls[-1].text}")
    _line(f"Run: {links.run(ending.run_id if ending else life.last_run_id)}", "dim")


def _moment_lines(moment: Moment) -> list[Text]:
    step = moment.step
    lines = [cell(moment.text, _style(step) if step else "")]
    if moment.since is not None:
        lines[0].append(f" (the last of {moment.times} alike since {timestamp(moment.since)})", "dim")
    if step and (asked := ", ".join(filter(None, (step.by and f"by {author(step.by)}", _reason(step))))):
        lines.append(cell(asked, "dim"))
    if step and moment.kind == "self_stop":
        lines += [cell(f"> {citation}") for citation in step.citations]
    return lines + (_finding_lines(moment.finding) if moment.finding else [])


def _finding_lines(finding: Finding) -> list[Text]:
    dissent = [cell(f"Dissent: {finding.dissent}", "yellow")] if finding.dissent else []
    opinion = [cell(f"The model: {finding.opinion.in_full}")] if finding.opinion else []
    return [*(cell(f"> {citation}") for citation in finding.citations), *dissent, *opinion]


def _reason(step: Step) -> str:
    return f"reason: {step.reason}" if step.reason and step.reason not in step.why else ""


def _style(step: Step) -> str:
    if step.result == REFUSED:
        return "yellow"
    return "bold" if step.action in DESTRUCTIVE else VERDICT_STYLES.get(step.result, "")


def _grid(label_width: int) -> Table:
    grid = Table.grid(padding=(0, 1, 0, 0))
    grid.add_column(width=label_width)
    grid.add_column(overflow="fold")
    return grid


def _line(text: str, style: str = "", indent: int = 0) -> None:
    """Never wrapped, so that an address stays whole."""
    say(" " * indent + one_line(text, 1100), style)


def _show_loss(runs_lost: bool) -> None:
    if runs_lost:
        say(OLDER_RUNS_LOST, "yellow")

"""Plays a scenario with a live view, and takes the result from the simulator's books and the audit."""

import logging
import sys
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from fleetwarden.cli.options import JsonOption, async_command, one_of
from fleetwarden.cli.render.tables import cell, status_view
from fleetwarden.cli.simulated_fleet import SimulatedFleet, simulated_fleet
from fleetwarden.clients.processes import stop_signal
from fleetwarden.clients.temporal.connection import connect
from fleetwarden.console import err, print_json, say, tell
from fleetwarden.domain.model.actions import Action, Ground
from fleetwarden.domain.model.messages import RoundRecord, Step
from fleetwarden.domain.model.units import HOUR
from fleetwarden.domain.views.lines import step_line
from fleetwarden.evaluation.demos import DEMOS, MISTYPED_IMAGE
from fleetwarden.evaluation.scenario import Scenario, Scene
from fleetwarden.history.audit.removals import audit_fleet
from fleetwarden.runtime.dashboard import beside_worker
from fleetwarden.sim.servers import serve
from fleetwarden.sim.world.clock import FastClock
from fleetwarden.sim.world.engine import World
from fleetwarden.telemetry.logs import configure_logs
from workflows.fleet import FleetWorkflow

FLEET = "demo"
LINES_SHOWN = 8
BARS = " ▁▂▃▄▅▆▇█"
CHART_WIDTH = 60


@dataclass(frozen=True, slots=True)
class DemoResult:
    scenario: str
    decider: str
    rounds: int
    launched: int
    removed: int  # instances that were stopped or destroyed
    removed_dead: int
    released_idle: int  # sound, but surplus or uneconomic, and holding no work
    removed_while_healthy: int  # sound, and either holding work or condemned as failed
    removed_without_evidence: int
    refused: int
    restarted: int
    proofs: int
    cost: float
    simulated: bool = True
    replaced: int = 0  # by a rollout, and holding no work


@async_command
async def demo(
    name: Annotated[
        str,
        typer.Option("--scenario", metavar="NAME", help="day, impatient, overprovision, outage or rollout."),
    ] = "day",
    seed: Annotated[int, typer.Option(metavar="N", help="Play on another market.")] = 1,
    as_json: JsonOption = False,
) -> None:
    """Play a fleet on a simulated market, with the real controller and Temporal. It needs no account."""
    scenario = DEMOS[one_of(DEMOS, name, "scenario")]
    world = World(seed, faults=False)
    scene = Scene(world, FLEET)
    scenario.prepare(scene)
    configure_logs(logging.ERROR)
    tell(f"{scenario.story}\nThe market and hosts are simulated. Decisions are made by {_decider(scenario)}.")
    with TemporaryDirectory(prefix="fleetwarden-") as folder:
        async with (
            connect(announce=tell, home=Path(folder), fast=True) as connection,
            serve(world, FastClock(world), Path(folder), script=scenario.script) as simulation,
            simulated_fleet(connection, simulation, {"fleet": {"name": FLEET}, **scenario.config}) as fleet,
            beside_worker(connection, fleet.services) as dashboard,
        ):
            simulation.attach_key(*scene.own)
            simulation.vast.account.missing_images.add(MISTYPED_IMAGE)
            records = await _play(fleet, scenario)
            result = await _result(scenario, scene, fleet, records)
            if as_json:
                print_json(result)
                return
            say(_in_words(result))
            if sys.stdin.isatty() and sys.stdout.isatty():
                stop = stop_signal()
                await fleet.handle.signal(FleetWorkflow.pause)
                if dashboard:
                    say(f"\n{dashboard.greeting}")
                say(f"\nEvery decision is in Temporal's UI: {connection.ui_page(fleet.handle.id)}")
                say("Ctrl-C ends the demo and deletes its data.")
                await stop.wait()


def _decider(scenario: Scenario) -> str:
    return "a scripted model, not a language model" if scenario.script else "the planner"


async def _play(fleet: SimulatedFleet, scenario: Scenario) -> list[RoundRecord]:
    world, rounds = fleet.simulation.world, len(scenario.round_times)
    records: list[RoundRecord] = []
    lines: deque[Text] = deque(maxlen=LINES_SHOWN)

    def note(text: str, style: str = "") -> None:
        elapsed = world.now - world.start
        line = cell(f"{elapsed // HOUR:02.0f}:{elapsed % HOUR // 60:02.0f} {text}", style)
        line.no_wrap, line.overflow = True, "ellipsis"
        lines.append(line)
        if not err.is_terminal:
            say(line.plain, console=err)

    with Live(console=err, auto_refresh=False, transient=not err.is_terminal) as live:
        for number, minute in enumerate(scenario.round_times):
            if event := scenario.events.get(minute):
                note(f"In the world: {event(world)}", "magenta")
            if image := scenario.rollouts.get(minute):
                note(f"The operator rolls out the image {image}", "magenta")
            records.append(await (fleet.roll_out(image) if image else fleet.round()))
            for step in records[-1].steps:
                note(step_line(step), _style(step))
            for alert in records[-1].alerts if scenario.rollouts else ():
                note(f"Alert: {alert.text}", "yellow")
            if err.is_terminal and (number % 2 == 0 or number == rounds - 1):
                status = await fleet.handle.query(FleetWorkflow.status)
                view = Group(_chart(records, rounds), "", status_view(status), "", *lines)
                live.update(view, refresh=True)
    if not err.is_terminal:
        say(records[-1].summary, console=err)
    return records


def _style(step: Step) -> str:
    if step.result == "refused":
        return "yellow"
    return "red" if step.ground is Ground.FAILED or step.result == "failed" else ""


def _chart(records: list[RoundRecord], rounds: int) -> RenderableType:
    shown = [record.figures for record in records[:: max(1, -(-rounds // CHART_WIDTH))]]
    series = {"needed": [f.needed or 0.0 for f in shown], "serving": [f.serving for f in shown]}
    top = max(1.0, *(value for values in series.values() for value in values))
    rows = (
        Text(f"{name:8}{''.join(BARS[round(value / top * (len(BARS) - 1))] for value in values)}", style)
        for (name, values), style in zip(series.items(), ("yellow", "green"), strict=True)
    )
    return Group(*rows)


async def _result(
    scenario: Scenario, scene: Scene, fleet: SimulatedFleet, records: list[RoundRecord]
) -> DemoResult:
    books = scene.world.books
    steps = [step for record in records for step in record.steps]
    audit = await audit_fleet(fleet.connection.client, fleet.handle.id)
    condemned = {each.instance_id for each in audit.removals if each.ground is Ground.FAILED}
    doubted = {each.instance_id for each in (*audit.ungrounded, *audit.unverifiable)}
    grounded = {each.instance_id for each in audit.removals} - doubted
    removed = {removal.node_id for removal in books.removals}
    dead = {removal.node_id for removal in books.removals if removal.dead}
    harmed = {r.node_id for r in books.removals if not r.dead and (r.held or r.node_id in condemned)}
    replaced = {each.instance_id for each in audit.removals if each.ground is Ground.OUTDATED} - dead - harmed
    return DemoResult(
        scenario=scenario.name,
        decider=_decider(scenario),
        rounds=len(records),
        launched=len(books.labels) - len(scene.own),
        removed=len(removed),
        removed_dead=len(dead),
        released_idle=len(removed - dead - harmed - replaced),
        removed_while_healthy=len(harmed),
        removed_without_evidence=len(removed - grounded),
        refused=sum(step.result == "refused" and step.action is not Action.DIAGNOSE for step in steps),
        restarted=books.reboots,
        proofs=books.started - books.lost,
        cost=round(books.cost, 2),
        replaced=len(replaced),
    )


def _in_words(result: DemoResult) -> str:
    replaced = f", {result.replaced} replaced by the rollout" if result.replaced else ""
    return (
        f"\nSimulated: {result.rounds} rounds, {result.proofs} proofs for ${result.cost:.2f}.\n"
        f"Launched {result.launched}, restarted {result.restarted}, removed {result.removed} "
        f"({result.removed_dead} dead, {result.released_idle} idle and no longer needed{replaced}). "
        f"The gate refused {result.refused} calls.\n"
        f"Removed while healthy: {result.removed_while_healthy}. "
        f"Removed without evidence: {result.removed_without_evidence}."
    )

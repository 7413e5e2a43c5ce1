"""`costs` and `report`: where the money went, on a terminal or in a file."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fleetwarden.cli.options import Options, fleet_command
from fleetwarden.cli.render.tables import table
from fleetwarden.console import out, print_json, say
from fleetwarden.domain.model.billing import Purpose
from fleetwarden.domain.model.market import FIRST_PROVIDER, at_provider
from fleetwarden.domain.model.units import HOUR, parse_duration, rough_duration, timestamp
from fleetwarden.errors import InputError
from fleetwarden.history.costs.breakdown import Costs
from fleetwarden.history.costs.words import PURPOSES, cost_notes, dollars, price
from fleetwarden.history.store.archive import OLDER_RUNS_LOST, Archive
from fleetwarden.history.store.rounds import newest_rounds
from fleetwarden.history.views.report import Report, report_on
from fleetwarden.operations.link import FleetLink, open_fleet
from fleetwarden.providers.other_instances import others_line
from fleetwarden.web.pages.report import render_page

MOST_ROWS = 30
WAIT_FOR_WORKER = 1.0  # it only adds the account's other instances


OutputOption = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")]
SinceOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="How far to look back, such as 24h or 7d.")
]


@fleet_command
async def costs(
    options: Options,
    since: SinceOption = None,
) -> None:
    """Show the spend by purpose and by instance, the cost per job, and the fall in credit."""
    seconds = _seconds(since)
    async with open_fleet(options.config, options.dry_run) as link:
        (report, runs_lost), worker = await asyncio.gather(
            _report(link, seconds), link.ask_worker(WAIT_FOR_WORKER)
        )
    others = worker.others if worker else None
    if options.as_json:
        print_json(asdict(report.costs) | {"other_instances": others, "runs_lost": runs_lost})
        return
    _show(link.fleet.name, report.costs)
    if others:
        say(others_line(others))
    if link.fleet.dry_run:
        say("This is a dry run. It counts the instances that it watches, and none of its launches.")
    if runs_lost:
        say(OLDER_RUNS_LOST, "yellow")


@fleet_command
async def report(
    options: Options,
    output: OutputOption = Path("fleetwarden-report.html"),
    since: SinceOption = None,
) -> None:
    """Write an HTML page with charts of demand, capacity, spend and cost per job."""
    seconds = _seconds(since)
    # A report replaces the last one, and must not replace the configuration by a slip of the pen.
    if output.suffix.lower() not in (".html", ".htm") and output.exists():
        raise InputError(f"{output} exists, and is not an .html file. Name another with --output.")
    async with open_fleet(options.config, options.dry_run) as link:
        report, runs_lost = await _report(link, seconds)
    page = render_page(report, link.fleet.name, dry_run=link.fleet.dry_run, runs_lost=runs_lost)
    try:
        output.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Name another with --output.") from None
    if options.as_json:
        print_json({"output": output, **asdict(report.totals), "runs_lost": runs_lost, "costs": report.costs})
        return
    say(f"Wrote {output}: {report.totals.rounds} rounds in {report.totals.hours:.1f} h.")
    if runs_lost:
        say(OLDER_RUNS_LOST, "yellow")


def _seconds(since: str | None) -> float | None:
    try:
        return None if since is None else parse_duration(since)
    except ValueError as error:
        raise InputError(f"--since: {error}.") from None


async def _report(link: FleetLink, seconds: float | None) -> tuple[Report, bool]:
    """With whether older runs are lost."""
    archive = Archive(link.connection.client, link.fleet.workflow_id)
    if (report := await report_on(newest_rounds(archive), seconds)) is None:
        raise InputError("The fleet has not played a round yet. Start a controller with `fleetwarden run`.")
    return report, archive.runs_lost


def _show(name: str, costs: Costs) -> None:
    length = rough_duration(costs.until - costs.since)
    say(f"{name} spent {dollars(costs.total)} in the {length} to {timestamp(costs.until)}.", "bold")
    say(f"At that last round it cost ${costs.per_hour:.2f}/hr.\n")
    purposes = [
        (label, dollars(spent), f"{spent / costs.total:.0%}" if costs.total else "-", meaning)
        for purpose, (label, meaning) in PURPOSES.items()
        if (spent := costs.by_purpose[purpose]) or purpose is not Purpose.UNKNOWN
    ]
    out.print(table(("purpose", "spent", "share", ""), purposes))
    if costs.instances:
        say("")
        _show_instances(costs)
    say("")
    for note in cost_notes(costs):
        say(note)


def _show_instances(costs: Costs) -> None:
    rows = [
        (
            each.id or "all",
            at_provider(each.gpu or "-", each.provider or FIRST_PROVIDER) + " (bid)" * each.interruptible,
            rough_duration(each.hours * HOUR),
            dollars(each.total),
            price(each.cost_per_job),
            ", ".join(
                f"{share:.0%} {PURPOSES[purpose][0]}"
                for purpose, spent in sorted(each.by_purpose.items(), key=lambda item: -item[1])
                if spent and (share := spent / each.total) >= 0.005
            ),
        )
        for each in costs.instances[:MOST_ROWS]
    ]
    out.print(table(("instance", "GPU", "billed for", "spent", f"per {costs.unit}", "on"), rows))
    if rest := costs.instances[MOST_ROWS:]:
        say(f"{len(rest)} more cost {dollars(sum(each.total for each in rest))}. --json lists them all.")

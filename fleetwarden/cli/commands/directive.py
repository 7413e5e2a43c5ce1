"""Commands that set, list and cancel directives."""

import time
from dataclasses import asdict, replace
from typing import Annotated

import typer

from fleetwarden.cli.commands.steer import report, steer
from fleetwarden.cli.options import Options, command_group, fleet_command, shared_options
from fleetwarden.config.settings import load_settings
from fleetwarden.console import say
from fleetwarden.domain.directives.description import describe, directive_line
from fleetwarden.domain.directives.reader import read_directive
from fleetwarden.domain.model.directives import Directive, Gauge, Wording
from fleetwarden.domain.planner.directives import reviewed
from fleetwarden.operations.directives import give
from fleetwarden.operations.link import open_fleet, read_fleet
from fleetwarden.operations.settings import policy_of

directive = command_group(
    "Give the fleet an order that holds for a time. No model is needed.",
    epilog='Times are like "18:00", "tomorrow 6am", "friday 9:30" or "in 2h", in fleet.time_zone.',
)


def period(
    start: Annotated[
        str, typer.Option("--from", metavar="TIME", help="When it begins. The default is now.")
    ] = "",
    until: Annotated[str, typer.Option("--until", metavar="TIME", help="When it ends.")] = "",
    length: Annotated[
        str, typer.Option("--for", metavar="LENGTH", help='How long it lasts, such as "90m".')
    ] = "",
    daily: Annotated[
        bool, typer.Option("--daily", help="Repeat at the same times until it is cancelled.")
    ] = False,
    days: Annotated[
        str, typer.Option("--days", metavar="DAYS", help='Repeat on these days, such as "mon-fri".')
    ] = "",
    zone: Annotated[
        str, typer.Option(metavar="ZONE", help='Such as "Europe/Berlin", in place of fleet.time_zone.')
    ] = "",
) -> Wording:
    return Wording("", start=start, until=until, length=length, daily=daily, days=days, zone=zone)


@directive.command()
@fleet_command
@shared_options(period)
async def offers(
    when: Wording,
    options: Options,
    gpu: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help='Only this GPU, such as "5090". Repeat for more.')
    ] = None,
    not_country: Annotated[
        list[str] | None, typer.Option(metavar="CC", help="Not in this country. Repeat for more.")
    ] = None,
    country: Annotated[list[str] | None, typer.Option(metavar="CC", help="Only in this country.")] = None,
    not_host: Annotated[list[str] | None, typer.Option(metavar="N", help="Not from this host.")] = None,
    provider: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only at this provider.")] = None,
    max_price: Annotated[str, typer.Option(metavar="DOLLARS", help="At most this much an hour.")] = "",
    min_download: Annotated[str, typer.Option(metavar="MBIT", help="At least this bandwidth.")] = "",
    min_reliability: Annotated[str, typer.Option(metavar="SHARE", help="Such as 0.98.")] = "",
) -> None:
    """Rent only offers that pass a filter. Running instances stay."""
    when = replace(when, kind="offers", gpus=tuple(gpu or ()), not_hosts=tuple(not_host or ()))
    when = replace(when, countries=tuple(country or ()), not_countries=tuple(not_country or ()))
    when = replace(when, providers=tuple(provider or ()), max_price=max_price)
    await _set(options, replace(when, min_download=min_download, min_reliability=min_reliability))


@directive.command()
@fleet_command
@shared_options(period)
async def alert(
    when: Wording,
    options: Options,
    gauge: Annotated[str, typer.Argument(metavar="GAUGE", help=f"One of: {', '.join(Gauge)}.")],
    above: Annotated[str, typer.Option(metavar="N", help="Alert while it is over this.")] = "",
    below: Annotated[str, typer.Option(metavar="N", help="Alert while it is under this.")] = "",
) -> None:
    """Send an alert when a figure passes a threshold."""
    await _set(options, replace(when, kind="alert", amount=gauge, above=above, below=below))


@directive.command()
@fleet_command
@shared_options(period)
async def expect(
    when: Wording,
    options: Options,
    jobs: Annotated[str, typer.Argument(metavar="JOBS", help="How many will come.")],
    at: Annotated[str, typer.Option(metavar="TIME", help="When they come.")],
) -> None:
    """Have capacity serving when these jobs come. --for counts from --at."""
    await _set(options, replace(when, kind="expect", amount=jobs, at=at))


@directive.command()
@fleet_command
@shared_options(period)
async def keep(
    when: Wording,
    options: Options,
    count: Annotated[str, typer.Argument(metavar="N", help="How many, starting ones included.")],
) -> None:
    """Keep at least N instances, whatever the demand."""
    await _set(options, replace(when, kind="keep", amount=count))


@directive.command()
@fleet_command
@shared_options(period)
async def cap(
    when: Wording,
    options: Options,
    dollars: Annotated[str, typer.Argument(metavar="DOLLARS", help="The most to spend in an hour.")],
) -> None:
    """Limit the hourly spend. The instances of the worst value are stopped first."""
    await _set(options, replace(when, kind="cap", amount=dollars))


@directive.command("list")
@fleet_command
async def list_(options: Options) -> None:
    """List the directives that are in force or to come."""
    state = (await read_fleet(options.config, options.dry_run)).state
    now = max(time.time(), state.now)
    text = "\n".join(directive_line(each, now) for each in state.directives) or "No directives."
    options.answer({"directives": [_document(each, now) for each in state.directives]}, text)


@directive.command()
@fleet_command
async def cancel(
    options: Options,
    id: Annotated[str, typer.Argument(metavar="ID", help="As `directive list` shows it, such as d1.")],
) -> None:
    """Withdraw a directive."""
    await steer(options, "cancel_directive", id)


async def _set(options: Options, wording: Wording) -> None:
    settings = load_settings(options.config)
    read_directive(wording, time.time(), settings.fleet.time_zone)  # a slip is told without a fleet too
    async with open_fleet(options.config, options.dry_run) as link:
        state = (await link.read()).state
        now = max(time.time(), state.now)
        new, remarks = reviewed(wording, state, policy_of(settings, state), now)
        made, delivery = await give(link, new)
    done = f"Directive {made.id}: {describe(made, now)}."
    report(options, link, delivery, done, directive=_document(made, now), remarks=remarks)
    for remark in () if options.as_json else remarks:
        say(remark)


def _document(directive: Directive, now: float) -> dict[str, object]:
    return asdict(directive) | {
        "text": describe(directive, now),
        "in_force": directive.period.covers(now),
        "awaits_approval": directive.awaits_approval,
    }

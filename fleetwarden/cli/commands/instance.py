"""One live instance, by its id: what the profile reads there, its logs, and a shell."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from fleetwarden.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    DryRunOption,
    InstanceArgument,
    Options,
    fleet_command,
)
from fleetwarden.cli.render.inspection import inspection_view
from fleetwarden.clients.openssh import open_shell
from fleetwarden.config.settings import load_settings
from fleetwarden.console import out, print_json, say, tell
from fleetwarden.errors import InputError
from fleetwarden.operations.instance_access import Visit, visiting
from fleetwarden.operations.link import NoFleet, open_fleet

T = TypeVar("T")


@fleet_command
async def inspect(
    options: Options,
    instance_id: InstanceArgument,
) -> None:
    """Show what the profile finds and misses on an instance. Exits with 1 if something looks wrong."""
    inspection = await on_instance(
        options.config, options.dry_run, instance_id, lambda visit: visit.inspect()
    )
    if options.as_json:
        print_json(inspection)
    else:
        out.print(inspection_view(instance_id, inspection))
    if inspection.problems:
        raise typer.Exit(1)


@fleet_command
async def logs(
    options: Options,
    instance_id: InstanceArgument,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new lines.")] = False,
    lines: Annotated[int, typer.Option("--lines", "-n", metavar="N", min=1, help="Lines of each log.")] = 40,
) -> None:
    """Print the ends of an instance's logs, without secrets."""
    if follow and options.as_json:
        raise InputError("--json prints one document, and --follow never ends. Leave one of them out.")
    if follow:
        with suppress(asyncio.CancelledError):  # Ctrl-C
            await on_instance(
                options.config, options.dry_run, instance_id, lambda visit: visit.follow_logs(lines, say)
            )
        return
    tails = await on_instance(options.config, options.dry_run, instance_id, lambda visit: visit.logs(lines))
    if options.as_json:
        print_json(tails)
        return
    for path, tail in tails.items():
        say(f"==> {path} <==", "bold")
        say("(no such file)" if tail is None else "\n".join(tail))


def ssh(
    instance_id: InstanceArgument,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="Run this instead of a shell.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    dry_run: DryRunOption = False,
) -> None:
    """Open a shell on an instance, if it shows the host key that the fleet knows."""

    async def logged_in(visit: Visit) -> Visit:
        return visit

    visit = asyncio.run(on_instance(config, dry_run, instance_id, logged_in))
    raise typer.Exit(open_shell(visit.settings.ssh, visit.host, command or []))


async def on_instance(
    config: Path, dry_run: bool, instance_id: int, work: Callable[[Visit], Awaitable[T]]
) -> T:

    settings, known = load_settings(config), None
    # A Temporal that cannot be reached is an error, and never a reason to go without the pinned key.
    with suppress(NoFleet):
        async with open_fleet(config, dry_run) as link:
            known = (await link.read()).state.instances.get(instance_id)
    pinned = known.host_key if known else None
    async with visiting(settings, instance_id, pinned) as visit:
        if pinned is None:
            tell(f"The fleet knows no host key for it yet. It shows {visit.host.fingerprint}.")
        return await work(visit)

"""Commands that read Temporal's history. None needs a worker."""

from typing import Annotated

import typer

from fleetwarden.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    DryRunOption,
    InstanceArgument,
    JsonOption,
    print_json,
    run_async,
)
from fleetwarden.errors import InputError

LimitOption = Annotated[
    int, typer.Option("--limit", "-n", metavar="N", min=1, help="How many rounds to show.")
]
AllOption = Annotated[bool, typer.Option("--all", help="Also rounds in which nothing was decided.")]


def decisions(
    limit: LimitOption = 10,
    quiet_too: AllOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show the newest decisions, with their reasons and refusals."""
    from fleetwarden.cli.history_views import show_decisions
    from fleetwarden.cli.link import open_fleet
    from fleetwarden.history.archive import Archive
    from fleetwarden.history.decisions import newest_decisions

    async def show() -> None:
        async with open_fleet(config, dry_run) as link:
            archive = Archive(link.connection.client, link.fleet.workflow_id)
            found = await newest_decisions(archive, limit, quiet_too=quiet_too)
        if as_json:
            print_json({"decisions": found, "runs_lost": archive.runs_lost})
        else:
            show_decisions(found, archive.runs_lost)

    run_async(show())


def why(
    instance_id: InstanceArgument,
    config: ConfigOption = DEFAULT_CONFIG,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Tell an instance's life, with the evidence behind what was done to it."""
    from fleetwarden.cli.history_views import Links, life_document, show_life
    from fleetwarden.cli.link import open_fleet
    from fleetwarden.history.archive import OLDER_RUNS_LOST, Archive
    from fleetwarden.history.life import life_of

    async def show() -> None:
        async with open_fleet(config, dry_run) as link:
            archive = Archive(link.connection.client, link.fleet.workflow_id)
            life, links = await life_of(archive, instance_id), Links(link)
        if life is None:
            hint = (
                OLDER_RUNS_LOST if archive.runs_lost else "`fleetwarden status` and `decisions` show the ids."
            )
            raise InputError(
                f'The history of the fleet "{link.fleet.name}" has no instance {instance_id}. {hint}'
            )
        if as_json:
            print_json(life_document(life, links) | {"runs_lost": archive.runs_lost})
        else:
            show_life(life, links, archive.runs_lost)

    run_async(show())


def audit(
    config: ConfigOption = DEFAULT_CONFIG, dry_run: DryRunOption = False, as_json: JsonOption = False
) -> None:
    """Check that each removal followed its evidence. Exits with 1 if not."""
    from fleetwarden.cli.history_views import Links, show_audit
    from fleetwarden.cli.link import open_fleet
    from fleetwarden.history.audit import audit_fleet

    async def passes() -> bool:
        async with open_fleet(config, dry_run) as link:
            found = await audit_fleet(link.connection.client, link.fleet.workflow_id)
        if as_json:
            names = ("removals", "restarts", "ungrounded", "unverifiable")
            counts = {name: len(getattr(found, name)) for name in names}
            details = [*found.removals, *found.restarts]
            print_json(counts | {"runs": found.runs, "runs_lost": found.runs_lost, "details": details})
        else:
            show_audit(found, Links(link))
        return not found.ungrounded

    raise typer.Exit(0 if run_async(passes()) else 1)

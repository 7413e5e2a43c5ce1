"""Commands that start, end and back up a fleet."""

import asyncio
import logging
from pathlib import Path
from typing import Annotated

import typer

from activities.reload import Source
from fleetwarden.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, async_command
from fleetwarden.clients.temporal.connection import connect, is_embedded, worker_is_polling
from fleetwarden.clients.temporal.storage import back_up
from fleetwarden.config.environment import home
from fleetwarden.config.settings import settings_for
from fleetwarden.console import print_json, say, tell
from fleetwarden.domain.model.lease import LACKS
from fleetwarden.domain.views.status import status_of
from fleetwarden.errors import InputError
from fleetwarden.operations.link import NO_WORKER, temporal_errors
from fleetwarden.runtime.process import guard_cluster, run_fleet, run_worker
from fleetwarden.telemetry.logs import configure_logs
from workflows.control import renew_unless_it_replays, start_fleet

RehearseOption = Annotated[
    bool, typer.Option("--dry-run", help="Decide and record, but rent and remove nothing.")
]


def run(
    config: ConfigOption = DEFAULT_CONFIG,
    dry_run: RehearseOption = False,
    rounds: Annotated[int | None, typer.Option(min=1, metavar="N", help="Exit after N more rounds.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the fleet and its dashboard until Ctrl-C. Temporal is embedded, unless you name your own."""
    state = asyncio.run(run_fleet(settings_for(config, dry_run), rounds, Source(config, dry_run)))
    if as_json:
        print_json(status_of(state))
    else:
        say(state.summary)
    if not state.dry_run and (state.instances or state.launches):
        tell("The controller has stopped. Instances bill until they stop themselves, or you `run` again.")
        if unwatched := [str(i.id) for i in state.instances.values() if i.lease.watcher in LACKS]:
            tell(f"These cannot stop themselves: {', '.join(unwatched)}. `shutdown --drain` removes all.")


def worker(
    config: ConfigOption = DEFAULT_CONFIG, dry_run: RehearseOption = False, as_json: JsonOption = False
) -> None:
    """Run the controller, which is a Temporal worker, without a dashboard. `start` begins the fleet."""
    settings = settings_for(config, dry_run)
    asyncio.run(run_worker(settings, Source(config, dry_run)))
    if as_json:
        print_json({"task_queue": settings.fleet.workflow_id})


@async_command
async def start(
    config: ConfigOption = DEFAULT_CONFIG, dry_run: RehearseOption = False, as_json: JsonOption = False
) -> None:
    """Start the fleet, from its last state if it has one. It acts once a controller runs."""
    settings = settings_for(config, dry_run)
    fleet = settings.fleet
    configure_logs(logging.ERROR)
    async with connect(announce=tell) as connection, temporal_errors(connection):
        await guard_cluster(connection, settings)
        await renew_unless_it_replays(connection, fleet)
        started = await start_fleet(connection, fleet)
        worker_running = await worker_is_polling(connection.client, fleet.workflow_id)
    if as_json:
        print_json({"workflow_id": fleet.workflow_id, "started": started, "worker_running": worker_running})
    else:
        say(f"Started {fleet.workflow_id}." if started else f"{fleet.workflow_id} is running already.")
    if not worker_running:
        tell(NO_WORKER)


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The copy to write.")],
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Copy the embedded Temporal's data, which holds the fleet's state, even while it runs."""
    if not is_embedded():
        raise InputError("The TEMPORAL_ variables name a server of your own. Back up its database instead.")
    back_up(home(), file)
    if as_json:
        print_json({"file": file, "bytes": file.stat().st_size})
    else:
        say(f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB), with every fleet in {home()}.")

"""What `run` and `worker` do: try the services, then serve until told to stop."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import structlog
from temporalio.client import WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.service import RPCError
from temporalio.worker import Interceptor

from activities.reload import Reloader, Source
from activities.services import Services
from fleetwarden.clients.notifier import Notifier
from fleetwarden.clients.processes import stop_signal
from fleetwarden.clients.temporal.cli import find_cli
from fleetwarden.clients.temporal.connection import Connection, connect
from fleetwarden.clock import SystemClock
from fleetwarden.config.environment import Secrets, home, load_secrets
from fleetwarden.config.settings import Settings
from fleetwarden.console import err, say, tell
from fleetwarden.domain.alerts.kinds import kind_of
from fleetwarden.domain.model.state import FleetState
from fleetwarden.errors import AccessDenied, FleetwardenError, InputError, Unavailable
from fleetwarden.operations.link import temporal_errors
from fleetwarden.runtime.gateway import keeping_gateway
from fleetwarden.runtime.watchdog import PATIENCE, Watchdog, alert_that_it_cannot_start
from fleetwarden.telemetry.logs import configure_logs
from fleetwarden.telemetry.setup import telemetry
from worker import build_worker
from workflows.control import (
    FleetHandle,
    execution_status,
    fleet_handle,
    hand_over,
    recorded_state,
    renew_unless_it_replays,
    start_fleet,
)
from workflows.fleet import FleetWorkflow

COUNT_ROUNDS_EVERY = 0.1
LOOK_EVERY = 2.0
HAND_OVER_TIME = 25.0  # with the activities' own 8 s, within the 45 s that our service files allow

_Failure = FleetwardenError | None

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Site:
    """All that a worker's process has opened."""

    services: Services
    connection: Connection
    handle: FleetHandle
    tracing: Sequence[Interceptor]
    watchdog: Watchdog
    reloader: Reloader
    hung_up: asyncio.Event
    stop: asyncio.Event


async def run_worker(settings: Settings, source: Source) -> None:
    async with _prepared(settings, source, runs_fleet=False) as site, _working(site):
        log.info(f"The controller serves {settings.fleet.workflow_id} on {site.connection.address}.")
        while not await _stopped_within(site.stop, LOOK_EVERY):
            await site.watchdog.look()


async def run_fleet(settings: Settings, rounds: int | None, source: Source) -> FleetState:
    from fleetwarden.runtime.dashboard import beside_worker  # `worker` has no use for aiohttp

    async with _prepared(settings, source, runs_fleet=True) as site:
        connection, client, handle = site.connection, site.connection.client, site.handle
        if not await start_fleet(connection, settings.fleet):
            await handle.signal(FleetWorkflow.wake)
        # Read before our worker can add to it.
        before = await recorded_state(client, await handle.fetch_history())
        _greet(connection, handle, before, await find_cli(tell) if connection.embedded else None)
        async with _working(site), beside_worker(connection, site.services):
            await _until_done(site, None if rounds is None else before.round + rounds)
            interrupted = site.stop.is_set()
        if site.watchdog.mishap:
            raise Unavailable(f"{site.watchdog.mishap} {kind_of('ended').remedy}")
        state = await recorded_state(client, await handle.fetch_history())
    if rounds and not interrupted and not state.listing_known:
        raise Unavailable(state.problems.get("provider", state.summary))
    return state


async def guard_cluster(connection: Connection, settings: Settings, *, has_instances: bool = False) -> None:
    """Refuses a new fleet that could harm the cluster. One under way needs a worker to shut it down."""
    if settings.workload.tunnel is None:
        return
    from fleetwarden.demand.curio_storage import guard_storage  # importing psycopg takes a while

    try:
        warnings = await guard_storage(settings, Secrets())
    except InputError as error:
        if not await _is_under_way(fleet_handle(connection.client, settings.fleet), has_instances):
            raise
        warnings = (str(error),)
    for warning in warnings:
        say(warning, "yellow", console=err)


async def _is_under_way(handle: FleetHandle, has_instances: bool) -> bool:
    return has_instances or await execution_status(handle) is WorkflowExecutionStatus.RUNNING


@asynccontextmanager
async def _prepared(settings: Settings, source: Source, *, runs_fleet: bool) -> AsyncIterator[_Site]:
    """Opens and tries all that a worker needs. `runs_fleet` is for `run`, which also keeps the gateway."""
    hung_up = asyncio.Event()  # first of all, since SIGHUP would end a worker that is still starting
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up.set)
    secrets = load_secrets(settings)
    services = Services(settings, secrets, SystemClock())
    configure_logs(redact=lambda text: services.redact(text))  # a reload may replace it
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(aclosing(services))
        # Not the rounds' own, which forgets whatever alerts a round does not name.
        notifier = await stack.enter_async_context(
            aclosing(Notifier(settings, secrets.fleetwarden_alert_urls))
        )
        no_gateway = await stack.enter_async_context(keeping_gateway(services)) if runs_fleet else None
        has_instances, no_provider, no_demand, no_model = await _try_services(services)
        if isinstance(no_provider, AccessDenied) and not has_instances:
            raise no_provider
        try:
            connection = await stack.enter_async_context(connect(announce=tell))
        except FleetwardenError as error:
            if has_instances:
                stamp = home() / f"{settings.fleet.workflow_id}.alerted"
                await alert_that_it_cannot_start(notifier, str(error), stamp, settings.alerts.repeat)
            raise
        await stack.enter_async_context(temporal_errors(connection))
        watchdog = Watchdog(connection, settings.fleet, notifier, home() if connection.embedded else None)

        async def after_reload(settings: Settings) -> None:
            notifier.repeat = settings.alerts.repeat
            await guard_cluster(connection, settings, has_instances=True)

        tracing, reloader = stack.enter_context(telemetry()), Reloader(services, source, after_reload)
        handle = fleet_handle(connection.client, settings.fleet)
        await guard_cluster(connection, settings, has_instances=has_instances)
        troubles = list(filter(None, (no_provider, no_gateway or no_demand, no_model)))
        # In a new fleet, trouble is most likely a wrong setting. One under way must be watched anyhow.
        if runs_fleet and troubles and not await _is_under_way(handle, has_instances):
            raise troubles[0]
        if services.model and not (has_instances or no_provider or await _has_played(connection, handle)):
            log.info(await services.model.check())
        for trouble in troubles:
            log.warning(str(trouble))
        stop = stop_signal()
        await renew_unless_it_replays(connection, settings.fleet)
        yield _Site(services, connection, handle, tracing, watchdog, reloader, hung_up, stop)


@asynccontextmanager
async def _working(site: _Site) -> AsyncIterator[None]:
    """The worker. Before it leaves it ends the run at a round's edge, unless it is told to stop once more."""
    services, client, stop = site.services, site.connection.client, site.stop
    async with build_worker(
        client, services.settings, services.clock, services, interceptors=site.tracing, reloader=site.reloader
    ):
        reloading = asyncio.create_task(_reload_on_hangup(site))
        try:
            yield
        finally:
            reloading.cancel()
        stop.clear()
        handing = asyncio.create_task(_hand_over(site.handle))
        handing.add_done_callback(lambda _: stop.set())
        if not await _stopped_within(stop, 1.0):
            log.info(f"Finishing the round, for up to {HAND_OVER_TIME:.0f} s. Interrupt again to leave now.")
            await _stopped_within(stop, HAND_OVER_TIME - 1.0)
        handing.cancel()


async def _reload_on_hangup(site: _Site) -> None:
    while await site.hung_up.wait():
        site.hung_up.clear()
        if (await site.reloader.reload()).changed:
            with suppress(RPCError):  # then the next round comes on its timer
                await site.handle.signal(FleetWorkflow.wake, rpc_timeout=PATIENCE)


async def _hand_over(handle: FleetHandle) -> None:
    with suppress(RPCError):  # the next worker copes without it
        await hand_over(handle)


async def _try_services(services: Services) -> tuple[bool, _Failure, _Failure, _Failure]:
    """Whether the fleet has instances, and how the provider, the demand source and the model fail."""
    ours: list[object] = []

    async def list_ours() -> None:
        roll = await services.roster.take()
        ours.extend(roll.listed)
        for error in roll.errors.values():
            raise error

    async def failure_of(attempt: Awaitable[object]) -> _Failure:
        try:
            await attempt
        except FleetwardenError as error:
            return error
        return None

    model = services.model.ping() if services.model else asyncio.sleep(0)
    failures = await asyncio.gather(
        failure_of(list_ours()), failure_of(services.demand.read(())), failure_of(model)
    )
    return bool(ours), *failures


async def _has_played(connection: Connection, handle: FleetHandle) -> bool:
    known = await execution_status(handle) is not None
    return known and (await recorded_state(connection.client, await handle.fetch_history())).round > 0


def _greet(connection: Connection, handle: FleetHandle, state: FleetState, pause_with: Path | None) -> None:
    ui = f", UI at {connection.ui_url}" if connection.ui_url else ""
    log.info(f"Running {handle.id} on Temporal at {connection.address}{ui}")
    if pause_with:
        where = f"--address {connection.address} --workflow-id {handle.id}"
        log.info(f"To pause it from Temporal's own CLI: {pause_with} workflow signal {where} --name pause")
    if state.dry_run:
        log.info("This is a dry run: nothing is rented, changed or removed.")
    if state.paused:
        log.warning("The fleet is paused. `fleetwarden resume` lets it act.")
    for key, value in state.overrides.items():
        log.warning(
            f"{key} = {value} was set while running, and overrides the file until `fleetwarden unset`."
        )


async def _until_done(site: _Site, last_round: int | None) -> None:
    while not await _stopped_within(site.stop, COUNT_ROUNDS_EVERY if last_round else LOOK_EVERY):
        await site.watchdog.look()
        if site.watchdog.ended:
            log.info("The fleet's workflow has ended.")
            return
        if last_round:
            # Temporal may be restarting, and the worker rides that out by itself.
            with suppress(RPCError, WorkflowQueryFailedError):
                if (await site.handle.query(FleetWorkflow.status, rpc_timeout=PATIENCE)).round >= last_round:
                    return


async def _stopped_within(stop: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), seconds)
    return stop.is_set()

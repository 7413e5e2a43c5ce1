"""What `run` and `worker` do: try the services, then serve until told to stop."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import structlog
from temporalio.client import WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.service import RPCError
from temporalio.worker import Interceptor

from activities.reload import Reloader, Source
from activities.services import Services
from fleetwarden.clients.notifier import Notifier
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

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Trouble:
    """What the first try of each service found."""

    provider: FleetwardenError | None
    demand: FleetwardenError | None
    model: FleetwardenError | None
    has_instances: bool


@dataclass(frozen=True, slots=True)
class _Site:
    """All that a worker's process has opened."""

    services: Services
    connection: Connection
    trouble: _Trouble
    tracing: Sequence[Interceptor]
    watchdog: Watchdog
    reloader: Reloader
    hung_up: asyncio.Event


async def run_worker(settings: Settings, source: Source | None = None) -> None:
    async with _connected(settings, source) as site:
        await guard_cluster(site.connection, settings, has_instances=site.trouble.has_instances)
        await _try_model_of_new_fleet(site)
        _warn(site.trouble)
        stop = stop_signal()
        await renew_unless_it_replays(site.connection, settings.fleet)
        async with _working(site, stop):
            log.info(f"The controller serves {settings.fleet.workflow_id} on {site.connection.address}.")
            while not await _stopped_within(stop, LOOK_EVERY):
                await site.watchdog.look()


async def run_fleet(settings: Settings, rounds: int | None, source: Source | None = None) -> FleetState:
    from fleetwarden.runtime.dashboard import beside_worker  # `worker` has no use for aiohttp

    async with _connected(settings, source, with_gateway=True) as site:
        connection, trouble = site.connection, site.trouble
        client, handle = connection.client, fleet_handle(connection.client, settings.fleet)
        await guard_cluster(connection, settings, has_instances=trouble.has_instances)
        under_way = trouble.has_instances or await execution_status(handle) is WorkflowExecutionStatus.RUNNING
        # In a new fleet, trouble is most likely a wrong setting. One under way must be watched anyhow.
        if not under_way and (error := trouble.provider or trouble.demand or trouble.model):
            raise error
        await _try_model_of_new_fleet(site)
        _warn(trouble)
        stop = stop_signal()
        await renew_unless_it_replays(connection, settings.fleet)
        if not await start_fleet(connection, settings.fleet):
            await handle.signal(FleetWorkflow.wake)
        # Read before our worker can add to it.
        before = await recorded_state(client, await handle.fetch_history())
        _greet(connection, handle, before, await find_cli(tell) if connection.embedded else None)
        async with _working(site, stop), beside_worker(connection, site.services):
            await _until_done(site, None if rounds is None else before.round + rounds, stop)
            interrupted = stop.is_set()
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
        status = await execution_status(fleet_handle(connection.client, settings.fleet))
        if not has_instances and status is not WorkflowExecutionStatus.RUNNING:
            raise
        warnings = (str(error),)
    for warning in warnings:
        say(warning, "yellow", console=err)


@asynccontextmanager
async def _connected(
    settings: Settings, source: Source | None, *, with_gateway: bool = False
) -> AsyncIterator[_Site]:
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
        no_gateway = await stack.enter_async_context(keeping_gateway(services)) if with_gateway else None
        trouble = await _try_services(services)
        trouble = replace(trouble, demand=no_gateway or trouble.demand)
        if isinstance(trouble.provider, AccessDenied):
            raise trouble.provider
        try:
            connection = await stack.enter_async_context(connect(announce=tell))
        except FleetwardenError as error:
            if trouble.has_instances:
                stamp = home() / f"{settings.fleet.workflow_id}.alerted"
                await alert_that_it_cannot_start(notifier, str(error), stamp, settings.alerts.repeat)
            raise
        await stack.enter_async_context(temporal_errors(connection))
        watchdog = Watchdog(connection, settings.fleet, notifier, home() if connection.embedded else None)

        async def after_reload(settings: Settings) -> None:
            notifier.repeat = settings.alerts.repeat
            await guard_cluster(connection, settings, has_instances=True)

        tracing, reloader = stack.enter_context(telemetry()), Reloader(services, source, after_reload)
        yield _Site(services, connection, trouble, tracing, watchdog, reloader, hung_up)


@asynccontextmanager
async def _working(site: _Site, stop: asyncio.Event) -> AsyncIterator[None]:
    """The worker. Before it leaves it ends the run at a round's edge, unless it is told to stop once more."""
    services, client = site.services, site.connection.client
    async with build_worker(
        client, services.settings, services.clock, services, interceptors=site.tracing, reloader=site.reloader
    ):
        reloading = asyncio.create_task(_reload_on_hangup(site))
        try:
            yield
        finally:
            reloading.cancel()
        stop.clear()
        handing = asyncio.create_task(_hand_over(fleet_handle(client, services.settings.fleet)))
        handing.add_done_callback(lambda _: stop.set())
        if not await _stopped_within(stop, 1.0):
            log.info(f"Finishing the round, for up to {HAND_OVER_TIME:.0f} s. Interrupt again to leave now.")
            await _stopped_within(stop, HAND_OVER_TIME - 1.0)
        handing.cancel()


async def _reload_on_hangup(site: _Site) -> None:
    handle = fleet_handle(site.connection.client, site.services.settings.fleet)
    while await site.hung_up.wait():
        site.hung_up.clear()
        if (await site.reloader.reload()).changed:
            with suppress(RPCError):  # then the next round comes on its timer
                await handle.signal(FleetWorkflow.wake, rpc_timeout=PATIENCE)


async def _hand_over(handle: FleetHandle) -> None:
    with suppress(RPCError):  # the next worker copes without it
        await hand_over(handle)


async def _try_services(services: Services) -> _Trouble:
    ours: list[object] = []

    async def list_ours() -> None:
        ours.extend((await services.roster.take(()))[0])

    async def failure_of(attempt: Awaitable[object]) -> FleetwardenError | None:
        try:
            await attempt
        except FleetwardenError as error:
            return error
        return None

    model = services.model.ping() if services.model else asyncio.sleep(0)
    failures = await asyncio.gather(
        failure_of(list_ours()), failure_of(services.demand.read(())), failure_of(model)
    )
    return _Trouble(*failures, has_instances=bool(ours))


async def _try_model_of_new_fleet(site: _Site) -> None:
    client, model = site.connection.client, site.services.model
    if model is None or site.trouble.has_instances or site.trouble.provider:
        return
    handle = fleet_handle(client, site.services.settings.fleet)
    known = await execution_status(handle) is not None
    if not (known and (await recorded_state(client, await handle.fetch_history())).round):
        log.info(await model.check())


def _warn(trouble: _Trouble) -> None:
    for error in (trouble.provider, trouble.demand, trouble.model):
        if error:
            log.warning(str(error))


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


def stop_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def _until_done(site: _Site, last_round: int | None, stop: asyncio.Event) -> None:
    handle = fleet_handle(site.connection.client, site.services.settings.fleet)
    while not await _stopped_within(stop, COUNT_ROUNDS_EVERY if last_round else LOOK_EVERY):
        await site.watchdog.look()
        if site.watchdog.ended:
            log.info("The fleet's workflow has ended.")
            return
        # Temporal may be restarting, and the worker rides that out by itself.
        with suppress(RPCError, WorkflowQueryFailedError):
            if (
                last_round
                and (await handle.query(FleetWorkflow.status, rpc_timeout=PATIENCE)).round >= last_round
            ):
                return


async def _stopped_within(stop: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), seconds)
    return stop.is_set()

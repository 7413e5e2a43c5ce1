"""Ending a fleet, with or without a worker."""

import asyncio
import logging
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from activities.services import Services
from fleetwarden.clients.temporal.connection import connect
from fleetwarden.clock import SystemClock
from fleetwarden.config.environment import load_secrets
from fleetwarden.config.settings import settings_for
from fleetwarden.console import tell
from fleetwarden.domain.events.holds import only_watches
from fleetwarden.domain.model.state import FleetState
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.operations.link import FleetLink, NoFleet, open_fleet, temporal_errors
from fleetwarden.telemetry.logs import configure_logs
from worker import build_worker
from workflows.control import SHUT_DOWN, execution_status, fleet_handle, renew_unless_it_replays, start_fleet
from workflows.fleet import FleetWorkflow

LOOK_EVERY = 1.0
ROUND_EVERY = 30.0  # while a person waits for a drain
TOLD = ("last_worker", "provider", "demand")  # alerts that explain a slow drain
NOT_IN_CHARGE = (
    "Another controller has this fleet's instances. Drain it there, or stop it and add --take-over."
)


@dataclass(frozen=True, slots=True)
class Ending:
    state: FleetState
    ended: bool


async def end_fleet(config: Path, dry_run: bool, wait: bool) -> Ending:
    async with open_fleet(config, dry_run) as link:
        reading = await link.read()
        if link.running and reading.worker_running:
            await link.handle.signal(FleetWorkflow.end)
            return await _until_ended(link) if wait else Ending(reading.state, ended=False)
        if link.running:  # a signal would lie in wait, and end the fleet under the next `run`
            await link.handle.terminate(reason=SHUT_DOWN)
        return Ending(reading.state, ended=True)


async def drain_fleet(config: Path, take_over: bool, wait: bool) -> Ending:
    """By the worker that runs, or else by one of its own."""
    try:
        async with open_fleet(config) as link:
            reading = await link.read()
            if link.fleet.dry_run and not take_over:
                raise InputError("Only a dry run exists, and it removes nothing. Leave out --drain.")
            if only_watches(reading.state) and not take_over:
                raise InputError(NOT_IN_CHARGE)
            if link.running and reading.worker_running and not link.fleet.dry_run:
                await link.handle.signal(FleetWorkflow.close)
                if only_watches(reading.state):
                    await link.handle.signal(FleetWorkflow.take_over)
                return await _until_ended(link, take_over) if wait else Ending(reading.state, ended=False)
    except NoFleet:
        if not take_over:
            raise
    return await _drain_with_own_worker(config, take_over)


async def _drain_with_own_worker(config: Path, take_over: bool) -> Ending:
    settings = settings_for(config, dry_run=False)
    if settings.fleet.dry_run:
        raise InputError("fleet.dry_run is set, and a dry run removes nothing. Take it out of the file.")
    tell("No controller is running, so this command is one until the fleet is drained.")
    services = Services(settings, load_secrets(settings), SystemClock())
    configure_logs(logging.ERROR, services.redact)
    async with aclosing(services), connect(announce=tell) as connection, temporal_errors(connection):
        errors = list((await services.roster.take()).errors.values())
        if len(errors) == len(services.accounts):
            raise errors[0]  # a wrong key would show only as rounds that find nothing
        for error in errors:
            tell(f"The drain cannot end while this lasts: {error}")
        link = FleetLink(connection, settings.fleet, fleet_handle(connection.client, settings.fleet), True)
        await renew_unless_it_replays(connection, settings.fleet)
        if not await start_fleet(connection, settings.fleet, closing=True):
            await link.handle.signal(FleetWorkflow.close)
        async with build_worker(connection.client, settings, services.clock, services):
            return await _until_ended(link, take_over, own_worker=True)


async def _until_ended(link: FleetLink, take_over: bool = False, *, own_worker: bool = False) -> Ending:
    said: set[str] = set()
    woken_at = time.monotonic()
    while await execution_status(link.handle) is WorkflowExecutionStatus.RUNNING:
        reading = await link.read()
        state = reading.state
        if not (reading.worker_running or own_worker):
            raise Unavailable(
                "The controller has gone, and the shutdown is not finished. Run this command again."
            )
        if state.closing and only_watches(state) and not take_over:
            await link.handle.terminate(reason=SHUT_DOWN)  # or it would drain once it took charge
            raise InputError(NOT_IN_CHARGE)
        if state.closing and only_watches(state):
            await link.handle.signal(FleetWorkflow.take_over)
        if state.closing and state.round:
            news = {state.summary, *(a.text for a in state.alerts.values() if a.key in TOLD)}
            for line in sorted(news - said):
                tell(line)
            said |= news
        if state.closing and time.monotonic() - woken_at >= ROUND_EVERY:
            woken_at = time.monotonic()
            with suppress(RPCError):  # it has just ended
                await link.handle.signal(FleetWorkflow.wake)
        await asyncio.sleep(LOOK_EVERY)
    return Ending((await link.read()).state, ended=True)

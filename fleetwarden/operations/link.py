"""A command's link to a fleet. It reads the state with or without a worker, and never hangs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from secrets import token_hex
from typing import TypeVar

from temporalio.client import (
    WorkflowExecutionStatus,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.service import RPCError

from fleetwarden.clients.temporal.connection import Connection, connect, could_hold_a_fleet, worker_is_polling
from fleetwarden.clients.temporal.storage import storage_trouble
from fleetwarden.clock import SystemClock
from fleetwarden.config.environment import Secrets, home
from fleetwarden.config.settings import FleetSettings, load_fleet_settings, load_settings
from fleetwarden.console import tell
from fleetwarden.domain.events.commands import WHOLE_COMMAND, obeyed
from fleetwarden.domain.events.holds import only_watches
from fleetwarden.domain.model.commands import Command, Receipt
from fleetwarden.domain.model.market import Rental
from fleetwarden.domain.model.payloads import as_json
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.worker import WorkerReport
from fleetwarden.errors import FleetwardenError, InputError, Unavailable
from fleetwarden.telemetry.logs import configure_logs
from workflows.control import FleetHandle, execution_status, fleet_handle, recorded_state
from workflows.fleet import FleetWorkflow
from workflows.reload import WORKER_QUERY

T = TypeVar("T")

QUERY_TIMEOUT = 5.0
LOOK_EVERY = 0.5
NO_WORKER = "No controller is running. Start one with `fleetwarden run` or `fleetwarden worker`."


class NoFleet(InputError):
    def __init__(self, name: str, billing: Sequence[Rental] = ()) -> None:
        text = f'The fleet "{name}" has not been started, so no controller is running. Try `fleetwarden run`.'
        if billing:
            costs = {r.id: r.host.price_per_hour if r.holds_gpu else r.host.disk_per_hour for r in billing}
            text = (
                f'The fleet "{name}" has no data here, but instances bill ${sum(costs.values()):.2f}/hr '
                f"under its label: {', '.join(f'{id} (${cost:.2f}/hr)' for id, cost in costs.items())}. "
                "If its controller runs elsewhere, use that. If it is gone, `fleetwarden run` takes charge, "
                "and `fleetwarden shutdown --drain --take-over` releases them."
            )
        super().__init__(text)


@dataclass(frozen=True, slots=True)
class Reading:
    state: FleetState
    worker_running: bool


@dataclass(frozen=True, slots=True)
class Delivery:
    receipt: Receipt
    reading: Reading  # just after the command

    @property
    def delays(self) -> list[str]:
        """Why it has no effect yet."""
        watching = "Another controller runs this fleet. This one only watches until you take over."
        waiting = f"{NO_WORKER} This is recorded, and takes effect before that controller does anything."
        return [watching] * only_watches(self.reading.state) + [waiting] * (not self.reading.worker_running)


@dataclass(frozen=True, slots=True)
class FleetLink:
    connection: Connection
    fleet: FleetSettings
    handle: FleetHandle
    running: bool  # the workflow, whether or not a worker serves it
    author: str = "command line"  # of the commands that it sends

    async def read(self) -> Reading:
        client = self.connection.client
        if await worker_is_polling(client, self.fleet.workflow_id):
            with suppress(RPCError, WorkflowQueryFailedError, TimeoutError):
                async with asyncio.timeout(QUERY_TIMEOUT):
                    state = await self.handle.query(
                        FleetWorkflow.state, rpc_timeout=timedelta(seconds=QUERY_TIMEOUT)
                    )
                return Reading(state, worker_running=True)
        return Reading(await recorded_state(client, await self.handle.fetch_history()), worker_running=False)

    async def send(self, name: str, *arguments: object) -> Delivery:
        """Raises InputError with the fleet's reason if it refuses."""
        if not self.running:
            raise InputError("The fleet's workflow has ended. Take it up again with `fleetwarden run`.")
        command = Command(name, tuple(as_json(arguments)), token_hex(8), self.author)
        receipt = await self._ask(command)
        delivery = Delivery(receipt, await self.read()) if receipt else await self._leave(command)
        if delivery.receipt.refused:
            raise InputError(delivery.receipt.text)
        return delivery

    async def _ask(self, command: Command) -> Receipt | None:
        if await worker_is_polling(self.connection.client, self.fleet.workflow_id):
            with suppress(RPCError, WorkflowUpdateFailedError, WorkflowUpdateRPCTimeoutOrCancelledError):
                return await self.handle.execute_update(
                    FleetWorkflow.command, command, rpc_timeout=timedelta(seconds=QUERY_TIMEOUT)
                )
        return None

    async def _leave(self, command: Command) -> Delivery:
        """As a signal, for the next worker. That has no reply, so the command is first tried here."""
        if urgent := command.name == "pause":  # it cannot be refused, even if the state cannot be read
            await self.handle.signal(WHOLE_COMMAND, command)
        reading = await self.read()
        state, receipt = obeyed(reading.state, replace(command, id="") if urgent else command)
        if not (urgent or receipt.refused):
            await self.handle.signal(WHOLE_COMMAND, command)
        return Delivery(receipt, replace(reading, state=state))

    async def wait_for(self, answer_in: Callable[[FleetState], T | None], patience: float = 60.0) -> T | None:
        """What the rounds make of a command. None if no worker runs, or it takes too long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while (reading := await self.read()).worker_running:
                    if (answer := answer_in(reading.state)) is not None:
                        return answer
                    await asyncio.sleep(LOOK_EVERY)
        return None

    async def ask_worker(self, patience: float = QUERY_TIMEOUT) -> WorkerReport | None:
        """None if no worker answers, or one of an earlier version."""
        if await worker_is_polling(self.connection.client, self.fleet.workflow_id):
            with suppress(RPCError, WorkflowQueryFailedError, TimeoutError):
                async with asyncio.timeout(patience):
                    report: WorkerReport = await self.handle.query(
                        WORKER_QUERY, result_type=WorkerReport, rpc_timeout=timedelta(seconds=patience)
                    )
                return report
        return None


@asynccontextmanager
async def temporal_errors(connection: Connection | None = None) -> AsyncIterator[None]:
    try:
        yield
    except RPCError as error:
        embedded = connection is not None and connection.embedded
        advice = (embedded and storage_trouble(home())) or "Check the server, and try again."
        raise Unavailable(f"Temporal failed: {one_line(error.message)}. {advice}") from None


@asynccontextmanager
async def open_fleet(config: Path, dry_run: bool = False) -> AsyncIterator[FleetLink]:
    fleet = load_fleet_settings(config)
    configure_logs(logging.ERROR)
    try:
        if not could_hold_a_fleet():
            raise NoFleet(fleet.name)
        async with connect(announce=tell) as connection, temporal_errors(connection):
            yield await find_fleet(connection, fleet, dry_run)
    except NoFleet:
        raise NoFleet(fleet.name, await _billing(config)) from None


async def read_fleet(config: Path, dry_run: bool) -> Reading:
    async with open_fleet(config, dry_run) as link:
        reading = await link.read()
    if not reading.worker_running:
        tell(f"{NO_WORKER} This is the last recorded state.")
    return reading


async def _billing(config: Path) -> list[Rental]:
    """What the provider lists under the fleet's label, if it can be asked."""
    from fleetwarden.providers.accounts import reading_accounts  # these imports take a while
    from fleetwarden.providers.inventory import Inventory

    with suppress(FleetwardenError, TimeoutError):
        settings = load_settings(config)
        async with reading_accounts(settings, Secrets()) as accounts, asyncio.timeout(3 * QUERY_TIMEOUT):
            roll = await Inventory(accounts, settings.fleet.name, SystemClock()).take()
        return [row.rental for row in roll.listed]
    return []


async def find_fleet(connection: Connection, fleet: FleetSettings, dry_run: bool) -> FleetLink:
    rehearsal = fleet.model_copy(update={"dry_run": True})
    # The real fleet wins whenever it exists, so that a pause can never go to the wrong one.
    for candidate in [rehearsal] if dry_run else [fleet, rehearsal]:
        handle = fleet_handle(connection.client, candidate)
        if (status := await execution_status(handle)) is not None:
            return FleetLink(connection, candidate, handle, status is WorkflowExecutionStatus.RUNNING)
    raise NoFleet(fleet.name)

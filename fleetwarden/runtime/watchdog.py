"""Watches a fleet's workflow from the controller's process, since a stuck one can raise no alert."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import structlog
from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.service import RPCError

from fleetwarden.clients.notifier import Notifier
from fleetwarden.clients.temporal.connection import Connection, has_step_under_way
from fleetwarden.clients.temporal.storage import database_trouble, disk_trouble, storage_trouble
from fleetwarden.config.settings import FleetSettings
from fleetwarden.domain.alerts.kinds import with_remedy
from fleetwarden.domain.model.state import Alert, FleetState
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import MINUTE, rough_duration
from fleetwarden.errors import FleetwardenError
from workflows import control
from workflows.effects import LONGEST_DIAGNOSIS
from workflows.fleet import FleetWorkflow

PATIENCE = timedelta(seconds=5)
LONGEST_LOOK = MINUTE
GRACE = MINUTE  # beyond two round intervals without a sign of life
DELIVER_EVERY = 30.0  # the notifier knows what each address has got, and repeats it by alerts.repeat
REPLAY_EVERY = 30.0
REMEMBER_EVERY = 30.0  # within a round
CHECK_EVERY = 20.0  # the database, or a hundred times as long as its last check took

log = structlog.get_logger()


class Watchdog:
    def __init__(
        self, connection: Connection, fleet: FleetSettings, notifier: Notifier, home: Path | None
    ) -> None:
        """`home` is the embedded server's, if that is in use."""
        self.ended = False  # the workflow is not running
        self.mishap: str | None = None  # how it ended, unless that was by `shutdown`
        self._connection = connection
        self._fleet = fleet
        self._notifier = notifier
        self._home = home
        self._handle = control.fleet_handle(connection.client, fleet)
        self._interval = fleet.round_interval
        self._allowance = 0.0  # for the diagnoses under way, which have histories of their own
        self._sign_of_life: object = None
        self._alive_at = time.monotonic()
        self._obstacle = ""
        self._alerts: dict[str, Alert] = {}
        self._delivered_at = self._replayed_at = self._woken_at = float("-inf")
        self._state: FleetState | None = None  # to go on from, if the embedded server's data is lost
        self._remembered: tuple[object, float] = (None, 0.0)  # at which sign of life, and when
        self._lost_at = self._check_at = float("-inf")
        self._checking: asyncio.Task[None] | None = None
        self._damage: str | None = None

    async def look(self) -> None:
        try:
            async with asyncio.timeout(LONGEST_LOOK):
                if await control.execution_status(self._handle) is None:
                    await self._after_its_loss()
                else:
                    await self._look_at_the_workflow()
        except (RPCError, TimeoutError, FleetwardenError, WorkflowQueryFailedError) as error:
            self._obstacle = f"Temporal fails ({one_line(str(error)) or 'no answer'}). Check the server."
        if self._home and time.monotonic() >= self._check_at:
            self._check_at = math.inf
            self._checking = asyncio.create_task(self._check(self._home))
        await self._tell(
            ended=self.mishap,
            stalled=await self._stall(),
            timer=self._late_timer(),
            disk=disk_trouble(self._home) if self._home else None,
            damaged=self._damage,
            deleted=self._loss(),
        )

    async def _check(self, home: Path) -> None:
        began = time.monotonic()
        self._damage = await asyncio.to_thread(database_trouble, home)
        self._check_at = time.monotonic() + max(CHECK_EVERY, 100 * (time.monotonic() - began))

    async def _after_its_loss(self) -> None:
        if self._home and self._sign_of_life and not self.ended:
            self._lost_at, self._damage = time.monotonic(), None
            await control.start_fleet(self._connection, self._fleet, rescued=self._state)
        else:
            self.ended = True
        self._alive_at = time.monotonic()

    def _loss(self) -> str | None:
        if time.monotonic() - self._lost_at > self._longest_silence():
            return None
        kept = "from the state in the controller's memory" if self._state else "from the instances' labels"
        return (
            f"Temporal's data in {self._home} was deleted. The fleet goes on {kept}, but its history is gone."
        )

    async def _remember(self, *, under_way: bool) -> None:
        sign, at = self._remembered
        if sign != self._sign_of_life and (not under_way or time.monotonic() - at >= REMEMBER_EVERY):
            self._remembered = (self._sign_of_life, time.monotonic())
            self._state = await self._handle.query(FleetWorkflow.state, rpc_timeout=PATIENCE)

    async def _look_at_the_workflow(self) -> None:
        seen = await self._handle.describe(rpc_timeout=PATIENCE)
        if seen.status not in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW):
            await self._after_its_end(seen)
            return
        self.ended, self.mishap = False, None
        pending = seen.raw_description
        beats = [each.last_heartbeat_time.seconds for each in pending.pending_activities]
        if (sign := (seen.run_id, seen.history_length, beats)) != self._sign_of_life:
            self._sign_of_life, self._alive_at = sign, time.monotonic()
        self._allowance = LONGEST_DIAGNOSIS.total_seconds() if pending.pending_children else 0.0
        self._obstacle = "Restart fleetwarden, and see the workflow in Temporal's UI."
        if pending.pending_workflow_task.attempt > 1:
            self._obstacle = (
                "The workflow's task keeps failing. Temporal's UI and the controller's log say why."
            )
            await self._renew()
        if self._is_late():  # `set` may have made the rounds rarer
            history = await self._handle.fetch_history()
            self._interval = (await control.recorded_state(self._connection.client, history)).interval
        under_way = has_step_under_way(seen)
        if self._is_late() and not under_way:  # its timer was set while the server's clock was ahead
            await self._handle.signal(FleetWorkflow.wake, rpc_timeout=PATIENCE)
            self._alive_at = self._woken_at = time.monotonic()
        if self._home and pending.pending_workflow_task.attempt <= 1:
            await self._remember(under_way=under_way)

    def _late_timer(self) -> str | None:
        if time.monotonic() - self._woken_at > 2 * self._longest_silence():
            return None
        return "Temporal's timer did not fire, so the controller began the round."

    async def _renew(self) -> None:
        if time.monotonic() - self._replayed_at >= REPLAY_EVERY:
            self._replayed_at = time.monotonic()
            await control.renew_unless_it_replays(self._connection, self._fleet)

    async def _after_its_end(self, seen: WorkflowExecutionDescription) -> None:
        self._alive_at = time.monotonic()
        run = self._connection.client.get_workflow_handle(seen.id, run_id=seen.run_id)
        reason = await control.termination_reason(run)
        if reason == control.NO_REPLAY:  # a worker is halfway through renewing it, or died there
            await control.start_fleet(self._connection, self._fleet)
            return
        self.ended = True
        if (
            seen.status
            and seen.status is not WorkflowExecutionStatus.COMPLETED
            and reason != control.SHUT_DOWN
        ):
            how = seen.status.name.lower()
            self.mishap = f"The fleet's workflow has ended ({how}). Its instances go on billing."

    def _is_late(self) -> bool:
        return time.monotonic() - self._alive_at > self._longest_silence()

    def _longest_silence(self) -> float:
        return 2 * self._interval + GRACE + self._allowance

    async def _stall(self) -> str | None:
        if not self._is_late():
            return None
        if known := self._alerts.get("stalled"):
            return known.text
        storage = await asyncio.to_thread(storage_trouble, self._home) if self._home else None
        silence = rough_duration(time.monotonic() - self._alive_at)
        return f"Rounds stopped {silence} ago, and the instances go on billing. {storage or self._obstacle}"

    async def _tell(self, **conditions: str | None) -> None:
        now, before = time.time(), self._alerts
        self._alerts = {
            key: replace(before[key], text=text) if key in before else Alert(key, text, raised_at=now)
            for key, text in conditions.items()
            if text
        }
        new = [alert for key, alert in self._alerts.items() if key not in before]
        if "stalled" in before and "stalled" not in self._alerts and not self.ended:
            new.append(Alert("resumed", "Rounds go on again.", costs_money=False, raised_at=now))
        for alert in new:
            log.warning(with_remedy(alert).text, alert=alert.key)
        if new or (self._alerts and time.monotonic() - self._delivered_at >= DELIVER_EVERY):
            self._delivered_at = time.monotonic()
            due = {**self._alerts, **{alert.key: alert for alert in new}}
            await self._notifier.send([with_remedy(alert) for alert in due.values()], now)


async def alert_that_it_cannot_start(notifier: Notifier, why: str, stamp: Path, repeat: float) -> None:
    """A service manager tries again within seconds, so the time of the last alert is kept on a file."""
    now = time.time()
    with suppress(OSError):
        if now - stamp.stat().st_mtime < repeat:
            return
    text = f"fleetwarden cannot start, and the instances go on billing. {why}"
    alert = with_remedy(Alert("no_start", text, raised_at=now))
    if notifier.destinations and await notifier.send([alert], now):
        with suppress(OSError):
            stamp.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stamp.touch()

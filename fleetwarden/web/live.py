"""One reader of the fleet for all open pages. While nobody looks, it reads nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import structlog
from temporalio.service import RPCError

from fleetwarden.clients.temporal.connection import has_step_under_way, worker_is_polling
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import MINUTE
from fleetwarden.errors import FleetwardenError
from fleetwarden.web.backend import Backend, Fleet
from fleetwarden.web.rounds import RoundCache

POLL_EVERY = 0.25  # for the length of the workflow's history
LOOK_EVERY = 10.0  # for what history does not show, such as the worker's end
RIGHT_OF_WAY = 2.0  # for a round. One that takes longer is waiting for a host or a model
WAIT_FOR_ROUNDS = 1.0  # so that a new state and its round reach the pages together
RETRY_AFTER = 2.0
RETRY_LOOKUP_AFTER = 30.0
READ_TIMEOUT = 20.0
IDLE_AFTER = 5 * MINUTE
BRIEFLY = 0.3  # a page waits this long for a slow part, and then shows without it
LARGE = 50  # instances. Their history takes too long to wait for
HEAD_START = 1.0  # of a large fleet's first page, before history is read
MOST_LOOKUPS = 64
REST = 10  # a look-up is repeated no sooner than this many times as long as it took
LONGEST_REST = MINUTE

T = TypeVar("T")

log = structlog.get_logger()


@dataclass(slots=True)
class Lookup(Generic[T]):
    """Something slow to read. The last value shows while the next is read."""

    value: T | None = None
    error: str = ""
    done: bool = False  # at least once
    at: float = 0.0  # when the reading of `value` began, by the fleet's clock
    stamp: object = None
    task: asyncio.Task[None] | None = None
    not_before: float = 0.0

    @property
    def under_way(self) -> bool:
        return self.task is not None and not self.task.done()


def explained(error: Exception) -> str:
    if isinstance(error, FleetwardenError):
        return str(error)
    if isinstance(error, RPCError):
        return f"Temporal failed: {one_line(error.message)}"
    if isinstance(error, TimeoutError):
        return "Temporal does not answer."
    log.error("The dashboard failed.", exc_info=error)
    return "The dashboard failed. Its log has the cause."


def is_late(fleet: Fleet, now: float) -> bool:
    return 0 < fleet.state.now < now - 2 * fleet.state.interval - 2 * MINUTE


class Feed:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._task: asyncio.Task[None] | None = None
        self._wanted_at = 0.0
        self._ready, self._changed = asyncio.Event(), asyncio.Event()
        self._turn = asyncio.Event()  # clear while the worker plays a round
        self._reading = asyncio.Lock()
        self._lookups: dict[Hashable, Lookup[Any]] = {}
        self._shown: object = None
        self.fleet: Fleet | None = None
        self.past: RoundCache | None = None
        self.trouble = ""  # why `fleet` is missing or old
        self.version = time.time_ns() // 1000  # so that a page notices a restart too

    async def want(self) -> None:
        """Returns once there is something to show."""
        self._wanted_at = time.monotonic()
        if self._task is None or self._task.done():
            self._ready.clear()
            self._task = asyncio.create_task(self._run())
        await self._ready.wait()

    async def rounds_back_to(self, seconds: float) -> None:
        if self.past and self.fleet:
            self.past.reach = max(self.past.reach, seconds)
            if not self._is_large():
                await self.past.catch_up(self.fleet, BRIEFLY)

    async def change_from(self, version: int, patience: float) -> None:
        if version == self.version:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), patience)

    def announce(self) -> None:
        self.version += 1
        self._changed.set()
        self._changed = asyncio.Event()

    async def refresh(self) -> None:
        async with self._reading, asyncio.timeout(READ_TIMEOUT):
            fleet = await self._backend.read()
            if self.past:
                await self.past.catch_up(fleet, WAIT_FOR_ROUNDS if self.past.settled else 0.0)
            self._show(fleet)

    async def look_up(
        self,
        key: Hashable,
        stamp: object,
        read: Callable[[], Awaitable[T]],
        *,
        quietly: bool = False,
        rest: int = REST,
    ) -> Lookup[T]:
        """Reads again when `stamp` has changed. Open pages are told when it has, unless `quietly`."""
        found = self._lookups[key] = self._lookups.pop(key, Lookup())  # last, as the most recently used
        if len(self._lookups) > MOST_LOOKUPS and (task := self._lookups.pop(next(iter(self._lookups))).task):
            task.cancel()
        retry = bool(found.error) and time.monotonic() > found.not_before + RETRY_LOOKUP_AFTER
        if found.task is None or (found.task.done() and (retry or found.stamp != stamp)):
            found.stamp, found.task = stamp, asyncio.create_task(self._fill(found, read, quietly, rest))
            await asyncio.wait([found.task], timeout=BRIEFLY)
        return found

    async def aclose(self) -> None:
        tasks = [task for task in (self._task, *(each.task for each in self._lookups.values())) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self.past:
            await self.past.aclose()

    async def _fill(
        self, found: Lookup[T], read: Callable[[], Awaitable[T]], quietly: bool, rest: int
    ) -> None:
        await asyncio.sleep(found.not_before - time.monotonic())
        began, at = time.monotonic(), self._backend.clock.now()
        try:
            found.value, found.error, found.at = await read(), "", at
        except Exception as error:
            found.error = explained(error)
        found.done = True
        if not quietly:
            found.not_before = time.monotonic() + min(rest * (time.monotonic() - began), LONGEST_REST)
            self.announce()

    async def _run(self) -> None:
        while not self._is_idle():
            try:
                await self._watch()
            except Exception as error:
                if (trouble := explained(error)) != self.trouble:
                    self.trouble = trouble
                    self.announce()
                self._ready.set()
                await asyncio.sleep(RETRY_AFTER)
        self._turn.set()

    async def _watch(self) -> None:
        """Until nobody looks, or another workflow is the fleet. It needs no worker, and writes nothing."""
        await self.refresh()
        assert self.fleet
        client, workflow_id = self._backend.connection.client, self.fleet.workflow_id
        if self.past and self.past.workflow_id != workflow_id:
            await self.past.aclose()
            self.past = None
        past = self.past = self.past or RoundCache(client, workflow_id, self._turn)
        self._ready.set()
        if self._is_large():
            await asyncio.sleep(HEAD_START)
        seen, looked_at, turn_at = None, time.monotonic(), time.monotonic()
        while not self._is_idle() and self.fleet.workflow_id == workflow_id:
            past.raise_failure()
            await past.catch_up(self.fleet)
            async with asyncio.timeout(READ_TIMEOUT):
                described = await client.get_workflow_handle(workflow_id).describe()
            progress, now = (described.run_id, described.history_length), time.monotonic()
            if has_step_under_way(described) and self.fleet.worker_running and now < turn_at + RIGHT_OF_WAY:
                self._turn.clear()
            else:
                self._turn.set()
                if progress != seen or now > looked_at + LOOK_EVERY:
                    # Without a worker a reading takes the whole run's history, so it waits for a reason.
                    if (
                        progress != seen
                        or self.fleet.worker_running
                        or await worker_is_polling(client, workflow_id)
                    ):
                        await self.refresh()
                    seen, looked_at = progress, now
                turn_at = time.monotonic()
                self._show(self.fleet)
            await asyncio.sleep(POLL_EVERY)

    def _show(self, fleet: Fleet) -> None:
        shown = (fleet, is_late(fleet, self._backend.clock.now()), self.past and self.past.version)
        if shown != self._shown or self.trouble:
            self.fleet, self._shown, self.trouble = fleet, shown, ""
            self.announce()

    def _is_large(self) -> bool:
        return self.fleet is not None and len(self.fleet.state.instances) > LARGE

    def _is_idle(self) -> bool:
        return time.monotonic() - self._wanted_at > IDLE_AFTER

"""The fleet's rounds, read from history once for all pages and kept in memory."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from temporalio.client import Client

from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.market import at_provider
from fleetwarden.domain.model.messages import Step
from fleetwarden.domain.model.units import DAY
from fleetwarden.history.costs.statements import Statement, statement_of
from fleetwarden.history.store.archive import Archive
from fleetwarden.history.store.details import gpu_load_in
from fleetwarden.history.store.rounds import PastRound, newest_rounds, took_effect
from fleetwarden.web.backend import Fleet

MOST_ROUNDS = 20_000
AT_FULL_SPEED = 360  # rounds, which is more than a day
SHOW_EVERY = 2.0  # during a long walk


@dataclass(slots=True)
class Trace:
    """What the rounds say of an instance, which outlasts its place in the state."""

    id: int
    at: float = 0.0  # of the last round that had news of it
    gpu: str = ""
    destroy: Step | None = None


class RoundCache:
    def __init__(self, client: Client, workflow_id: str, turn: asyncio.Event) -> None:
        self._client, self.workflow_id = client, workflow_id
        self._turn = turn  # clear while the worker plays a round
        self._known: dict[tuple[int, float], Statement] = {}
        self._walk: asyncio.Task[None] | None = None
        self._walked_for: tuple[int, bool] | None = None  # the fleet's round, and whether it was running
        self._whole_from: tuple[int, float] | None = None  # no round is missing behind this one
        self._covered = 0.0
        self.reach = DAY  # how far back from the newest round the pages have asked for
        self.rounds: list[Statement] = []  # newest first
        self.traces: dict[int, Trace] = {}  # by instance
        self.gpu_load: Mapping[int, int | None] = {}
        self.version = 0

    @property
    def settled(self) -> bool:
        return self._covered >= self.reach

    def archive(self) -> Archive:
        return Archive(self._client, self.workflow_id)

    async def read_rounds(self) -> AsyncIterator[PastRound]:
        """Newest first. Under `run` we share a process with the worker, so a long walk waits for its turn."""
        count = 0
        async for each in newest_rounds(self.archive()):
            yield each
            if (count := count + 1) > AT_FULL_SPEED:
                await self._turn.wait()

    async def catch_up(self, fleet: Fleet, patience: float = 0.0) -> None:
        """Starts to read the rounds that are missing, and waits that long for them."""
        wanted = (fleet.state.round, fleet.running)
        if (wanted != self._walked_for or not self.settled) and self._walk is None:
            self._walk = asyncio.create_task(self._walk_back(wanted, self.reach))
        if self._walk and patience:
            await asyncio.wait([self._walk], timeout=patience)

    def raise_failure(self) -> None:
        """Of the last walk. The next `catch_up` then tries again."""
        if (walk := self._walk) and walk.done():
            self._walk = None
            walk.result()

    async def aclose(self) -> None:
        if self._walk:
            self._walk.cancel()
            await asyncio.gather(self._walk, return_exceptions=True)

    async def _walk_back(self, wanted: tuple[int, bool], reach: float) -> None:
        newest_at, whole_from, count, shown_at = None, None, 0, time.monotonic()
        covered = math.inf  # unless the walk stops before history's beginning
        async for each in self.read_rounds():
            if (statement := statement_of(each)) is None:
                continue
            if newest_at is None:
                newest_at, self.gpu_load = each.at, await gpu_load_in(self.archive(), each)
            key = (each.number, each.at)
            self._trace(statement)
            self._known[key] = statement.without_instances()
            whole_from = whole_from or (key if each.record else None)
            if key == self._whole_from and self._covered >= reach:
                covered = self._covered
                break
            if each.at < newest_at - reach:
                covered = reach
                break
            if (count := count + 1) >= MOST_ROUNDS:
                break
            if time.monotonic() > shown_at + SHOW_EVERY:
                shown_at = time.monotonic()
                self._publish()
        self._walk, self._walked_for, self._whole_from, self._covered = None, wanted, whole_from, covered
        self._publish()

    def _trace(self, statement: Statement) -> None:
        terms = statement.billing.terms if statement.billing else {}
        steps = {step.instance_id: step for step in statement.steps if step.instance_id and took_effect(step)}
        for id in {*terms, *steps, *(statement.record.changed if statement.record else ())}:
            trace = self.traces.setdefault(id, Trace(id))
            trace.at = max(trace.at, statement.at)
            if id in terms:
                trace.gpu = at_provider(terms[id].gpu_name, terms[id].provider)
            if id in steps and steps[id].action is Action.DESTROY:
                trace.destroy = steps[id]

    def _publish(self) -> None:
        self._known = {key: self._known[key] for key in sorted(self._known, reverse=True)[:MOST_ROUNDS]}
        self.rounds = list(self._known.values())
        self.version += 1

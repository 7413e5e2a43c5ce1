"""Fetches a fleet's runs from Temporal, newest first. No worker is needed."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowHandle, WorkflowHistoryEventFilterType
from temporalio.service import RPCError, RPCStatusCode

from fleetwarden.history.store.recaps import Skim, read_skim
from fleetwarden.history.store.runs import Run, decoded, read_run

RPC_TIMEOUT = timedelta(seconds=30)
PAGE = 1000  # events
MOST_AT_ONCE = 6  # runs

OLDER_RUNS_LOST = "Older runs have passed Temporal's retention or were deleted, so their rounds are missing."

R = TypeVar("R", bound=Run | Skim)


async def fetch_run(client: Client, workflow_id: str, run_id: str, wanted: Collection[str]) -> Run | None:
    """None if Temporal no longer holds it."""
    handle = client.get_workflow_handle(workflow_id, run_id=run_id)
    events = await _events(handle, WorkflowHistoryEventFilterType.ALL_EVENT)
    return None if events is None else await read_run(run_id, events, wanted, client.data_converter)


async def _events(
    handle: WorkflowHandle[Any, Any], which: WorkflowHistoryEventFilterType
) -> list[HistoryEvent] | None:
    events = handle.fetch_history_events(page_size=PAGE, event_filter_type=which, rpc_timeout=RPC_TIMEOUT)
    try:
        return [event async for event in events]
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            return None
        raise


class Archive:
    def __init__(self, client: Client, workflow_id: str) -> None:
        self._client = client
        self._workflow_id = workflow_id
        self._newest = ""
        self.runs_lost = False  # as far as the walk has come

    def runs(self, wanted: Collection[str]) -> AsyncIterator[Run]:
        return self._walk(partial(self.fetch, wanted=wanted))

    def skimmed(self, wanted: Collection[str]) -> AsyncIterator[Run | Skim]:
        """Like `runs`, but one that left a recap is not fetched."""

        async def skim_or_fetch(run_id: str) -> Run | Skim | None:
            # The newest has handed nothing on, and asking for its last event would wait for one.
            skim = None if run_id == self._newest else await self._skim(run_id)
            return skim or await self.fetch(run_id, wanted)

        return self._walk(skim_or_fetch)

    async def fetch(self, run_id: str, wanted: Collection[str]) -> Run | None:
        return await fetch_run(self._client, self._workflow_id, run_id, wanted)

    async def _walk(self, read: Callable[[str], Awaitable[R | None]]) -> AsyncIterator[R]:
        """Only the server's list links a fleet that was started again to its earlier runs.

        That list lags, so the newest run and the links of continue-as-new are added to it.
        """
        listed = await self._listed()
        handle = self._client.get_workflow_handle(self._workflow_id)
        self._newest = (await handle.describe(rpc_timeout=RPC_TIMEOUT)).run_id
        ahead = list(dict.fromkeys([self._newest, *listed]))
        known, oldest, at_once = set(ahead), None, 1
        fetched: dict[str, R | None] = {}
        while ahead:
            if ahead[0] not in fetched:
                batch = [run_id for run_id in ahead[:at_once] if run_id not in fetched]
                fetched |= zip(batch, await asyncio.gather(*map(read, batch)), strict=True)
                at_once = min(2 * at_once, MOST_AT_ONCE)  # most walks end after a run or two
            run = fetched.pop(ahead.pop(0))
            if run is None:
                self.runs_lost = True
                continue
            if run.continues and run.continues not in known:
                known.add(run.continues)
                ahead.insert(0, run.continues)
            yield (oldest := run)
        first = await self.fetch(oldest.run_id, ()) if isinstance(oldest, Skim) else oldest
        # A fleet's very first run starts from a state that has observed nothing.
        self.runs_lost |= isinstance(first, Run) and first.first_state().now > 0

    async def _skim(self, run_id: str) -> Skim | None:
        handle = self._client.get_workflow_handle(self._workflow_id, run_id=run_id)
        last_only = WorkflowHistoryEventFilterType.CLOSE_EVENT
        for event in await _events(handle, last_only) or ():
            next_input = event.workflow_execution_continued_as_new_event_attributes.input
            for data in await decoded(next_input, self._client.data_converter):
                return read_skim(run_id, data)
        return None

    async def _listed(self) -> list[str]:
        quoted = self._workflow_id.replace("\\", "\\\\").replace("'", "\\'")
        listing = self._client.list_workflows(f"WorkflowId = '{quoted}'", rpc_timeout=RPC_TIMEOUT)
        found = [execution async for execution in listing]
        return [e.run_id for e in sorted(found, key=lambda e: e.start_time, reverse=True)]

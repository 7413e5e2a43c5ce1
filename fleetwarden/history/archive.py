"""Fetches a fleet's runs from Temporal, newest first. No worker is needed."""

from collections.abc import AsyncIterator, Collection
from datetime import timedelta

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from fleetwarden.history.runs import Run, read_run

RPC_TIMEOUT = timedelta(seconds=30)
PAGE = 1000  # events

OLDER_RUNS_LOST = "Older runs have passed Temporal's retention or were deleted, so their rounds are missing."


async def fetch_run(client: Client, workflow_id: str, run_id: str, wanted: Collection[str]) -> Run | None:
    """None if Temporal no longer holds it."""
    handle = client.get_workflow_handle(workflow_id, run_id=run_id)
    try:
        events = [e async for e in handle.fetch_history_events(page_size=PAGE, rpc_timeout=RPC_TIMEOUT)]
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            return None
        raise
    return read_run(run_id, events, wanted)


class Archive:
    def __init__(self, client: Client, workflow_id: str) -> None:
        self._client = client
        self._workflow_id = workflow_id
        self.runs_lost = False  # as far as the walk has come

    async def runs(self, wanted: Collection[str]) -> AsyncIterator[Run]:
        """Only the server's list links a fleet that was started again to its earlier runs.

        That list lags, so the newest run and the links of continue-as-new are added to it.
        """
        known = await self._listed()
        handle = self._client.get_workflow_handle(self._workflow_id)
        newest = (await handle.describe(rpc_timeout=RPC_TIMEOUT)).run_id
        ahead, oldest = list(dict.fromkeys([newest, *known])), None
        known = list(ahead)
        while ahead:
            run = await fetch_run(self._client, self._workflow_id, ahead.pop(0), wanted)
            if run is None:
                self.runs_lost = True
                continue
            if run.continues and run.continues not in known:
                known.append(run.continues)
                ahead.insert(0, run.continues)
            yield (oldest := run)
        # A fleet's very first run starts from a state that has observed nothing.
        self.runs_lost |= oldest is not None and oldest.first_state().now > 0

    async def _listed(self) -> list[str]:
        quoted = self._workflow_id.replace("\\", "\\\\").replace("'", "\\'")
        listing = self._client.list_workflows(f"WorkflowId = '{quoted}'", rpc_timeout=RPC_TIMEOUT)
        found = [execution async for execution in listing]
        return [e.run_id for e in sorted(found, key=lambda e: e.start_time, reverse=True)]

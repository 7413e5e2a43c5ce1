"""What the examples' runs share: they give orders, and wait until the fleet shows something."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from examples.terminal import Stuck, Terminal
from fleetwarden.console import tell
from fleetwarden.domain.views.status import InstanceStatus, Status

PATIENCE = 300.0  # seconds, for each step


class Play:
    def __init__(self, terminal: Terminal) -> None:
        self.figures: dict[str, str] = {}
        self._terminal = terminal
        self._began_at, self._shown = time.time(), ""
        self._status: Status | None = None

    @property
    def _instances(self) -> tuple[InstanceStatus, ...]:
        return self._status.instances if self._status else ()

    def _rollout_is(self, stage: str) -> bool:
        return bool(self._status and self._status.rollout and self._status.rollout.stage == stage)

    async def _start_rollout(self, image: str) -> None:
        self._tell(f"{image} is rolled out.")
        self._terminal.edit({"workload": {"image": image}})
        await self._order("reload")
        await self._order("rollout", "start", "--batch", "2")
        await self._look()

    async def _order(self, *words: str) -> Any:
        code, document = await self._terminal.ask(*words)
        if code:
            raise Stuck(f"`fleetwarden {' '.join(words)}` failed: {document}")
        return document

    async def _timed(self, what: str, holds: Callable[[], object]) -> None:
        began_at = time.time()
        await self._until(what.lower(), holds)
        self.figures[what] = f"{time.time() - began_at:.0f} s"

    async def _until(self, what: str, holds: Callable[[], object]) -> None:
        deadline = time.time() + PATIENCE
        while not holds():
            if time.time() > deadline:
                raise Stuck(f"Waited {PATIENCE:.0f} s in vain for {what}.")
            self._terminal.check_processes()
            await asyncio.sleep(1)
            await self._look()

    async def _look(self) -> None:
        self._status = await self._terminal.status() or self._status
        shown = ", ".join(f"{i.id} {i.stage}" + f" ({i.note[:60]})" * bool(i.note) for i in self._instances)
        if shown != self._shown:
            self._shown = shown
            self._tell(f"  {shown or 'no instances'}")

    def _tell(self, text: str) -> None:
        tell(f"{time.time() - self._began_at:4.0f} s  {text}")

"""The gateway's processes and their private folder. Both go when the gateway does, even after `kill -9`."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

# Its input closes when we end, however that happens. It then ends its whole process group.
_GUARD = 'read -r _; rm -rf "$0"; kill -9 0'


@dataclass(slots=True)
class Children:
    folder: Path  # no other user can enter it, and its name is short enough for sockets
    group: int
    alive: list[asyncio.subprocess.Process] = field(default_factory=list)

    async def start(self, *words: str, **env: str) -> asyncio.subprocess.Process:
        process = await asyncio.create_subprocess_exec(
            *words,
            cwd=self.folder,
            env=env,
            process_group=self.group,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
        )
        self.alive = [process, *(each for each in self.alive if each.returncode is None)]
        return process

    @asynccontextmanager
    async def running(self, *words: str) -> AsyncIterator[asyncio.subprocess.Process]:
        process = await self.start(*words)
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


@asynccontextmanager
async def guarded() -> AsyncIterator[Children]:
    folder = tempfile.mkdtemp(prefix="fleetwarden-")
    guard = await asyncio.create_subprocess_exec("/bin/sh", "-c", _GUARD, folder, process_group=0, stdin=PIPE)
    children = Children(Path(folder), guard.pid)
    try:
        yield children
    finally:
        await guard.communicate(b"\n")
        await asyncio.gather(*(each.wait() for each in children.alive))

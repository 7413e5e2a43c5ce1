"""Locks between processes. The kernel frees them when their holder dies, however it dies."""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import BinaryIO


def _try_lock(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@asynccontextmanager
async def locked(path: Path, *, shared: bool = False) -> AsyncIterator[BinaryIO]:
    """Waits for the lock. A child process that inherits the file keeps the lock after the block ends."""
    with path.open("ab") as file:
        while not _try_lock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
            await asyncio.sleep(0.02)
        yield file


def is_locked(path: Path) -> bool:
    with path.open("ab") as file:
        return not _try_lock(file, fcntl.LOCK_EX)


def is_locked_exclusively(path: Path) -> bool:
    """Unlike `is_locked`, several processes can ask this at once without seeing each other."""
    with path.open("ab") as file:
        return not _try_lock(file, fcntl.LOCK_SH)

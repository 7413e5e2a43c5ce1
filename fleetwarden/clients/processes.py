"""The signals that this process gets, and the programs that it starts."""

import asyncio
import os
import shutil
import signal
import time
from collections.abc import Callable

from fleetwarden.errors import InputError

_PACKAGES = {"haproxy": "haproxy", "ssh": "openssh-client"}


def stop_signal(*also: signal.Signals) -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, *also):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def find_program(name: str) -> str:
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/usr/local/sbin"])
    if found := shutil.which(name, path=path):
        return found
    raise InputError(f"`{name}` is not on the PATH. Install it, as with `apt install {_PACKAGES[name]}`.")


def plain_environment(*also: str) -> dict[str, str]:
    """A short list of what may pass to a child, since any other variable could be a secret."""
    return {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR", "TZ", *also) if name in os.environ}


async def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """False if the time ran out first."""
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return bool(met)

"""Where Temporal's command line is, and how it is told to be our server."""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fleetwarden.clients.conda import ensure_program
from fleetwarden.clients.processes import plain_environment
from fleetwarden.clients.temporal.storage import DATABASE, back_up, written_by
from fleetwarden.errors import FleetwardenError, InputError

PACKAGE = "temporalio-cli>=1.7,<2"
SEARCH_ATTRIBUTES = {"FleetName": "Keyword", "InstanceId": "Int", "Verdict": "Keyword"}

# For simulations only: the pragma may lose the latest commits in a power cut.
_FAST = (
    "--sqlite-pragma=synchronous=NORMAL",
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
    "--dynamic-config-value=history.timerProcessorMaxPollRPS=1000",
    '--dynamic-config-value=history.timerProcessorMaxTimeShift="10ms"',
    '--dynamic-config-value=history.workflowIdReuseMinimalInterval="0s"',
)


async def find_cli(announce: Callable[[str], None]) -> Path:
    if named := os.environ.get("FLEETWARDEN_TEMPORAL_CLI", "").strip():
        if found := shutil.which(Path(named).expanduser()):
            return Path(found).absolute()
        raise InputError(
            f"FLEETWARDEN_TEMPORAL_CLI names {named}, which is not a program. "
            "Point it at Temporal's command line, or unset it."
        )
    if found := shutil.which("temporal"):
        return Path(found).absolute()
    return await ensure_program(PACKAGE, "temporal", announce)


async def cli_for(home: Path, announce: Callable[[str], None]) -> tuple[Path, int]:
    """The program and its server's version. The version that wrote the database is preferred.

    Another version may change the file for good, so the database is backed up first.
    """
    cli, wanted = await find_cli(announce), written_by(home)
    version = await _server_version(cli)
    if wanted and version != wanted and not os.environ.get("FLEETWARDEN_TEMPORAL_CLI", "").strip():
        with suppress(FleetwardenError):
            own = await ensure_program(PACKAGE, "temporal", announce)
            if await _server_version(own) == wanted:
                return own, wanted
    copy = home / f"before-{_dotted(version)}.db"
    if wanted and version != wanted and not copy.exists():  # a second try must not replace the good copy
        await asyncio.to_thread(back_up, home, copy)
        announce(f"Temporal changes from {_dotted(wanted)} to {_dotted(version)}. A backup is in {copy}.")
    return cli, version


async def _server_version(cli: Path) -> int:
    """1.31.0 is 1031000, and 0 is unknown."""
    process = await asyncio.create_subprocess_exec(
        cli, "--version", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=server_environment()
    )
    found = re.search(rb"Server (\d{1,3})\.(\d{1,3})\.(\d{1,3})", (await process.communicate())[0])
    return int("".join(f"{int(part):03}" for part in found.groups())) if found else 0


def _dotted(version: int) -> str:
    return f"{version // 10**6}.{version // 1000 % 1000}.{version % 1000}"


def server_arguments(port: int, ui_port: int, *, fast: bool) -> list[str]:
    """The database is in the working directory: its path goes into a URL, which not every path survives."""
    return [
        "server",
        "start-dev",
        "--ip=127.0.0.1",
        f"--port={port}",
        f"--ui-port={ui_port}",
        f"--db-filename={DATABASE}",
        "--sqlite-pragma=journal_mode=WAL",
        *(f"--search-attribute={name}={kind}" for name, kind in SEARCH_ATTRIBUTES.items()),
        *(_FAST if fast else ()),
    ]


def server_environment() -> dict[str, str]:
    return plain_environment() | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}

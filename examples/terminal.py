"""What the examples share: they start fleetwarden's processes as a person would, in a folder of their own."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import tomlkit
import typer
from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from fleetwarden.clients.temporal.connection import connect
from fleetwarden.config.settings import load_fleet_settings
from fleetwarden.console import tell
from fleetwarden.domain.views.status import Status
from fleetwarden.errors import FleetwardenError, InputError, Unavailable
from fleetwarden.sim.containers.engine import Engine
from workflows.control import FleetHandle, fleet_handle
from workflows.fleet import FleetWorkflow

FLEETWARDEN = str(Path(sys.executable).with_name("fleetwarden"))
CONFIG = "simulator.toml"
DEFAULT_BASE = "docker.io/library/debian:bookworm-slim"
# Whoever runs this may have a real account or server in their environment.
NOT_PASSED_ON = ("TEMPORAL_", "OTEL_", "VAST_", "OPENAI_", "FLEETWARDEN_")

T = TypeVar("T")


class Stuck(Exception):
    pass


class Terminal:
    def __init__(self, folder: Path, exits: AsyncExitStack) -> None:
        self.folder, self.exits = folder, exits
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(NOT_PASSED_ON)}
        self.env["FLEETWARDEN_HOME"] = str(folder / "home")
        self.container_prefix = self.container_label = ""
        self._running: dict[str, asyncio.subprocess.Process] = {}
        self._fleet: FleetHandle | None = None

    async def start(self, name: str, *words: str) -> asyncio.subprocess.Process:
        """It runs until the terminal closes, and writes NAME.log."""
        process = self._running[name] = await self._spawn(name, *words)
        self.exits.push_async_callback(_end, process)
        return process

    async def ask(self, *words: str) -> tuple[int | None, Any]:
        """The exit code and the document of a fleetwarden command."""
        process = await self._spawn(words[0], FLEETWARDEN, *words, "--config", CONFIG, "--json")
        output, _ = await process.communicate()
        return process.returncode, json.loads(output)

    async def simulate(self, engine: Engine) -> None:
        """Serves the workload of the folder's fleetwarden.toml."""
        words = ("simulate", "--containers", "--engine", engine.name, "--json")
        simulator, served = await self.start("simulator", FLEETWARDEN, *words), {}
        assert simulator.stdout
        with suppress(asyncio.IncompleteReadError):
            served = json.loads(await simulator.stdout.readuntil(b"\n}\n"))
        if "url" not in served:
            raise Unavailable(f"The simulator did not start: {(self.folder / 'simulator.log').read_text()}")
        self.env["VAST_API_KEY"] = served["api_key"]
        self.container_prefix, self.container_label = served["container_prefix"], served["container_label"]

    def edit(self, sections: Mapping[str, Mapping[str, Any]]) -> None:
        """Changes the file that the simulator wrote."""
        config: Any = tomlkit.parse((self.folder / CONFIG).read_text())
        for section, values in sections.items():
            config.setdefault(section, tomlkit.table()).update(values)
        (self.folder / CONFIG).write_text(tomlkit.dumps(config))

    async def run_fleet(self) -> None:
        temporal = await self.exits.enter_async_context(
            connect(announce=lambda _: None, home=self.folder / "home")
        )
        await self.start("controller", FLEETWARDEN, "run", "--config", CONFIG)
        self._fleet = fleet_handle(temporal.client, load_fleet_settings(self.folder / CONFIG))

    async def status(self) -> Status | None:
        """None while the controller is not up yet, or is busy."""
        if self._fleet is None or "controller" not in self._running:
            return None
        with suppress(RPCError, WorkflowQueryFailedError):
            return await self._fleet.query(FleetWorkflow.status, rpc_timeout=timedelta(seconds=5))
        return None

    async def kill(self, name: str) -> None:
        process = self._running.pop(name)
        process.kill()
        await process.wait()

    def check_processes(self) -> None:
        for name, process in self._running.items():
            if process.returncode is not None:
                raise Stuck(f"The {name} has ended; see {name}.log.")

    async def containers_left(self, engine: Engine) -> int:
        for _ in range(30):  # a destroy is carried out after its reply
            if not (left := len(await engine.labelled(self.container_label))):
                break
            await asyncio.sleep(1)
        return left

    async def _spawn(self, name: str, *words: str) -> asyncio.subprocess.Process:
        with (self.folder / f"{name}.log").open("ab") as log:
            return await asyncio.create_subprocess_exec(
                *words, cwd=self.folder, env=self.env, stdout=subprocess.PIPE, stderr=log
            )


@asynccontextmanager
async def open_terminal(wanted: Path | None) -> AsyncIterator[Terminal]:
    folder = (wanted or Path(tempfile.mkdtemp(prefix="fleetwarden-example-"))).absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Name a new or empty folder with --folder.")
    folder.mkdir(parents=True, exist_ok=True)
    tell(f"To look on: cd {folder} && FLEETWARDEN_HOME=home fleetwarden status --config {CONFIG}")
    async with AsyncExitStack() as exits:
        yield Terminal(folder, exits)


def run_example(work: Coroutine[Any, Any, T]) -> T:
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # so that it cleans up
    try:
        return asyncio.run(work)
    except (FleetwardenError, Stuck) as error:
        tell(str(error))
        raise typer.Exit(1 if isinstance(error, Stuck) else 2) from None


def run_tool(*words: str | Path) -> None:
    try:
        subprocess.run(words, stdout=sys.stderr, check=True)
    except FileNotFoundError:
        raise InputError(f"The set-up needs {words[0]}. Install it, and put it on PATH.") from None
    except subprocess.CalledProcessError:
        raise Unavailable(f"`{words[0]} {words[1]}` failed. Its own words are above.") from None


def table(rows: Mapping[str, object]) -> str:
    return "\n".join(["", "| Figure | Measured |", "|---|---|", *(f"| {k} | {v} |" for k, v in rows.items())])


async def _end(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
    await process.communicate()

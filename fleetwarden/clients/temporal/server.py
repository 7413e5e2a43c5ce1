"""The embedded Temporal server, shared by all processes that use one home.

Three lock files order them, so a `kill -9` leaves nothing stale behind:

    users.lock    shared, held by every user. Whoever leaves it free stops the server
    server.lock   held by the server process itself. It is alive exactly while this is locked
    control.lock  held while joining, starting, stopping or leaving
"""

import asyncio
import json
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from fleetwarden.clients.file_lock import is_locked, is_locked_exclusively, locked
from fleetwarden.clients.processes import wait_until
from fleetwarden.clients.temporal.cli import cli_for, server_arguments, server_environment
from fleetwarden.clients.temporal.runtime import runtime
from fleetwarden.clients.temporal.storage import (
    DATABASE,
    disk_trouble,
    note_version,
    storage_trouble,
    written_by,
)
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import FleetwardenError, InputError, Unavailable

RETENTION = timedelta(days=30)
START_ATTEMPTS = 4
START_TIMEOUT = 30.0
WATCH_INTERVAL = 0.2
RETRY_INTERVAL = 2.0
DELETION_TIME = 0.5  # for an `rm -r` to finish
PING_EVERY = 10.0
LOG_BYTES = 10_000_000
# Below the ports that the kernel gives to outgoing connections, which could take ours during a restart.
PORTS = range(20000, 32768)
# After SIGTERM the server lingers for seconds over idle polls, and SQLite loses no commit to SIGKILL.
STOP_SIGNALS = ((signal.SIGTERM, 0.3), (signal.SIGKILL, 5.0))
# The server waits for a line from us, so it cannot run before its pid is on record.
ON_OUR_WORD = ("/bin/sh", "-c", 'read -r _ && exec "$@"', "sh")


@dataclass(frozen=True, slots=True)
class ServerRecord:
    """What server.json holds. It outlives the server, so that the next one takes the same ports."""

    port: int
    ui_port: int
    pid: int | None

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def ui_url(self) -> str:
        return f"http://127.0.0.1:{self.ui_port}"


@asynccontextmanager
async def embedded_server(
    home: Path, announce: Callable[[str], None], *, fast: bool
) -> AsyncIterator[ServerRecord]:
    """Finds or starts the server of `home`, keeps it running, and stops it unless others still use it."""
    server = _Server(home.absolute(), announce, fast)
    server.make_home()
    try:
        async with locked(server.control_lock):
            alone = not is_locked(server.users_lock)
            await server.join()
            record = await server.ensure_running(may_move=alone)
        supervisor = asyncio.create_task(server.supervise(record))
        try:
            yield record
        finally:
            supervisor.cancel()
            await asyncio.wait([supervisor])
    finally:
        await server.leave()


class _Server:
    def __init__(self, home: Path, announce: Callable[[str], None], fast: bool) -> None:
        self.control_lock = home / "control.lock"
        self.users_lock = home / "users.lock"
        self._server_lock = home / "server.lock"
        self._record_file = home / "server.json"
        self._log = home / "server.log"
        self._home = home
        self._announce = announce
        self._fast = fast
        self._membership = AsyncExitStack()  # holds users.lock
        self._child: subprocess.Popen[bytes] | None = None

    def make_home(self) -> None:
        try:
            self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.control_lock.touch()
        except OSError as error:
            raise InputError(
                f"Cannot keep Temporal's data in {self._home}: {error.strerror}. "
                "Set FLEETWARDEN_HOME to a folder that you can write to."
            ) from error

    async def ensure_running(self, *, may_move: bool) -> ServerRecord:
        """Needs the control lock. The ports may move only while no client knows them."""
        try:
            return await self._find_or_start(may_move=may_move)
        except OSError as error:
            advice = disk_trouble(self._home) or "Check that folder, or set FLEETWARDEN_HOME to another."
            raise Unavailable(f"Cannot write to {self._home}: {error.strerror}. {advice}") from None

    async def _find_or_start(self, *, may_move: bool) -> ServerRecord:
        record = self._read_record()
        if self._alive():
            if record is None:
                raise Unavailable(
                    f"A Temporal server is using {self._home}, but {self._record_file.name} is lost. "
                    f"End the process that has {self._server_lock} open, and try again."
                )
            if await self._becomes_ready(record):
                return record
            await self._stop()
        cli, version = await cli_for(self._home, self._announce)
        for _ in range(START_ATTEMPTS):
            ports = _choose_ports(record) if may_move or record is None else (record.port, record.ui_port)
            record = await self._spawn(cli, *ports)
            if await self._becomes_ready(record):
                if version and version != written_by(self._home):
                    note_version(self._home, version)
                return record
            await self._stop()
        advice = await asyncio.to_thread(storage_trouble, self._home) or (
            f"See {self._log}. FLEETWARDEN_TEMPORAL_CLI names another program, "
            "and TEMPORAL_ADDRESS another server."
        )
        raise Unavailable(
            f"The embedded Temporal server ({cli}) did not start: {self._last_words()}. {advice}"
        )

    async def supervise(self, record: ServerRecord) -> None:
        complaint, pinged_at, files = "", time.monotonic(), self._files()
        while True:
            await asyncio.sleep(WATCH_INTERVAL)
            try:
                if self._files() != files:
                    await self._begin_again(record, files)
                    record, files = replace(record, pid=None), self._files()
                if not self._alive():
                    await self._revive(record)
                    files = self._files()
                elif time.monotonic() - pinged_at >= PING_EVERY:
                    await self._replace_if_frozen(record)
                    pinged_at = time.monotonic()
                complaint, record = "", self._read_record() or record
            except (FleetwardenError, OSError) as error:
                if str(error) != complaint:
                    complaint = str(error)
                    self._announce(f"Temporal is down, and we keep trying to start it. {complaint}")
                await asyncio.sleep(RETRY_INTERVAL)

    def _files(self) -> list[int | None]:
        """The identity of the database and the locks. The server would go on writing to deleted ones."""
        paths = (self._home / DATABASE, self._server_lock, self.users_lock)
        return [path.stat().st_ino if path.exists() else None for path in paths]

    async def _begin_again(self, old: ServerRecord, files: list[int | None]) -> None:
        """Ends the server whose files were deleted or replaced, unless another user has been quicker."""
        await asyncio.sleep(DELETION_TIME)
        self.make_home()
        async with locked(self.control_lock):
            await self.join()
            if (self._read_record() or old).pid != old.pid or old.pid is None:
                return
            with suppress(ProcessLookupError):  # it was seen alive a moment ago
                os.killpg(old.pid, signal.SIGKILL)
            await wait_until(lambda: not self._alive() and _is_free(old.port), START_TIMEOUT)
            # The log of the old database would damage a new one.
            for suffix in ("-wal", "-shm") if self._files()[0] != files[0] else ():
                (self._home / f"{DATABASE}{suffix}").unlink(missing_ok=True)
            self._write_record(replace(old, pid=None))

    async def join(self) -> None:
        await self._membership.enter_async_context(locked(self.users_lock, shared=True))

    async def leave(self) -> None:
        async with self._membership:  # frees users.lock even if the home cannot be written
            self.make_home()
            async with locked(self.control_lock):
                await self._membership.aclose()
                if not is_locked(self.users_lock):
                    await self._stop()

    async def _revive(self, record: ServerRecord) -> None:
        async with locked(self.control_lock):
            if not self._alive():  # another user may have been quicker
                self._write_record(replace(record, pid=None))
                await self.ensure_running(may_move=False)
                self._announce(f"The embedded Temporal server died and was started again. See {self._log}.")

    async def _replace_if_frozen(self, record: ServerRecord) -> None:
        if await _answers(record):
            return
        async with locked(self.control_lock):
            before = self._read_record()
            if await self.ensure_running(may_move=False) != before:
                self._announce(
                    f"The embedded Temporal server stopped answering and was replaced. See {self._log}."
                )

    def _alive(self) -> bool:
        if self._child:
            self._child.poll()  # reaps it
        return is_locked_exclusively(self._server_lock)

    async def _spawn(self, cli: Path, port: int, ui_port: int) -> ServerRecord:
        if self._log.exists() and self._log.stat().st_size > LOG_BYTES:
            self._log.replace(self._log.with_suffix(".log.old"))
        async with locked(self._server_lock) as lock:
            with self._log.open("ab") as log:
                self._child = subprocess.Popen(
                    [*ON_OUR_WORD, cli, *server_arguments(port, ui_port, fast=self._fast)],
                    cwd=self._home,
                    env=server_environment(),
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock.fileno()],
                    start_new_session=True,  # Ctrl-C is for the worker, which needs the server to shut down
                )
        assert self._child.stdin
        record = ServerRecord(port, ui_port, self._child.pid)
        with self._child.stdin as word:
            self._write_record(record)
            word.write(b"\n")
        return record

    async def _becomes_ready(self, record: ServerRecord) -> bool:
        deadline = time.monotonic() + START_TIMEOUT
        while self._alive() and time.monotonic() < deadline:
            if await _answers(record):
                return self._alive()
            await asyncio.sleep(0.03)
        return False

    async def _stop(self) -> None:
        record = self._read_record()
        if record is None or record.pid is None:
            return
        for stop_signal, patience in STOP_SIGNALS:
            if self._alive():  # so the pid is still the server's
                with suppress(ProcessLookupError):
                    os.killpg(record.pid, stop_signal)
            await wait_until(lambda: not self._alive(), patience)
        if not self._alive():
            if self._child:
                self._child.wait()
            with suppress(OSError):  # on a full disk; a stale pid is never signalled
                self._write_record(replace(record, pid=None))

    def _read_record(self) -> ServerRecord | None:
        try:
            return TypeAdapter(ServerRecord).validate_json(self._record_file.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def _write_record(self, record: ServerRecord) -> None:
        draft = self._record_file.with_suffix(".new")
        draft.write_text(json.dumps({"address": record.address, "ui_url": record.ui_url} | asdict(record)))
        draft.replace(self._record_file)

    def _last_words(self) -> str:
        lines = self._log.read_text(errors="replace").strip().splitlines()
        return one_line(lines[-1]) if lines else "it printed nothing"


async def _answers(record: ServerRecord) -> bool:
    # The UI listens last, once the search attributes are registered.
    with suppress(OSError, RuntimeError, RPCError):
        socket.create_connection(("127.0.0.1", record.ui_port), timeout=1).close()
        await asyncio.wait_for(_keep_history(record.address), 2)
        return True
    return False


async def _keep_history(address: str) -> None:
    """The default retention of a day would drop every decision before the latest continue-as-new."""
    service = (await Client.connect(address, runtime=runtime())).workflow_service
    namespace = await service.describe_namespace(DescribeNamespaceRequest(namespace="default"))
    if namespace.config.workflow_execution_retention_ttl.ToTimedelta() < RETENTION:
        config = NamespaceConfig()
        config.workflow_execution_retention_ttl.FromTimedelta(RETENTION)
        await service.update_namespace(UpdateNamespaceRequest(namespace="default", config=config))


def _choose_ports(previous: ServerRecord | None) -> tuple[int, int]:
    spare = filter(_is_free, random.SystemRandom().sample(PORTS, 100))
    wanted = (previous.port, previous.ui_port) if previous else (None, None)
    port, ui_port = (each if each and _is_free(each) else next(spare) for each in wanted)
    return port, ui_port


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True

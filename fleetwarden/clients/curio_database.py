"""Connections to Curio's database (YugabyteDB, on PostgreSQL's protocol) that end in bounded time."""

import asyncio
import os
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import psycopg
from psycopg import errors
from pydantic import SecretStr

from fleetwarden.domain.text import one_line
from fleetwarden.errors import AccessDenied, FleetwardenError, Unavailable
from fleetwarden.settings import CurioSettings

HOST_TIMEOUT = 3  # for each of several hosts
CONNECT_TIMEOUT = 10.0
STATEMENT_TIMEOUT = 8.0
SESSION_TIMEOUT = 12.0

# A failed login carries no SQLSTATE.
_LOGIN_REFUSED = re.compile(
    r'authentication failed|no password supplied|pg_hba\.conf|role ".*" (does not|is not)|permission denied'
)


class CurioDatabase:
    """Every call has a connection of its own. Rounds are minutes apart, and idle connections go stale."""

    def __init__(self, settings: CurioSettings, password: SecretStr | None) -> None:
        self._settings = settings
        self._password = password
        self._hosts = ",".join(settings.host.replace(",", " ").split())

    @asynccontextmanager
    async def transaction(self, *, snapshot: bool) -> AsyncIterator[psycopg.AsyncConnection]:
        """With `snapshot`, it is read-only and all its queries see the same moment."""
        try:
            async with await self._connect() as connection, _cut_off_after(SESSION_TIMEOUT, connection):
                if snapshot:
                    await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                await connection.execute(
                    "SELECT set_config('statement_timeout', %s, true)", [f"{STATEMENT_TIMEOUT * 1000:.0f}"]
                )
                yield connection
                await connection.commit()
        except (psycopg.Error, TimeoutError, UnicodeError) as error:
            raise self._explain(error) from error

    async def _connect(self) -> psycopg.AsyncConnection:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            return await psycopg.AsyncConnection.connect(
                host=self._hosts,
                port=self._settings.port,
                dbname=self._settings.database,
                user=self._settings.user,
                password=self._password.get_secret_value() if self._password else None,
                sslmode=self._settings.sslmode,
                connect_timeout=HOST_TIMEOUT,
                client_encoding="utf8",
                application_name="fleetwarden",
            )

    def _explain(self, error: Exception) -> FleetwardenError:
        database = f"Curio's database at {one_line(self._hosts)}:{self._settings.port}"
        user = one_line(self._settings.user)
        first_line = str(error).partition("\n")[0].rpartition("failed: FATAL:")[2]
        cause = one_line(first_line).rstrip(".") or "no answer in time"
        if isinstance(error, errors.InsufficientPrivilege | errors.ReadOnlySqlTransaction):
            return AccessDenied(f"{database} refused {user}: {cause}. docs/curio.md lists the grants.")
        if isinstance(error, errors.UndefinedTable | errors.UndefinedColumn | errors.InvalidSchemaName):
            return Unavailable(
                f"{database} lacks Curio's schema: {cause}. Check demand.curio.database, or upgrade Curio."
            )
        if isinstance(error, errors.QueryCanceled):
            return Unavailable(f"{database} took over {STATEMENT_TIMEOUT:g} s for a query. Check its load.")
        if _LOGIN_REFUSED.search(str(error)):
            return AccessDenied(
                f"{database} refused the login of {user}. Check demand.curio.user and CURIO_DB_PASSWORD, "
                "and that the database admits this machine."
            )
        return Unavailable(f"Cannot use {database}: {cause}. Check [demand.curio], and that it is running.")


@asynccontextmanager
async def _cut_off_after(seconds: float, connection: psycopg.AsyncConnection) -> AsyncIterator[None]:
    """Cancelling is not enough: psycopg then waits for a server that may have frozen to confirm it."""

    def cut_off() -> None:
        with suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)

    with socket.socket(fileno=os.dup(connection.fileno())) as line:
        timer = asyncio.get_running_loop().call_later(seconds, cut_off)
        try:
            yield
        except Exception as error:
            if asyncio.get_running_loop().time() >= timer.when():
                raise TimeoutError from error
            raise
        finally:
            await connection.close()  # rolls back what was not committed, without waiting
            timer.cancel()

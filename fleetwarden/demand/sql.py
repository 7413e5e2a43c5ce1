"""Demand from a read-only query on PostgreSQL. Its one row has the keys of the http source as columns."""

from collections.abc import Collection
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from typing import Any

import psycopg
from psycopg import errors
from pydantic import ValidationError

from fleetwarden.config.environment import Secrets
from fleetwarden.demand import postgres
from fleetwarden.demand.base import DemandSource, login, quote
from fleetwarden.demand.document import DemandDocument
from fleetwarden.demand.endpoint import first_problem
from fleetwarden.domain.model.demand import Demand
from fleetwarden.errors import AccessDenied, FleetwardenError, Unavailable

EXAMPLE = "SELECT count(*) AS pending FROM jobs"


class SqlDemand(DemandSource):
    def __init__(self, url: str, query: str, secrets: Secrets) -> None:
        self._url, self._query, self._secrets = url, query, secrets
        self._quote = partial(quote, secrets=secrets)
        user, password = login(secrets)
        self._address = {"conninfo": url, "user": user or None, "password": password or None}

    async def read(self, instance_ids: Collection[int]) -> Demand:
        try:
            row = await postgres.run(self._address, self._row, ["READ ONLY"])
            return DemandDocument.model_validate(row).demand(instance_ids, self._quote)
        except ValidationError as error:
            raise self._unusable(f"a value that cannot be used ({first_problem(error)})") from None
        except postgres.FAILURES as error:
            raise self._explain(error) from None

    async def _row(self, connection: psycopg.AsyncConnection) -> dict[str, Any]:
        # A stream takes one statement only, so no COMMIT can end the read-only transaction.
        # It also keeps a query that gives a whole table from being fetched.
        cursor, rows = connection.cursor(), []
        async with aclosing(cursor.stream(self._query.encode())) as stream:  # type: ignore[type-var]
            async for row in stream:
                rows.append(row)
                names = [column.name for column in cursor.description or ()]
                if len(rows) > 1:
                    raise self._unusable("several rows")
        if not rows:
            raise self._unusable("no row, which is not the same as zero")
        for name in names:
            if name not in DemandDocument.model_fields:
                raise self._unusable(f'the column "{name}", which is not a key in docs/reference/demand.md')
            if names.count(name) > 1:
                raise self._unusable(f'the column "{name}" twice')
        values = [value.total_seconds() if isinstance(value, timedelta) else value for value in rows[0]]
        document = dict(zip(names, values, strict=True))
        for name in ("target_per_hour", "pending"):
            if name in document and document[name] is None:
                raise self._unusable(f"NULL as {name}. If NULL means no work, use coalesce(..., 0)")
        return document

    def _unusable(self, what: str) -> Unavailable:
        return Unavailable(f"demand.query gave {self._quote(what)}. It must give one row, as in: {EXAMPLE}")

    def _explain(self, error: Exception) -> FleetwardenError:
        database = f"PostgreSQL at {self._url}"
        cause = postgres.cause(error, self._secrets.values())
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return AccessDenied(f"demand.query may only read, and {database} refused it: {cause}.")
        if postgres.REFUSED.search(str(error)):
            return AccessDenied(
                f"{database} refused fleetwarden: {cause}. Check FLEETWARDEN_DEMAND_LOGIN, "
                "which is USER:PASSWORD, and that the user may read the tables of demand.query."
            )
        return Unavailable(f"{database} cannot be read: {cause}. Check demand.url and demand.query.")

"""RunPod as a `Provider`, whose docstrings are the contract of each method here."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ConfigDict, ValidationError

from fleetwarden.clients.provider import NOT_SENT, LaunchSpec, Listed, Unreadable, UnreadableRow
from fleetwarden.domain.model.actions import Outcome, Result
from fleetwarden.domain.model.market import Offer, is_ours
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.domain.model.text import printable
from fleetwarden.domain.model.units import MINUTE
from fleetwarden.errors import FleetwardenError, Unavailable
from fleetwarden.providers.runpod.api import Api, Reply
from fleetwarden.providers.runpod.catalog import IDS, Catalog, Pool, catalog_query, number_for, pools_in
from fleetwarden.providers.runpod.pods import GONE, Tag, listed_from
from fleetwarden.providers.runpod.start import create_body

MOST_PAGES = 20  # of 1,000 pods
LOG_LINES = 500
ABSENCE_PROVES_IT = 15 * MINUTE


class _Row(Tag):
    model_config = ConfigDict(extra="allow")  # `listed_from` reads the rest, which may spoil only this row


class _Pagination(Reply):
    has_next_page: bool
    next_cursor: str | None = None


class _Page(Reply):
    pods: list[_Row]
    pagination: _Pagination | None = None


class _LogLine(Reply):
    line: str


class RunPodClient:
    rows_searched = 0  # searches have no quota

    def __init__(self, api: Api, registry: str | None = None, *, read_only: bool = False) -> None:
        self.others: list[Listed] | None = None
        self._api, self._registry, self._read_only = api, registry, read_only
        self._pod_ids: dict[int, str] = {}  # by number
        self._missed_since: dict[int, float] = {}
        self._pools: dict[int, Pool] = {}

    async def aclose(self) -> None:
        await self._api.aclose()

    async def list_fleet(self, fleet_name: str) -> list[Listed | Unreadable]:
        rows = await self._list()
        self.others = [row for row in rows if isinstance(row, Listed) and not is_ours(row.label, fleet_name)]
        return [row for row in rows if is_ours(row.label, fleet_name)]

    async def list_labelled(self, labels: Sequence[str]) -> list[Listed | Unreadable]:
        return [row for row in await self._list() if row.label in labels]

    async def show(self, instance_id: int) -> Listed | None:
        path = await self._path(instance_id)
        if path is None:  # only listings can tell then, and one may be wrong
            now = self._api.clock.now()
            if now - self._missed_since.setdefault(instance_id, now) < ABSENCE_PROVES_IT:
                raise UnreadableRow(f"RunPod does not list instance {instance_id} now.")
            return None
        row = await self._api.read(path, _Row)
        if row is None or row.status == GONE:
            return None
        if isinstance(listed := _read(row, instance_id), Listed):
            return listed
        raise UnreadableRow(f"What RunPod says of instance {instance_id} cannot be read. See its console.")

    async def search(self, requirements: HostRequirements) -> list[Offer]:
        catalog = await self._api.read("catalog/gpus", Catalog, catalog_query(requirements))
        if catalog is None:
            raise self._api.unavailable("it has no catalog there")
        pools = {pool.offer.id: pool for pool in pools_in(catalog, requirements)}
        self._pools |= pools
        return sorted((pool.offer for pool in pools.values()), key=lambda offer: offer.host.price_per_hour)

    async def credit(self) -> float:
        raise Unavailable("RunPod's API tells no balance.")

    async def logs(self, instance_id: int) -> str:
        """With the system's log, which alone tells why a container does not come."""
        if (path := await self._path(instance_id)) is None:
            raise Unavailable(f"RunPod has no instance {instance_id}.")
        lines = []
        for event in (await self._api.listen(f"{path}/logs", {"tail": LOG_LINES})).split("\n"):
            with suppress(ValidationError):  # other fields of an event, and one that was cut
                lines.append(_LogLine.model_validate_json(event.removeprefix("data:")).line)
        return self._api.redact(printable("\n".join(lines)))

    async def create(self, offer_id: int, label: str, spec: LaunchSpec) -> Outcome:
        if self._read_only:
            return NOT_SENT
        if offer_id not in self._pools:
            return Outcome(Result.DECLINED, "no search has found that offer", called_off=True)
        number = secrets.choice(IDS)
        body = create_body(self._pools[offer_id], number, label, spec, self._registry)
        outcome, reply = await self._api.change(
            "POST", "pods", body, [v for v in body["env"].values() if v != label]
        )
        with suppress(ValidationError):
            self._pod_ids[number] = Tag.model_validate_json(reply).id
        return replace(outcome, instance_id=number) if outcome.result is Result.DONE else outcome

    async def start(self, instance_id: int) -> Outcome:
        return await self._act(instance_id, "start")

    async def stop(self, instance_id: int) -> Outcome:
        return await self._act(instance_id, "stop")

    async def reboot(self, instance_id: int) -> Outcome:
        return await self._act(instance_id, "restart")

    async def destroy(self, instance_id: int) -> Outcome:
        """DONE once a read shows that it is gone, whatever the request itself was answered."""
        if (asked := await self._act(instance_id, "terminate")) is NOT_SENT:
            return asked
        with suppress(FleetwardenError):
            if await self.show(instance_id) is None:
                return Outcome(Result.DONE)
        return Outcome(Result.UNKNOWN, f"RunPod has not shown that it is gone. {asked.detail}".strip())

    async def relabel(self, instance_id: int, label: str) -> Outcome:
        return Outcome(Result.DECLINED, "RunPod would reset the pod to change it, so pods cannot be adopted")

    async def attach_key(self, instance_id: int, public_key: str) -> None:
        raise Unavailable("RunPod cannot add a key to a pod. A pod has the key that it was launched with.")

    async def _act(self, instance_id: int, action: str) -> Outcome:
        if self._read_only:
            return NOT_SENT
        try:
            path = await self._path(instance_id)
        except FleetwardenError as error:
            return Outcome(Result.DECLINED, str(error))
        if path is None:
            return Outcome(Result.DECLINED, "RunPod lists no such pod")
        return (await self._api.change("POST", f"{path}/action", {"action": action}))[0]

    async def _path(self, number: int) -> str | None:
        if number not in self._pod_ids:
            await self._list()
        return f"pods/{self._pod_ids[number]}" if number in self._pod_ids else None

    async def _list(self) -> list[Listed | Unreadable]:
        rows: dict[str, _Row] = {}
        query: dict[str, Any] = {}
        for _ in range(MOST_PAGES):
            page = await self._api.read("pods", _Page, query)
            if page is None:
                break
            rows |= {row.id: row for row in page.pods if row.status != GONE}
            if not (page.pagination and page.pagination.has_next_page):
                oldest_first = sorted(rows.values(), key=lambda row: str(getattr(row, "createdAt", "")))
                return [_read(row, self._number(row)) for row in oldest_first]
            query = {"cursor": page.pagination.next_cursor}
        raise self._api.unavailable("it gives no whole listing")

    def _number(self, row: Tag) -> int:
        """A person's copy of a pod has the same variables, and gets a number of its own."""
        own = number_for(row.id)
        is_copy = self._pod_ids.get(own) == row.id or self._pod_ids.get(row.number, row.id) != row.id
        number = own if is_copy else row.number
        self._pod_ids[number] = row.id
        return number


def _read(row: _Row, number: int) -> Listed | Unreadable:
    if number != row.number:  # a copy, which is not the fleet's
        row = row.model_copy(update={"env": {}})
    return listed_from(row.model_dump(), row, number)

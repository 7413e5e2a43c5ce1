"""Demand from a JSON document at a web address. docs/reference/demand.md has the format."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Annotated, Self

import httpx
from pydantic import Field, model_validator

from fleetwarden.config.environment import Secrets
from fleetwarden.demand.endpoint import Amount, Count, JsonObject, WebSource
from fleetwarden.domain.model.demand import Demand, Worker
from fleetwarden.errors import AccessDenied


class _WorkerDocument(JsonObject):
    held: Count  # no default: a worker that says nothing must not look drained
    cordoned: bool = False
    holds_intake: bool = False
    completed_last_hour: Count | None = None
    errors_last_hour: Count | None = None


class DemandDocument(JsonObject):
    target_per_hour: Amount | None = None
    pending: Count = 0
    running: Count = 0
    oldest_wait: Amount = 0.0
    throughput_15m: Amount = 0.0
    throughput_1h: Amount = 0.0
    arriving_soon: Count = 0
    arriving_later: Count = 0
    saturated: bool = False
    deadline: Annotated[Amount, Field(gt=0)] | None = None
    needs_worker: bool = False
    workers: dict[int, _WorkerDocument] | None = None
    note: str = ""

    @model_validator(mode="after")
    def _states_demand(self) -> Self:
        if not {"target_per_hour", "pending"} & self.model_fields_set:
            raise ValueError("it needs target_per_hour or pending")
        return self

    def demand(self, instance_ids: Collection[int], quote: Callable[[str], str]) -> Demand:
        """Only the keys that were given are passed on, so that an absent one is not taken as measured."""
        given = self.model_dump(exclude_unset=True)
        given["note"] = quote(self.note)
        if self.workers is not None:
            ours = set(instance_ids)
            given["workers"] = {
                id_: Worker(**dict(each)) for id_, each in self.workers.items() if id_ in ours
            }
        return Demand(**given)


class HttpDemand(WebSource):
    def __init__(
        self, url: str, cordon_url: str | None, headers: Mapping[str, str], secrets: Secrets
    ) -> None:
        super().__init__(secrets, headers, url, cordon_url)
        self._url = httpx.URL(url)
        self._cordon_url = httpx.URL(cordon_url) if cordon_url else None

    async def read(self, instance_ids: Collection[int]) -> Demand:
        document = await self.get(self._url, "demand.url", DemandDocument)
        demand = document.demand(instance_ids, self.quote)
        return replace(demand, can_cordon=self._cordon_url is not None)

    async def cordon(self, instance_id: int, cordoned: bool) -> None:
        if self._cordon_url is None:
            raise AccessDenied("The demand source has nowhere to take cordons. Set demand.cordon_url.")
        body = {"instance_id": instance_id, "cordoned": cordoned}
        await self.request("POST", self._cordon_url, "demand.cordon_url", body)

"""Demand from a Prometheus query that gives jobs an hour."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import httpx
from pydantic import BaseModel, model_validator

from fleetwarden.config.environment import Secrets
from fleetwarden.demand.endpoint import Amount, JsonObject, WebSource
from fleetwarden.domain.model.demand import Demand
from fleetwarden.errors import Unavailable


class _QueryResult(BaseModel):
    """The `data` of an instant query, reduced to its one number."""

    value: Amount

    @model_validator(mode="before")
    @classmethod
    def _single_value(cls, data: object) -> dict[str, Any]:
        match data:
            case {"resultType": "scalar", "result": [_, value]}:
                return {"value": value}
            case {"resultType": "vector", "result": [{"value": [_, value]}]}:
                return {"value": value}
            case {"resultType": "vector", "result": []}:
                raise ValueError("the query matches no series, which is not the same as zero")
            case {"resultType": "vector", "result": [_, _, *more]}:
                raise ValueError(f"the query gives {len(more) + 2} series, so wrap it in sum()")
        raise ValueError("the query must give one number")


class _QueryReply(JsonObject):
    status: Literal["success"]
    data: _QueryResult
    warnings: tuple[str, ...] = ()


class PrometheusDemand(WebSource):
    def __init__(self, url: str, query: str, headers: Mapping[str, str], secrets: Secrets) -> None:
        super().__init__(secrets, headers, url)
        base = httpx.URL(url)
        path = base.path.rstrip("/").removesuffix("/api/v1/query") + "/api/v1/query"
        self._url = base.copy_with(path=path).copy_set_param("query", query)

    async def read(self, instance_ids: Collection[int]) -> Demand:
        reply = await self.get(self._url, "demand.url and demand.query", _QueryReply)
        if reply.warnings:  # as when a store is down, and the number counts only the others
            warning = self.quote(reply.warnings[0])
            raise Unavailable(f"Prometheus's answer may be partial, so it is not used. It warns: {warning}")
        return Demand(target_per_hour=reply.data.value)

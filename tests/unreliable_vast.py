"""The simulated vast.ai for tests: it records each request, and can be told to misbehave."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from fleetwarden.sim import servers
from fleetwarden.sim.vast import queries
from fleetwarden.sim.vast.server import VastServer, response
from tests.unreliable_runpod import UnreliableRunPod
from tests.vast_faults import LISTING_FAULTS, Canned, Fault, Faults

KEPT_REQUESTS = 20_000


@dataclass(frozen=True, slots=True)
class Received:
    method: str
    path: str
    body: object  # parsed, or None
    query: Mapping[str, str]
    authorized: bool  # it carried an Authorization header
    at: float


class UnreliableVast(VastServer):
    def __init__(self, world, *arguments, **options):
        super().__init__(world, *arguments, **options)
        self.faults = Faults()
        self.requests = []  # the latest ones
        self.too_frequent = 0  # requests refused for breaking a gap
        self.after_create = None  # called with the new node, and awaited before the reply
        self.images = {}  # by instance, also after its destroy
        self._world = world

    async def _receive(self, http):
        try:
            body = json.loads(await http.read() or "null")
        except ValueError:
            body = await http.text()
        authorized, now = "Authorization" in http.headers, self._clock.now()
        self.requests.append(Received(http.method, http.path, body, dict(http.query), authorized, now))
        if len(self.requests) > KEPT_REQUESTS:
            del self.requests[: KEPT_REQUESTS // 2]
        return await super()._receive(http)

    def _too_soon(self, endpoint, now):
        wait = super()._too_soon(endpoint, now)
        self.too_frequent += bool(wait)
        return wait

    async def _answer(self, endpoint, target, http):
        # Faults are meant for the controller, and an instance's own key must not use one up.
        fault = self.faults.draw(endpoint) if self._key_of(http) == self._api_key else None
        if isinstance(fault, Canned):
            if fault.takes_effect:
                await super()._answer(endpoint, target, http)
            return response(fault.status, fault.body, fault.headers)
        if endpoint == "list" and fault in LISTING_FAULTS:
            self.account.stop_all_if_broke()
            return response(200, await self._spoiled_page(http.query, fault))
        reply = await super()._answer(endpoint, target, http)
        if fault is Fault.SLOW_REPLY:
            await asyncio.sleep(self.faults.slow_for)
        if fault is Fault.LOST_REPLY and http.transport:
            http.transport.abort()
        return reply

    async def _carry_out(self, endpoint, target, body, query):
        reply = await super()._carry_out(endpoint, target, body, query)
        if endpoint == "create":
            self.images[reply["new_contract"]] = body["image"]
        if endpoint == "create" and self.after_create:
            await self.after_create(self._world.nodes[reply["new_contract"]])
        return reply

    async def _spoiled_page(self, query, fault):
        account = self.account
        if fault is Fault.STALE_LISTING:
            return queries.page(account.last_listed, query)
        if fault is Fault.SHORT_CONSISTENT_LISTING:
            rows = account.last_listed if "after_token" in query else await account.rows()
            return queries.page(rows[:-1], query)
        page = await account.list_page(query)
        return page | {"instances": page["instances"][:-1], "instances_found": len(page["instances"][:-1])}


serve = partial(servers.serve, vast_type=UnreliableVast, runpod_type=UnreliableRunPod)

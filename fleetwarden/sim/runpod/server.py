"""RunPod's REST API v2 over a simulated world, on loopback."""

import asyncio
import json
from http import HTTPStatus

from aiohttp import web

from fleetwarden.clock import Clock
from fleetwarden.sim.loopback import LoopbackServer
from fleetwarden.sim.runpod.account import Problem, SimulatedPods


class RunPodServer(LoopbackServer):
    def __init__(self, account: SimulatedPods, clock: Clock, api_key: str) -> None:
        super().__init__([web.route("*", "/v2/{path:.*}", self._serve)], handler_cancellation=True)
        self.account = account
        self._clock, self._api_key = clock, api_key

    async def start(self) -> str:
        return f"{await super().start()}/v2"

    async def _serve(self, http: web.Request) -> web.StreamResponse:
        self._clock.now()  # brings the world up to date
        try:
            if http.headers.get("Authorization") != f"Bearer {self._api_key}":
                raise Problem(401, "invalid API key")
            return await self._answer(http)
        except Problem as problem:
            status, detail = problem.status, str(problem)
        except (AttributeError, KeyError, TypeError, ValueError) as error:  # a request of the wrong shape
            status, detail = 422, repr(error)
        body = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}
        return web.json_response(body, status=status, content_type="application/problem+json")

    async def _answer(self, http: web.Request) -> web.StreamResponse:
        account = self.account
        match http.method, *http.match_info["path"].split("/"):
            case "GET", "catalog", "gpus":
                return web.json_response(account.catalog(http.query))
            case "GET", "pods":
                return web.json_response(await account.page(http.query))
            case "POST", "pods":
                return web.json_response(await account.create(await http.json()), status=201)
            case "GET", "pods", pod_id:
                return web.json_response(await account.show(pod_id))
            case "POST", "pods", pod_id, "action":
                pod = await account.act(pod_id, (await http.json())["action"])
                return web.json_response(pod) if pod else web.Response(status=204)
            case "GET", "pods", pod_id, "logs":
                return await _stream(http, (await account.log(pod_id)).splitlines())
        raise Problem(404, "no such route")


async def _stream(http: web.Request, lines: list[str]) -> web.StreamResponse:
    """As at RunPod, only the client ends it."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(http)
    for line in lines[-int(http.query.get("tail", 100)) :]:
        await response.write(f"id: 0\ndata: {json.dumps({'source': 'container', 'line': line})}\n\n".encode())
    await asyncio.Event().wait()
    return response

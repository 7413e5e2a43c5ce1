"""The simulated RunPod for tests: it records each request, and can be told to misbehave."""

from dataclasses import dataclass

from aiohttp import web

from fleetwarden.sim.runpod.server import RunPodServer


@dataclass
class Mishap:
    method: str
    status: int
    body: object = None  # None is RunPod's own kind of error
    headers: dict | None = None
    takes_effect: bool = False
    times: float = 1


class UnreliableRunPod(RunPodServer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.mishaps, self.requests = [], []

    async def _answer(self, http):
        self.requests.append((http.method, http.path, await http.json() if http.body_exists else None))
        mishap = next(
            (each for each in self.mishaps if each.times and each.method in (http.method, "*")), None
        )
        if mishap is None:
            return await super()._answer(http)
        mishap.times -= 1
        if mishap.takes_effect:
            await super()._answer(http)
        body = (
            {"title": "Trouble", "status": mishap.status, "detail": ""}
            if mishap.body is None
            else mishap.body
        )
        return web.json_response(body, status=mishap.status, headers=mishap.headers)

"""Requests to RunPod's REST API, and what its errors mean."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from fleetwarden.clients.http import BROKEN_EXCHANGE, NEVER_CONNECTED, exchange, http_client
from fleetwarden.clients.redaction import without_secrets
from fleetwarden.clock import Clock
from fleetwarden.domain.model.actions import Outcome, Result
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import AccessDenied, Unavailable

TIMEOUT = 20.0
TRIES = 3
LONGEST_HOLD = 10.0  # of a Retry-After. With a longer one, the next round tries again
LARGEST_REPLY = 64 * 2**20  # a listing holds each pod's environment
LOG_SECONDS = 3.0  # a log's stream never ends
LOG_BYTES = 256 * 1024


class Reply(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False, frozen=True)


class Problem(Reply):
    title: str
    status: int
    detail: str = ""


R = TypeVar("R", bound=Reply)


class Api:
    def __init__(self, url: str, key: str, clock: Clock, redact: Callable[[str], str]) -> None:
        if not (key.isascii() and key.isprintable()):
            raise AccessDenied("RUNPOD_API_KEY has characters that no key has. Copy the key again.")
        self._url, self.clock, self.redact = url, clock, redact
        headers = {"Authorization": f"Bearer {key}", "User-Agent": "fleetwarden"}
        self._http = http_client(httpx.AsyncClient, url, base_url=url, headers=headers, timeout=TIMEOUT / 2)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def read(self, path: str, kind: type[R], query: Mapping[str, Any] | None = None) -> R | None:
        """None only if RunPod itself says that there is no such thing."""
        try:
            status, content = await self._send(self._http.build_request("GET", path, params=query))
            if status == 200:
                return kind.model_validate_json(content)
        except BROKEN_EXCHANGE as error:  # its words may echo the request
            raise self.unavailable(f"no readable reply ({type(error).__name__})") from None
        except ValidationError:
            raise self.unavailable("its reply has an unknown shape") from None
        if _is_refusal(status, content) and status == 404:
            return None
        if _is_refusal(status, content) and status in (401, 403):
            raise AccessDenied(
                f"RunPod refused the key in RUNPOD_API_KEY ({self._describe(status, content)}). "
                "Set it to a current key that may read and write pods."
            )
        raise self.unavailable(self._describe(status, content))

    async def change(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, secrets: Iterable[str] = ()
    ) -> tuple[Outcome, bytes]:
        """With the reply of one that is done."""
        try:
            status, content = await self._send(self._http.build_request(method, path, json=body))
        except BROKEN_EXCHANGE as error:
            result = Result.DECLINED if isinstance(error, NEVER_CONNECTED) else Result.UNKNOWN
            return Outcome(result, f"RunPod gave no readable reply ({type(error).__name__})"), b""
        if 200 <= status < 300:
            return Outcome(Result.DONE), content
        refused = Result.NO_CREDIT if status == 402 else Result.DECLINED
        result = refused if _is_refusal(status, content) else Result.UNKNOWN
        return Outcome(result, self._describe(status, content, secrets)), b""

    async def listen(self, path: str, query: Mapping[str, Any]) -> str:
        """What a stream sends in its first seconds."""
        content, request = bytearray(), self._http.build_request("GET", path, params=query)
        try:
            async with aclosing(await self._http.send(request, stream=True)) as response:
                if response.status_code != 200:
                    raise self.unavailable(f"HTTP {response.status_code}")
                with suppress(TimeoutError):
                    async with asyncio.timeout(LOG_SECONDS):
                        async for chunk in response.aiter_bytes():
                            content = (content + chunk)[-LOG_BYTES:]
        except BROKEN_EXCHANGE as error:
            raise self.unavailable(f"no readable reply ({type(error).__name__})") from None
        return content.decode(errors="replace")

    def unavailable(self, cause: str) -> Unavailable:
        return Unavailable(
            f"Could not read RunPod at {self._url}: {cause}. Check runpod.url and the network, or try later."
        )

    async def _send(self, request: httpx.Request) -> tuple[int, bytes]:
        """A change is sent again only after a 429. A create that answers 500 may have rented."""
        for attempt in range(1, TRIES + 1):
            response, content = await exchange(self._http, request, TIMEOUT, LARGEST_REPLY)
            status, stated = response.status_code, response.headers.get("retry-after", "")
            wait = float(stated) if stated.isdecimal() else attempt
            repeatable = status == 429 or (status >= 500 and request.method == "GET")
            if not repeatable or wait > LONGEST_HOLD or attempt == TRIES:
                break
            await self.clock.sleep(wait)
        return status, content

    def _describe(self, status: int, content: bytes, secrets: Iterable[str] = ()) -> str:
        problem = _problem(content)
        words = f"HTTP {status} {problem.title}: {problem.detail}" if problem else f"HTTP {status}"
        return one_line(self.redact(without_secrets(words, secrets)), 240)


def _is_refusal(status: int, content: bytes) -> bool:
    """RunPod says that it did nothing. Another body comes from something in between."""
    return 400 <= status < 500 and status != 408 and _problem(content) is not None


def _problem(content: bytes) -> Problem | None:
    with suppress(ValidationError):
        return Problem.model_validate_json(content)
    return None

"""Requests to the provider: its gaps, its 429s, and limits on tries, time and size."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field

import httpx

from fleetwarden.clients.http import BROKEN_EXCHANGE, NEVER_CONNECTED, exchange, http_client
from fleetwarden.clients.redaction import without_secrets
from fleetwarden.clock import Clock
from fleetwarden.config.settings import VastSettings
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import AccessDenied, Unavailable
from fleetwarden.providers.vast.replies import VastReply
from fleetwarden.providers.vast.values import Row

LONGEST_CALL = 85.0
LONGEST_HOLD = 60.0  # of a Retry-After
LEAST_TIME_TO_ANSWER = 10.0
CONNECT_TIMEOUT = 5.0
GAP_MARGIN = 0.05
TRIES = 3
THROTTLED_TRIES = 6
FIRST_BACKOFF = 0.5
LARGEST_REPLY = 16 * 2**20


@dataclass(frozen=True, slots=True)
class Endpoint:
    purpose: str
    method: str
    path: str
    gap: float = 0.0
    repeatable: bool = True  # sending it twice does no more than sending it once
    retried: bool = True  # False sends it once, even if that try certainly did nothing


# As in the provider's route table. A path without its last slash is redirected, and we follow no redirect.
SEARCH = Endpoint("search offers", "POST", "/api/v0/bundles/", 6.0)
CREATE = Endpoint("create an instance", "PUT", "/api/v0/asks/{}/", 4.5, repeatable=False, retried=False)
LIST = Endpoint("list instances", "GET", "/api/v1/instances/", 1.0)
SHOW = Endpoint("show an instance", "GET", "/api/v0/instances/{}/", 2.0)
SET_STATE = Endpoint("stop or start an instance", "PUT", "/api/v0/instances/{}/", 1.0)
DESTROY = Endpoint("destroy an instance", "DELETE", "/api/v0/instances/{}/", 3.0)
REBOOT = Endpoint("reboot an instance", "PUT", "/api/v0/instances/reboot/{}/", 1.0, repeatable=False)
LOGS = Endpoint("read an instance's log", "PUT", "/api/v0/instances/request_logs/{}/")
ATTACH_KEY = Endpoint("attach the SSH key", "POST", "/api/v0/instances/{}/ssh/")
BALANCE = Endpoint("read the balance", "GET", "/api/v0/users/current/")


class NoReply(Unavailable):
    """A request ended without a reply that could be read."""

    def __init__(self, message: str, *, worth_retrying: bool = False) -> None:
        super().__init__(message)
        self.worth_retrying = worth_retrying


@dataclass(slots=True)
class ApiCall:
    """One call of the client, however many requests it takes."""

    deadline: float = field(default_factory=lambda: time.monotonic() + LONGEST_CALL)
    slept: float = 0.0
    in_doubt: bool = False  # a request may have taken effect without our hearing of it

    @property
    def time_left(self) -> float:
        # The fleet's clock need not be the real one, so both are counted.
        return min(self.deadline - time.monotonic(), LONGEST_CALL - self.slept)

    def can_wait(self, seconds: float) -> bool:
        return seconds + LEAST_TIME_TO_ANSWER <= self.time_left


class Transport:
    def __init__(
        self, settings: VastSettings, api_key: str, clock: Clock, hide_others: Callable[[str], str]
    ) -> None:
        self._hide_others = hide_others
        self._settings = settings
        self._key = api_key.strip()
        self._clock = clock
        self._turns: defaultdict[Endpoint, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._not_before: defaultdict[Endpoint, float] = defaultdict(float)
        # The key is added to each API request and is no default, so that a download cannot carry it.
        self._http = http_client(
            httpx.AsyncClient,
            settings.url,
            headers={"User-Agent": "fleetwarden"},
            timeout=httpx.Timeout(None, connect=min(CONNECT_TIMEOUT, settings.timeout / 2)),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def request(
        self,
        endpoint: Endpoint,
        call: ApiCall,
        target: int = 0,
        *,
        body: Row | None = None,
        query: Mapping[str, str] | None = None,
    ) -> VastReply:
        """The last reply, whatever it says, after the retries that are safe."""
        request = self._build(endpoint, target, body, query)
        if not endpoint.retried:
            return await self._send(endpoint, request, call)
        failures = throttles = 0
        while True:
            try:
                reply = await self._send(endpoint, request, call)
            except NoReply as error:
                failures += 1
                if not (error.worth_retrying and await self._back_off(endpoint, call, failures)):
                    raise
                continue
            if reply.throttled:
                throttles += 1
                again = throttles < THROTTLED_TRIES and call.can_wait(self._wait_for(endpoint))
            else:
                failures += 1
                again = reply.server_failed and await self._back_off(endpoint, call, failures)
            if not again:
                return reply

    async def _send(self, endpoint: Endpoint, request: httpx.Request, call: ApiCall) -> VastReply:
        gap = endpoint.gap if self._settings.request_gaps else 0.0
        async with self._turn(endpoint, call) if gap else nullcontext():
            await self.pause(self._wait_for(endpoint), endpoint, call)
            try:
                reply = VastReply.parse(*await self._exchange(request, call))
            except NEVER_CONNECTED as error:
                raise self._no_reply(endpoint, error) from None
            except BROKEN_EXCHANGE as error:
                call.in_doubt = True
                self._hold(endpoint, gap)
                raise self._no_reply(endpoint, error) from None
            # Counted from the reply, since we cannot know when the request arrived.
            self._hold(endpoint, gap)
            if reply.throttled:
                self._hold(endpoint, min(reply.retry_after or max(endpoint.gap, 2.0), LONGEST_HOLD))
            call.in_doubt |= reply.server_failed
            return reply

    async def download_end(self, url: str, size: int, call: ApiCall) -> bytes | None:
        """The last `size` bytes of a public file, fetched without the key. None if it is not there yet."""
        if not url.lower().startswith(("https://", self._settings.url.partition(":")[0].lower() + "://")):
            raise self.unavailable(LOGS, "the log's address is not an https one")
        try:
            response, content = await self._exchange(self._http.build_request("GET", url), call)
        except BROKEN_EXCHANGE as error:
            # Whoever has the address can read the log, so the error's own text stays out.
            raise self.unavailable(LOGS, f"its download failed ({type(error).__name__})") from None
        return content[-size:] if response.status_code == 200 else None

    async def pause(self, seconds: float, endpoint: Endpoint, call: ApiCall) -> None:
        if not call.can_wait(seconds):
            raise self._out_of_time(endpoint)
        if seconds > 0:
            call.slept += seconds
            await self._clock.sleep(seconds)

    def hide_key(self, text: str) -> str:
        return without_secrets(text, [self._key])

    def describe(self, reply: VastReply, secrets: Iterable[str] = ()) -> str:
        words = reply.describe([self._key, *secrets], self._hide_others)
        if not reply.denied:
            return words
        if reply.needs_two_factor:
            return (
                "vast.ai wants a key from a two-factor login, and the one in VAST_API_KEY is not, or its "
                "session has expired. Log in to the console with two-factor authentication, make a new key "
                f"on the Keys page, and set that. Changing the old key's scopes will not help ({words})."
            )
        return (
            f"vast.ai refused the key in VAST_API_KEY ({words}). Set it to a current key from the "
            "console's Keys page, with the scopes misc, instance_read, instance_write and user_read."
        )

    def failure(self, endpoint: Endpoint, reply: VastReply) -> AccessDenied | Unavailable:
        if reply.denied:
            return AccessDenied(self.describe(reply))
        return self.unavailable(endpoint, f"unexpected reply, {self.describe(reply)}")

    def unavailable(self, endpoint: Endpoint, cause: str, *, worth_retrying: bool = False) -> NoReply:
        return NoReply(
            f"Could not {endpoint.purpose} at {self._settings.url}: {cause.rstrip('.')}. "
            "Check vast.url and the network, or try again later.",
            worth_retrying=worth_retrying,
        )

    def _build(
        self, endpoint: Endpoint, target: int, body: Row | None, query: Mapping[str, str] | None
    ) -> httpx.Request:
        if not (self._key and self._key.isascii() and self._key.isprintable()):
            raise AccessDenied("VAST_API_KEY is empty or has characters that no key has. Copy the key again.")
        url = self._settings.url.rstrip("/") + endpoint.path.format(target)
        headers = {"Authorization": f"Bearer {self._key}"}
        try:
            return self._http.build_request(endpoint.method, url, params=query, json=body, headers=headers)
        except (httpx.InvalidURL, UnicodeError):
            raise self.unavailable(endpoint, "the address or the request is not valid text") from None

    async def _exchange(self, request: httpx.Request, call: ApiCall) -> tuple[httpx.Response, bytes]:
        return await exchange(self._http, request, min(self._settings.timeout, call.time_left), LARGEST_REPLY)

    @asynccontextmanager
    async def _turn(self, endpoint: Endpoint, call: ApiCall) -> AsyncIterator[None]:
        turn = self._turns[endpoint]
        try:
            async with asyncio.timeout(call.time_left - LEAST_TIME_TO_ANSWER):
                await turn.acquire()
        except TimeoutError:
            raise self._out_of_time(endpoint) from None
        try:
            yield
        finally:
            turn.release()

    async def _back_off(self, endpoint: Endpoint, call: ApiCall, failures: int) -> bool:
        """Waits and says True if another try is safe and there is time for it."""
        seconds = FIRST_BACKOFF * 2 ** (failures - 1)
        if failures >= TRIES or (call.in_doubt and not endpoint.repeatable) or not call.can_wait(seconds):
            return False
        await self.pause(seconds, endpoint, call)
        return True

    def _wait_for(self, endpoint: Endpoint) -> float:
        wait = self._not_before[endpoint] - self._clock.now()
        # No hold is that long, so the clock has been set back since.
        return 0.0 if wait > LONGEST_HOLD + 2 * GAP_MARGIN else max(wait, 0.0)

    def _hold(self, endpoint: Endpoint, seconds: float) -> None:
        if seconds:
            wait = max(self._wait_for(endpoint), seconds + GAP_MARGIN)
            self._not_before[endpoint] = self._clock.now() + wait

    def _out_of_time(self, endpoint: Endpoint) -> NoReply:
        return self.unavailable(endpoint, f"slow replies or rate limits used up {LONGEST_CALL:.0f} s")

    def _no_reply(self, endpoint: Endpoint, error: Exception) -> NoReply:
        if isinstance(error, httpx.ConnectTimeout):
            return self.unavailable(endpoint, "the connection timed out")
        if isinstance(error, TimeoutError):
            return self.unavailable(
                endpoint, f"no reply in time (vast.timeout is {self._settings.timeout:g} s)"
            )
        if isinstance(error, NEVER_CONNECTED):
            cause = f"no connection ({one_line(self.hide_key(str(error)))})"
        else:  # a protocol error quotes the bytes that it met, and they may echo the request
            cause = f"no readable reply ({type(error).__name__})"
        return self.unavailable(endpoint, cause, worth_retrying=isinstance(error, httpx.TransportError))

"""The model endpoint. Both agents go through `ModelClient.ask`, which absorbs the quirks of servers."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import openai
from opentelemetry import trace
from pydantic import ValidationError

from fleetwarden.clients.http import http_client
from fleetwarden.clients.llm.errors import ServerError
from fleetwarden.clients.llm.history import newest_exchanges
from fleetwarden.clients.llm.prompt import Arguments, Prompt, Tool, on_the_wire, prompt_tokens
from fleetwarden.clients.llm.reply import Completion, CutOff, Reply, Unusable, Usage, read_reply
from fleetwarden.clock import Clock
from fleetwarden.config.settings import LlmSettings
from fleetwarden.domain.model.conversation import Message
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import exact_duration
from fleetwarden.errors import InputError, Unavailable

MOST_RETRIES = {"outage": 2, "overflow": 3, "cut off": 1, "unusable": 1}
FIRST_BACKOFF = 1.0
LONGEST_BACKOFF = 10.0
PING_TIMEOUT = 10.0
NUDGE_TOKENS = 50
LEAST_BUDGET = 1900
SHRINK = 0.65
SHORTEST_REAL_KEY = 12  # a placeholder like "none" or "ollama" is also a word that a reply needs
# A refusal that names one of these has the request written the other way. See `_body`.
ALTERNATIVES = ("max_tokens", "temperature", "tool_choice")

_log = logging.getLogger(__name__)
_tracer = trace.get_tracer(__name__)


class _Word(Arguments):
    word: str


_ECHO = Tool("echo", "Repeats a word. It has no other effect.", _Word)


class _Unreachable(Unavailable):
    pass


class ModelClient:
    def __init__(self, settings: LlmSettings, api_key: str | None, clock: Clock) -> None:
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise InputError("OPENAI_API_KEY holds a character that no key has. Copy the key again.")
        self._settings = settings
        self._api_key = api_key
        self._clock = clock
        self._openai = http_client(
            openai.AsyncOpenAI,
            settings.base_url,
            base_url=settings.base_url,
            api_key=api_key or "none",
            timeout=settings.timeout,
            max_retries=0,
        )
        self._allowed = ALTERNATIVES if settings.api else (*ALTERNATIVES, "responses")
        # What this server has taught us.
        self._alternatives = {"responses"} if settings.api == "responses" else set[str]()
        self.budget = settings.token_budget - NUDGE_TOKENS  # the most tokens in a prompt

    async def aclose(self) -> None:
        await self._openai.close()

    async def ping(self) -> None:
        """Raises if the server cannot be reached or refuses the key. It need not have /models."""
        try:
            async with self._reaching(min(PING_TIMEOUT, self._settings.timeout)):
                await self._openai.models.with_raw_response.list()
        except ServerError as error:
            if error.status == 401:  # a 403 may be a key that can chat but not list
                raise error.explained(self._settings, self._api_key) from None

    async def check(self) -> str:
        """Two rounds of a call and its result: as a diagnosis asks, and as the deciding agent does."""
        settings, request = self._settings, Message("user", 'Call the tool echo with the word "ready".')
        for answer in (_ECHO, None):
            prompt = Prompt("This is a test of tool calling.", (request,), (_ECHO,), answer)
            reply = await self.ask(partial(_whatever_the_room, prompt))
            if not any(call.arguments for call in reply.calls):
                raise InputError(
                    f"{settings.model} made no valid tool call "
                    f"({reply.calls[0].problem if reply.calls else 'it answered in words'}). "
                    "Check the server's tool-call parser, or choose a stronger model."
                )
            results = (Message("tool", "ready", call_id=call.id) for call in reply.calls)
            messages = (request, *newest_exchanges((reply.message, *results), self.budget))
            await self.ask(partial(_whatever_the_room, replace(prompt, messages=messages, answer=None)))
        api = " through the Responses API" * ("responses" in self._alternatives)
        note = "; it refuses llm.temperature, which is left out" * ("temperature" in self._alternatives)
        return f"{settings.model} at {settings.base_url} calls tools and takes results{api}{note}"

    async def ask(self, compose: Callable[[int], Prompt]) -> Reply:
        """A whole, parsed reply, or a FleetwardenError. `compose` fits a prompt into a number of tokens."""
        longest = 2 * self._settings.timeout + MOST_RETRIES["outage"] * LONGEST_BACKOFF
        async with self._reaching(longest):
            try:
                return await self._ask_until_usable(compose)
            except ServerError as error:
                raise error.explained(self._settings, self._api_key) from None

    async def _ask_until_usable(self, compose: Callable[[int], Prompt]) -> Reply:
        retries: Counter[str] = Counter()
        nudge: tuple[Message, ...] = ()
        trying = set(self._alternatives)

        def may_retry(kind: str) -> bool:
            retries[kind] += 1
            return retries[kind] <= MOST_RETRIES[kind]

        while True:
            prompt = compose(self.budget)
            limit = self._settings.max_output_tokens * (2 if retries["cut off"] else 1)
            try:
                completion = await self._request(_nudged(prompt, nudge), limit, trying)
                self._alternatives |= trying  # only now, since a refusal may name a word for another reason
                if not (_silently_cut(completion, prompt) and may_retry("overflow") and self._shrink(prompt)):
                    return read_reply(completion, prompt, limit)
            except CutOff:
                if not may_retry("cut off"):
                    raise self._too_long(limit) from None
            except Unusable as error:
                if not may_retry("unusable"):
                    raise Unavailable(str(error)) from None
                nudge = (error.nudge,)
            except _Unreachable:
                if not may_retry("outage"):
                    raise
                await self._back_off(retries["outage"])
            except ServerError as error:
                if error.overflow and retries["cut off"]:  # the larger reply is what does not fit
                    raise self._too_long(limit // 2) from None
                if error.overflow:
                    if not (may_retry("overflow") and self._shrink(prompt)):
                        raise
                elif error.transient and may_retry("outage"):
                    await self._back_off(retries["outage"], error.retry_after)
                elif named := set(filter(error.names, self._allowed)) - trying:
                    trying |= named
                else:
                    raise

    def _shrink(self, prompt: Prompt) -> bool:
        """Lowers the budget of this and all later prompts, unless the prompt is as small as they get."""
        size = min(prompt_tokens(prompt), self.budget)
        if size > LEAST_BUDGET:
            self.budget = max(LEAST_BUDGET, int(size * SHRINK))
            _log.warning(
                "The model server's context is small: prompts are now cut to %d tokens.", self.budget
            )
        return size > LEAST_BUDGET

    async def _back_off(self, retry: int, asked: float = 0.0) -> None:
        await self._clock.sleep(min(max(asked, FIRST_BACKOFF * 2 ** (retry - 1)), LONGEST_BACKOFF))

    def _too_long(self, limit: int) -> Unavailable:
        return Unavailable(
            f"The model's reply was cut off at {limit} tokens, so none of it was used. "
            "Raise llm.max_output_tokens, or make the model think less."
        )

    def _body(self, prompt: Prompt, limit: int, other: set[str]) -> dict[str, Any]:
        chat, extra = "responses" not in other, dict(self._settings.extra_body)
        if not chat and "reasoning_effort" in extra:
            extra["reasoning"] = {"effort": extra.pop("reasoning_effort")}
        limit_field = "max_completion_tokens" if "max_tokens" in other else "max_tokens"
        body = on_the_wire(prompt, chat=chat) | {
            "model": self._settings.model,
            limit_field if chat else "max_output_tokens": limit,
            # llama-server ignores a choice by name.
            "tool_choice": "required" if prompt.answer and "tool_choice" not in other else None,
            "temperature": None if "temperature" in other else self._settings.temperature,
            "extra_body": extra,  # the library merges it into the request
        }
        return {name: value for name, value in body.items() if value not in (None, [])}

    async def _request(self, prompt: Prompt, limit: int, alternatives: set[str]) -> Completion:
        model = self._settings.model
        attributes: dict[str, str | int] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": model,
            "gen_ai.request.max_tokens": limit,
            "server.address": urlsplit(self._settings.base_url).hostname or "",
        }
        # An error's text can echo the prompt or the key, so the span gets its type alone.
        with _tracer.start_as_current_span(
            f"chat {model}",
            kind=trace.SpanKind.CLIENT,
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                completion = await self._post(self._body(prompt, limit, alternatives))
            except (ServerError, Unavailable) as error:
                span.set_attribute("error.type", str(getattr(error, "status", "unavailable")))
                span.set_status(trace.StatusCode.ERROR)
                raise
            span.set_attributes(_response_attributes(completion))
            return completion

    async def _post(self, body: dict[str, Any]) -> Completion:
        api = self._openai.chat.completions if "messages" in body else self._openai.responses
        async with self._reaching(self._settings.timeout):
            content = (await api.with_raw_response.create(**body)).content
        # A gateway may put its complaint, key and all, into an ordinary reply, which is then recorded.
        if len(key := self._api_key or "") >= SHORTEST_REAL_KEY:
            content = content.replace(key.encode(), b"[key]")
        try:
            completion = Completion.model_validate_json(content)
        except ValidationError:
            raise Unavailable(
                f"The reply from {self._settings.base_url} is not a model's. "
                "Check llm.base_url, which usually ends in /v1."
            ) from None
        if completion.ending == "error":
            raise ServerError(200, content.decode())
        return completion

    @asynccontextmanager
    async def _reaching(self, seconds: float) -> AsyncIterator[None]:
        """The library's timeout is for each read, so a server that trickles needs this one."""
        url = self._settings.base_url
        try:
            async with asyncio.timeout(seconds):
                yield
        except (TimeoutError, openai.APITimeoutError):
            raise Unavailable(
                f"The model server at {url} did not answer within {exact_duration(seconds)}. "
                "Look at its load, or raise llm.timeout."
            ) from None
        except openai.APIConnectionError:
            raise _Unreachable(
                f"The model server at {url} cannot be reached. Start it, or correct llm.base_url."
            ) from None
        except openai.APIStatusError as error:
            retry_after = error.response.headers.get("retry-after", "")
            raise ServerError(error.status_code, error.response.text, retry_after) from None


def _whatever_the_room(prompt: Prompt, _: int) -> Prompt:
    return prompt


def _nudged(prompt: Prompt, nudge: tuple[Message, ...]) -> Prompt:
    """Some templates refuse two user messages in a row."""
    *earlier, last = prompt.messages
    if nudge and last.role == "user":
        return replace(prompt, messages=(*earlier, Message("user", f"{last.content}\n\n{nudge[0].content}")))
    return replace(prompt, messages=prompt.messages + nudge)


def _silently_cut(completion: Completion, prompt: Prompt) -> bool:
    """The server counts far fewer tokens than any tokenizer would. A tiny count is a placeholder."""
    counted = completion.usage and completion.usage.prompt
    visible = tuple(replace(message, tokens=0) for message in prompt.messages)  # a server may drop thoughts
    return bool(counted and 512 <= counted < 0.4 * prompt_tokens(replace(prompt, messages=visible)))


def _response_attributes(completion: Completion) -> dict[str, Any]:
    usage = completion.usage or Usage()
    attributes = {
        "gen_ai.response.model": completion.model and one_line(completion.model),
        "gen_ai.response.finish_reasons": [one_line(completion.ending)],
        "gen_ai.usage.input_tokens": usage.prompt,
        "gen_ai.usage.output_tokens": usage.reply,
    }
    return {key: value for key, value in attributes.items() if value is not None}

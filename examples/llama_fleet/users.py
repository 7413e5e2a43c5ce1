"""The users. They stream from the gateway with the official client, which is told never to try again."""

import asyncio
import time
from dataclasses import dataclass

import openai

TOKENS = 16  # of one request
BUSY_SHARE = 0.15  # of each user's time, so that the load is the same on a slow machine
LONGEST_PAUSE = 15.0
PROMPTS = ("The lighthouse keeper", "A recipe for bread:", "def fibonacci(n):", "The capital of Peru")


@dataclass(frozen=True, slots=True)
class Request:
    sent_at: float
    ended_at: float
    instance_id: int | None  # that began to answer it
    error: str = ""
    turned_away: bool = False


class Users:
    def __init__(self, url: str, key: str) -> None:
        self.requests: list[Request] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._wanted = 0
        self._client = openai.AsyncOpenAI(
            base_url=f"{url}/v1",
            api_key=key,
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(trust_env=False),
        )

    def answering(self, since: float) -> set[int | None]:
        return {each.instance_id for each in self.requests if each.sent_at >= since and not each.error}

    def grow_to(self, count: int) -> None:
        self._wanted = count
        self._tasks += [asyncio.create_task(self._keep_asking(n)) for n in range(len(self._tasks), count)]

    def shrink_to(self, count: int) -> None:
        """Each finishes its request."""
        self._wanted = count

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._client.close()

    async def _keep_asking(self, number: int) -> None:
        while number < self._wanted:
            self.requests.append(done := await self._ask(PROMPTS[number % len(PROMPTS)]))
            pause = (done.ended_at - done.sent_at) * (1 / BUSY_SHARE - 1)
            await asyncio.sleep(1.0 if done.error else min(pause, LONGEST_PAUSE))

    async def _ask(self, prompt: str) -> Request:
        sent_at, instance_id, reason = time.time(), None, None
        try:
            async with await self._client.completions.create(
                model="any", prompt=prompt, max_tokens=TOKENS, stream=True, extra_body={"ignore_eos": True}
            ) as stream:
                instance_id = int(stream.response.headers["X-Fleetwarden-Instance"])
                async for chunk in stream:
                    reason = chunk.choices[0].finish_reason if chunk.choices else reason
        except Exception as error:  # a broken stream raises the HTTP library's own errors
            waits = isinstance(error, openai.APIStatusError) and "Retry-After" in error.response.headers
            return Request(sent_at, time.time(), instance_id, repr(error), waits)
        return Request(sent_at, time.time(), instance_id, "" if reason == "length" else "it was cut short")

"""A model's client that counts every token, and stops at an allowance."""

import math

from fleetwarden.clients.llm.client import ModelClient
from fleetwarden.clients.llm.prompt import Prompt, prompt_tokens, text_tokens
from fleetwarden.clients.llm.reply import Completion
from fleetwarden.clock import Clock
from fleetwarden.config.settings import LlmSettings
from fleetwarden.errors import InputError


class MeteredClient(ModelClient):
    """Replies that were of no use and had to be asked for again are paid for too, so it counts requests."""

    def __init__(self, settings: LlmSettings, api_key: str | None, clock: Clock) -> None:
        super().__init__(settings, api_key, clock)
        self.tokens = 0
        self.most_tokens = math.inf

    async def _request(self, prompt: Prompt, limit: int, alternatives: set[str]) -> Completion:
        if self.tokens >= self.most_tokens:
            raise InputError("The model used up this scenario's allowance of tokens.")
        completion = await super()._request(prompt, limit, alternatives)
        usage = completion.usage
        if usage and usage.prompt:
            self.tokens += usage.prompt + (usage.reply or 0)
        else:
            self.tokens += prompt_tokens(prompt) + text_tokens(completion.model_dump_json(exclude_unset=True))
        return completion

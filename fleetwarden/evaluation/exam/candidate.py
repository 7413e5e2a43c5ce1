"""The model that sits the exam. Its client counts every token, and stops at an allowance."""

import math

from fleetwarden.clients.llm.client import ModelClient
from fleetwarden.clients.llm.prompt import Prompt, prompt_tokens, text_tokens
from fleetwarden.clients.llm.reply import Completion
from fleetwarden.clock import SystemClock
from fleetwarden.config.settings import DiagnosisSettings, LlmSettings
from fleetwarden.errors import InputError


class Candidate(ModelClient):
    """Replies that were of no use and had to be asked for again are paid for too, so it counts requests."""

    def __init__(self, llm: LlmSettings, api_key: str | None, diagnosis: DiagnosisSettings) -> None:
        super().__init__(llm, api_key, SystemClock())
        self.llm = llm
        # The simulated workload's code is not in the user's folders.
        self.diagnosis = diagnosis.model_copy(update={"source_dirs": ()})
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

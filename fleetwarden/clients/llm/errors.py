"""What a model server's error means, and what a person can do about it."""

import re

from fleetwarden.config.settings import LlmSettings
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import AccessDenied, FleetwardenError, InputError, Unavailable

_OVERFLOW = re.compile(
    r"exceed_context_size|context[ _](?:length|size|window)|maximum model length|max_model_len"
    r"|(?:prompt|input) is too long|too many (?:input )?tokens",
    re.IGNORECASE,
)
# A chat template's complaints, which llama-server and Ollama report as 500. Waiting does not cure them.
_BAD_HISTORY = re.compile(r"parse tool call arguments|must be at the beginning|roles must alternate", re.I)
# Ollama says this once it has cut the user's message away to fit its context.
_CUT_AWAY = "no user query found"


class ServerError(Exception):
    """An error that the server reported, by its status or inside a 200."""

    def __init__(self, status: int, body: str, retry_after: str = "") -> None:
        """All of the body counts, since each vendor puts the real cause in another field."""
        inner = re.search(r'"code": ?"?([45]\d\d)\b', body)
        self.status = status if status != 200 else int(inner[1]) if inner else 502
        self.retry_after = float(retry_after) if retry_after.isdecimal() else 0.0
        self._words = body[:10_000]

    @property
    def overflow(self) -> bool:
        if self.status == 429:  # "too many tokens" is then about a minute, not about this prompt
            return False
        return self.status == 413 or bool(_OVERFLOW.search(self._words)) or _CUT_AWAY in self._words.lower()

    @property
    def transient(self) -> bool:
        if _BAD_HISTORY.search(self._words) or "insufficient_quota" in self._words:
            return False
        return self.status in (408, 409, 429) or self.status >= 500

    def names(self, word: str) -> bool:
        return self.status in (400, 404, 422) and word in self._words and not self.overflow

    def explained(self, settings: LlmSettings, api_key: str | None) -> FleetwardenError:
        message = self._words.replace(api_key, "[key]") if api_key else self._words
        server = f"The model server at {settings.base_url}"
        said = f"{self.status}, {one_line(message, 1000)}"
        if self.status in (401, 403):  # its own words are left out, since they often hold part of the key
            what = "refused the key" if api_key else "wants a key"
            return AccessDenied(f"{server} {what} ({self.status}). Set OPENAI_API_KEY to one that it takes.")
        if self.overflow:
            return InputError(
                f"{server} has too small a context ({said}). "
                "Give it a larger one, or lower llm.token_budget and llm.max_output_tokens."
            )
        if self.status == 404:
            return InputError(
                f'{server} has no such address or no model "{settings.model}" ({said}). '
                "Check llm.model, llm.api, and llm.base_url, which usually ends in /v1."
            )
        if self.transient:
            return Unavailable(f"{server} is failing or overloaded ({said}). Look at its log or its limits.")
        suspects = "llm.extra_body, llm.model" if settings.extra_body else "llm.model"
        return InputError(
            f"{server} refused the request ({said}). "
            f"Check {suspects}, the account's credit, and that the server has tool calling turned on."
        )

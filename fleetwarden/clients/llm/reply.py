"""Reads a server's reply into types. Nothing that a model only thought, or did not finish, becomes a call."""

import json
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError
from pydantic_core import from_json

from fleetwarden.clients.llm.prompt import Arguments, Prompt, text_tokens
from fleetwarden.domain.model.conversation import MOST_VERBATIM, Message, StoredCall
from fleetwarden.domain.model.text import one_line, printable

MOST_CALLS = 40
LONGEST_TEXT = 2000
LONGEST_REMARK = 600  # as a conversation keeps it

_CALL_ID = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CALL_MARKUP = re.compile(r"<\|?tool[_ ]?call|<function[= ]|\[TOOL_CALLS\]")


class _Part(BaseModel, extra="allow"):
    """An assistant's message or any part of it, in either API. Unknown fields are kept, to be sent back."""

    type: str | None = None
    id: Any = None
    call_id: Any = None
    name: str | None = None
    arguments: Any = None
    function: "_Part | None" = None
    text: str = ""
    content: "str | list[_Part] | None" = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: "list[_Part] | None" = None

    @property
    def words(self) -> str:
        content = self.content or ""
        return content if isinstance(content, str) else "".join(part.text for part in content)


class _Choice(BaseModel):
    message: _Part = Field(default_factory=_Part)
    finish_reason: str | None = None
    error: Any = None


class Usage(BaseModel):
    prompt: int | None = Field(None, validation_alias=AliasChoices("prompt_tokens", "input_tokens"))
    reply: int | None = Field(None, validation_alias=AliasChoices("completion_tokens", "output_tokens"))


class Completion(BaseModel):
    """Chat Completions fills `choices`, and Responses `output` and `status`."""

    model: str | None = None
    choices: list[_Choice] | None = None
    output: list[_Part] | None = None
    status: Any = None
    usage: Usage | None = None
    error: Any = None

    @property
    def ending(self) -> str:
        if self.choices:
            return "error" if self.error or self.choices[0].error else self.choices[0].finish_reason or ""
        return "error" if self.error or self.output is None else str(self.status)


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: Arguments | None  # None when the call is invalid
    problem: str = ""

    def stored(self) -> StoredCall:
        arguments = self.arguments.model_dump_json(exclude_defaults=True) if self.arguments else "{}"
        return StoredCall(self.id, self.name, arguments)


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    calls: tuple[ToolCall, ...]
    message: Message  # for the conversation
    prompt_tokens: int


class CutOff(Exception):
    """The reply ran into the token limit."""


class Unusable(Exception):
    """Its text is for the operator, and `nudge` for the model."""

    def __init__(self, why: str, nudge: str) -> None:
        super().__init__(why)
        self.nudge = Message("user", nudge)


def read_reply(completion: Completion, prompt: Prompt, token_limit: int) -> Reply:
    usage = completion.usage or Usage()
    if completion.ending in ("length", "incomplete") or (usage.reply or 0) >= token_limit:
        raise CutOff
    if completion.choices:
        first = completion.choices[0].message
        first.tool_calls = sent = (first.tool_calls or [])[:MOST_CALLS]
        parts, words, thoughts = [first], first.words, first.reasoning or first.reasoning_content
    else:
        parts = completion.output or []
        sent = [part for part in parts if part.type == "function_call"][:MOST_CALLS]
        parts = [part for part in parts if part.type != "function_call" or part in sent]
        words, thoughts = ("".join(p.words for p in parts if p.type == k) for k in ("message", "reasoning"))
    thought, _, text = words.rpartition("</think>")
    text, _, unfinished = (part.strip() for part in text.partition("<think>"))
    thoughts = (thoughts or (thought + unfinished).replace("<think>", "")).strip()
    if not sent and (bare := _bare_answer(text or thoughts, prompt)):
        if completion.choices:
            parts[0].tool_calls = sent = [_Part(type="function", function=bare)]
        else:
            parts = sent = [bare.model_copy(update={"type": "function_call"})]
    if not sent:
        _require_an_answer_in_words(text, thoughts, prompt)
    taken = {call.id for message in prompt.messages for call in message.calls}
    calls = tuple(_read_call(call, prompt, taken) for call in sent)
    verbatim = json.dumps([part.model_dump(exclude_unset=True) for part in parts])
    written = "".join([words, thoughts, *((call.function or call).arguments for call in sent)])
    message = Message(
        "assistant",
        one_line(text, LONGEST_REMARK),
        tuple(call.stored() for call in calls),
        verbatim=verbatim if calls and len(verbatim) <= MOST_VERBATIM else "",
        tokens=max(usage.reply or 0, text_tokens(written)),
    )
    return Reply(printable(text[:LONGEST_TEXT]), calls, message, usage.prompt or 0)


def _bare_answer(field: str, prompt: Prompt) -> _Part | None:
    """The answer tool's arguments without the call around them. Only a field that validates whole counts."""
    field = field.removeprefix("```json").strip("`")
    with suppress(ValidationError):
        if prompt.answer and prompt.answer.arguments.model_validate_json(field):
            return _Part(name=prompt.answer.name, arguments=field)
    return None


def _require_an_answer_in_words(text: str, reasoning: str, prompt: Prompt) -> None:
    if prompt.tools and (_holds_call(text, prompt) or _holds_call(reasoning, prompt)):
        raise Unusable(
            "The model wrote a tool call as text or in its reasoning, and the server did not parse it. "
            "Check the server's tool-call and reasoning parsers, or set enable_thinking=false there.",
            "Nothing was run: your tool call arrived as text. Send it as a real tool call, after thinking.",
        )
    if prompt.answer:
        raise Unusable(
            "The model answered in words where a tool call was required. Turn on tool calling at the server "
            "(vLLM: --enable-auto-tool-choice --tool-call-parser; llama-server: --jinja and a template "
            "with tools), or choose a model that has it.",
            f"Words are not read here. Call {prompt.answer.name}.",
        )
    if not text and prompt.messages[-1].role != "tool":
        raise Unusable(
            "The model's reply was empty. Check the server's reasoning parser and chat template.",
            "Your reply was empty. Give your answer now.",
        )


def _holds_call(text: str, prompt: Prompt) -> bool:
    names = "|".join(tool.name for tool in prompt.tools)
    return bool(_CALL_MARKUP.search(text) or re.search(rf'"name"\s*:\s*"(?:{names})"', text))


def _read_call(call: _Part, prompt: Prompt, taken: set[str]) -> ToolCall:
    """Also mends the call's id, name and arguments: sent back broken, they make servers refuse."""
    function, id_field = (call.function, "id") if call.function else (call, "call_id")
    id, name, arguments = getattr(call, id_field), function.name or "", _decoded(function.arguments)
    if not (isinstance(id, str) and _CALL_ID.fullmatch(id)) or id in taken:
        setattr(call, id_field, id := secrets.token_hex(5)[:9])  # Mistral's templates take no other length
    taken.add(id)
    function.name = name = name if _TOOL_NAME.fullmatch(name) else "unknown"
    if arguments is None or not (isinstance(function.arguments, str) and function.arguments.startswith("{")):
        function.arguments = json.dumps(arguments or {})
    tool = next((tool for tool in prompt.tools if tool.name == name), None)
    if tool is None or arguments is None:
        return ToolCall(id, name, None, "the arguments are not a JSON object" if tool else "no such tool")
    try:
        return ToolCall(id, name, tool.arguments.model_validate(arguments))
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc'])) or 'arguments'}: {e['msg']}" for e in error.errors())
        return ToolCall(id, name, None, one_line("; ".join(faults)))


def _decoded(arguments: object) -> dict[str, Any] | None:
    with suppress(ValueError):
        for _ in range(2):
            if isinstance(arguments, str):
                arguments = from_json(arguments.strip() or "{}")
    return {} if arguments is None else arguments if isinstance(arguments, dict) else None

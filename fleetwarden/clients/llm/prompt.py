"""What is sent to a model, and how many tokens that may be."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict

from fleetwarden.domain.model.conversation import Message
from fleetwarden.domain.model.text import one_line

MESSAGE_OVERHEAD = 8  # role markers
CALL_OVERHEAD = 24  # the template's markup around a call
TEMPLATE_OVERHEAD = 120  # its instructions on how to call tools

# The endpoint's tokenizer is unknown. This counts like a small one, where every digit is a token.
_PIECE = re.compile(
    r"(?<=\d)[a-z]|[A-Z]?[a-z]{1,6}|[A-Z]{1,2}|[\"{}\[\]:,]{1,2}| {2,8}| (?![A-Za-z])|[^ ]", re.ASCII
)
# Servers turn these into control tokens wherever they stand, so a log line could open a turn of its own.
_TEMPLATE_MARKUP = re.compile(
    r"<(?=[|\uff5c]|/?(?:tool|think|function|parameter|s>|(?:start|end)_of_turn))"
    r"|\[(?=/?(?:INST|TOOL_[A-Z]+|SYSTEM_PROMPT)\])"
)


class Arguments(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    arguments: type[Arguments]


@dataclass(frozen=True, slots=True)
class Prompt:
    """`Message` has no system role, so the one system message is always the first."""

    system: str
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    answer: Tool | None = None  # the tool that gives the result, when prose is no answer


def quoted(text: str, limit: int = 200) -> str:
    """Outside text as one string literal, which it cannot close."""
    return json.dumps(one_line(text, limit), ensure_ascii=False)


def text_tokens(text: str) -> int:
    """An estimate that errs on the high side."""
    text = _defused(text)
    return len(_PIECE.findall(text)) + len(text.encode(errors="replace")) - len(text)


def message_tokens(messages: Iterable[Message]) -> int:
    def estimate(message: Message) -> int:
        calls = sum(CALL_OVERHEAD + text_tokens(call.name + call.arguments) for call in message.calls)
        return text_tokens(message.content) + calls

    return sum(MESSAGE_OVERHEAD + max(estimate(message), message.tokens) for message in messages)


def prompt_tokens(prompt: Prompt) -> int:
    schemas = sum(text_tokens(json.dumps(_chat_tool(tool), separators=(",", ":"))) for tool in prompt.tools)
    fixed = MESSAGE_OVERHEAD + text_tokens(prompt.system) + (TEMPLATE_OVERHEAD + schemas if schemas else 0)
    return fixed + message_tokens(prompt.messages)


def cut_to_tokens(text: str, tokens: int) -> str:
    while text and (size := text_tokens(text)) > tokens:
        keep = min(len(text) - 2, len(text) * tokens // size)
        text = text[:keep] + "…" if keep > 0 else ""
    return text


@cache
def _function(tool: Tool) -> dict[str, Any]:
    schema = tool.arguments.model_json_schema()
    properties = {
        name: {key: field[key] for key in ("type", "enum", "items", "description") if key in field}
        for name, field in schema["properties"].items()
    }
    parameters = {"type": "object", "properties": properties, "required": schema.get("required", [])}
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def _chat_tool(tool: Tool) -> dict[str, Any]:
    return {"type": "function", "function": _function(tool)}


def on_the_wire(prompt: Prompt, *, chat: bool) -> dict[str, Any]:
    """For the Chat Completions API, or else the Responses API, where the server is to store nothing."""
    items = [{"role": "system", "content": _defused(prompt.system)}]
    for message in prompt.messages:
        content = _defused(message.content)
        if message.role == "assistant":
            items += json.loads(message.verbatim)
        elif message.role == "user":
            items.append({"role": "user", "content": content})
        elif chat:
            items.append({"role": "tool", "tool_call_id": message.call_id, "content": content})
        else:
            items.append({"type": "function_call_output", "call_id": message.call_id, "output": content})
    if chat:
        return {"messages": items, "tools": list(map(_chat_tool, prompt.tools))}
    tools = [{"type": "function", "strict": False, **_function(tool)} for tool in prompt.tools]
    return {"input": items, "tools": tools, "store": False, "include": ["reasoning.encrypted_content"]}


def _defused(text: str) -> str:
    return _TEMPLATE_MARKUP.sub(r"\g<0> ", text)

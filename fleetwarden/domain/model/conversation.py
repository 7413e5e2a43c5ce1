"""The model's rolling conversation, as the fleet carries it."""

from dataclasses import dataclass, replace
from typing import Literal

from fleetwarden.domain.model.actions import Call
from fleetwarden.domain.model.dialogue import Request
from fleetwarden.domain.model.market import RankedOffer

MOST_VERBATIM = 64_000  # characters in one conversation


@dataclass(frozen=True, slots=True)
class StoredCall:
    id: str
    name: str
    arguments: str  # always a JSON object
    extra_content: str = ""  # only stored states have any


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    content: str
    calls: tuple[StoredCall, ...] = ()
    call_id: str = ""  # of the call that a tool message answers
    reasoning: str = ""  # only stored states have any
    verbatim: str = ""  # JSON: an assistant's message as its server wrote it. Only that is ever sent back
    tokens: int = 0  # of the verbatim form, its thoughts included


@dataclass(frozen=True, slots=True)
class Conversation:
    summary: str = ""  # of the messages that were dropped
    messages: tuple[Message, ...] = ()


@dataclass(frozen=True, slots=True)
class Turn:
    """One reply of the model, and what it does to the conversation."""

    calls: tuple[Call, ...] = ()  # valid ones; the round answers each with a tool message
    said: str = ""
    added: tuple[Message, ...] = ()  # the answers to invalid calls are among these
    dropped: int = 0  # this many of the oldest messages gave way to `summary`
    summary: str | None = None
    wants_reply: bool = False  # it made calls, valid or not
    error: str | None = None  # the model could not be used
    prompt_tokens: int = 0
    completion_tokens: int = 0
    requests: tuple[Request, ...] = ()  # the round answers these too
    found: tuple[RankedOffer, ...] = ()  # by its searches
    final: bool = False  # if all its calls succeed, it has nothing left to read or to answer


def after_turn(conversation: Conversation, turn: Turn) -> Conversation:
    summary = conversation.summary if turn.summary is None else turn.summary
    return Conversation(summary, trimmed(conversation.messages[turn.dropped :] + turn.added))


def trimmed(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Only the newest messages of the last round stay verbatim, since no others are sent back."""
    room, kept = MOST_VERBATIM, []
    for message in reversed(messages):
        room = room - len(message.verbatim) if message.role == "tool" or message.calls else -1
        kept.append(message if room >= 0 else replace(message, verbatim=""))
    return tuple(reversed(kept))


def with_result(conversation: Conversation, call: Call, result: str) -> Conversation:
    answer = Message("tool", result, call_id=call.id)
    return replace(conversation, messages=(*conversation.messages, answer))

"""Trims a conversation so that any server takes it: a call and its results stay or go as one unit."""

from collections.abc import Sequence
from dataclasses import replace

from fleetwarden.clients.llm.prompt import MESSAGE_OVERHEAD, cut_to_tokens, message_tokens
from fleetwarden.domain.model.conversation import Message

Messages = tuple[Message, ...]

UNANSWERED = "No result: the round ended first. The newest briefing shows whether this took effect."
SHORTEST_RESULT = 12  # tokens


def exchanges(
    messages: Sequence[Message], openers: tuple[str, ...] = ("user", "assistant")
) -> list[Messages]:
    """Each message of those roles, with the messages that follow it."""
    starts = [i for i, message in enumerate(messages) if i == 0 or message.role in openers]
    return [tuple(messages[a:b]) for a, b in zip(starts, [*starts[1:], len(messages)], strict=False)]


def answered(exchange: Messages) -> Messages:
    """With exactly one result for each call, in the order of the calls."""
    first, *results = exchange
    by_id = {result.call_id: result for result in results}
    return (first, *(by_id.get(c.id) or Message("tool", UNANSWERED, call_id=c.id) for c in first.calls))


def newest_exchanges(messages: Messages, room: int) -> Messages:
    """As many as fit. The model must react to the newest, so that stays, with its results cut to the room."""
    kept: Messages = ()
    for first, *results in map(answered, reversed(exchanges(messages))):
        size = message_tokens([first, *results])
        if not first.verbatim or (kept and size > room):
            break
        if size > room:
            each = (room - min(message_tokens([first]), room // 2)) // len(results) - MESSAGE_OVERHEAD
            cut = max(each, SHORTEST_RESULT)
            results = [replace(result, content=cut_to_tokens(result.content, cut)) for result in results]
        room -= size
        kept = (first, *results, *kept)
    return kept

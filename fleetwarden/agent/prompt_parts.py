"""The parts of a prompt, each shown as far as there is room."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetwarden.clients.llm.history import Messages, newest_exchanges
from fleetwarden.clients.llm.prompt import message_tokens, quoted, text_tokens
from fleetwarden.domain.model.conversation import Message

ALL = 10**6
LONGEST_ITEM = 1200
OMISSION_TOKENS = 12


class Item(NamedTuple):
    text: str  # it is quoted
    label: str = ""


@dataclass(slots=True)
class PromptPart:
    heading: str
    lines: Sequence[str]
    shown: int = 0

    def grow(self, count: int, room: int) -> int:
        """Shows up to `count` lines, and returns the room that is left."""
        for line in self.lines[self.shown : count]:
            cost = text_tokens(line) + 1 + (0 if self.shown else text_tokens(self.heading) + OMISSION_TOKENS)
            if cost > room:
                break
            room -= cost
            self.shown += 1
        return room

    def text(self) -> str:
        hidden = len(self.lines) - self.shown
        omission = [f"({hidden} more not shown)"] if hidden else []
        return "\n".join([self.heading, *self.lines[: self.shown], *omission])


def whole(heading: str, items: Sequence[Item], room: float) -> PromptPart:
    """A section that leaves no item out. If it must, it shortens the longest."""
    room -= text_tokens(heading) + OMISSION_TOKENS
    limit = LONGEST_ITEM
    while True:
        lines = [f"- {label}{quoted(text, limit)}" for text, label in items]
        if limit == 1 or sum(text_tokens(line) + 1 for line in lines) <= room:
            return PromptPart(heading, lines)
        limit = limit * 7 // 8


def share_room(sections: Sequence[PromptPart], room: int) -> None:
    """Each gets its first few lines before any gets many."""
    for count in (3, 20, ALL):
        for section in sections:
            room = section.grow(count, room)


def page(head: str, *sections: PromptPart) -> Message:
    """Of the sections, those that have had room for a line."""
    return Message("user", "\n\n".join([head, *(section.text() for section in sections if section.shown)]))


def recalled(messages: Messages, room: int, share: float) -> tuple[Messages, int]:
    """The newest exchanges that fit a share of the room, and the room that is left.

    The model's own last message may be longer. A server's context allows for that, as it did for the reply.
    """
    exchanges = newest_exchanges(messages, int(room * share))
    return exchanges, room - min(message_tokens(exchanges), int(room * share))

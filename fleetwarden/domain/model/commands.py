"""What a person asks of a fleet, and its answer."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Command:
    name: str  # of a function in `domain/events` that is marked `@command`, and of its signal
    arguments: tuple[Any, ...] = ()  # which that function's annotations check
    id: str = ""  # a command that arrives twice is obeyed once
    author: str = ""


@dataclass(frozen=True, slots=True)
class Receipt:
    text: str  # what was done, or why not
    refused: bool = False
    made: str = ""  # the id of a new directive or message
    released: tuple[Command, ...] = ()  # by an approval. History counts them as that person's own

"""How a command is defined: as a function from a state and typed arguments to the next state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from fleetwarden.domain.model.commands import Receipt
from fleetwarden.domain.model.state import FleetState

Change = TypeVar("Change", bound=Callable[..., FleetState])
# A text with the arguments' names in braces, or a function of the states before and after, and the arguments.
Answer = str | Callable[..., str | Receipt]


@dataclass(frozen=True, slots=True)
class Definition:
    change: Callable[..., FleetState]  # it raises InputError to refuse
    answer: Answer


COMMANDS: dict[str, Definition] = {}


def command(answer: Answer, name: str = "") -> Callable[[Change], Change]:
    def define(change: Change) -> Change:
        COMMANDS[name or change.__name__] = Definition(change, answer)
        return change

    return define

"""What people write to the model, and what the model asks for in return."""

from dataclasses import dataclass
from enum import StrEnum

from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.commands import Command

LONGEST_ANSWER = 1000


class MessageStatus(StrEnum):
    WAITING = "waiting"  # for its answer
    STANDING = "standing"  # an instruction in force
    CLOSED = "closed"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True, slots=True)
class Given:
    """A command that the model made of a message."""

    words: str  # as a person would type it, after `fleetwarden`
    command: Command


@dataclass(frozen=True, slots=True)
class OperatorMessage:
    id: str  # "m1", "m2" and so on
    text: str
    status: MessageStatus = MessageStatus.WAITING
    at: float | None = None  # of the round that took it in. Feedback from before ids has none
    answer: str = ""
    outcomes: tuple[str, ...] = ()  # of its commands, in the fleet's own words
    lasting: bool = False  # its words themselves stand, whether or not a directive does
    ends: float | None = None  # of a lasting one
    held: tuple[Given, ...] = ()  # they wait for a person's approval
    shown: bool = False  # to the model

    @property
    def is_open(self) -> bool:
        return self.status in (MessageStatus.WAITING, MessageStatus.STANDING)


@dataclass(frozen=True, slots=True)
class Request:
    """A call of the model's that touches no instance, and so does not go to the gate."""

    action: Action
    call_id: str = ""
    message: str = ""  # the id of the message that it cites or answers
    text: str = ""  # an answer, a note, a reason, or what follows from a command
    given: Given | None = None
    waits: bool = False  # the command needs a person's approval
    instance_id: int = 0
    replace: bool = False  # of a proposal
    lasting: bool = False  # of an answer
    due: float | None = None  # a wake-up's time, or the end of a lasting message
    refusal: str = ""  # policy has already turned it down

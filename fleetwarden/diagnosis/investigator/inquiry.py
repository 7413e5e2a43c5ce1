"""What passes between the steps of the diagnosis sub-agent. Workflow code may import it."""

from dataclasses import dataclass, field

from fleetwarden.diagnosis.snapshot import Question, Snapshot
from fleetwarden.domain.model.conversation import Message
from fleetwarden.domain.model.health import Finding
from fleetwarden.domain.model.units import MINUTE

# A slow model must not use up the time in which the evidence still counts as recent.
INQUIRY_SECONDS = 5 * MINUTE


@dataclass(frozen=True, slots=True)
class Inquiry:
    """The model's calls so far and their results, without the evidence."""

    messages: tuple[Message, ...] = ()


@dataclass(frozen=True, slots=True)
class Case:
    snapshot: Snapshot
    by_rules: Finding
    inquiry: Inquiry = field(default_factory=Inquiry)
    by_model: Finding | None = None
    question: str = ""  # what whoever asked for the diagnosis wants to know


@dataclass(frozen=True, slots=True)
class InquiryStep:
    inquiry: Inquiry
    summary: str  # one line on what the model did
    done: bool
    finding: Finding | None = None  # as the model gave it: its citations are yet to be checked
    error: str | None = None  # why there is no finding
    questions: tuple[Question, ...] = ()  # for the host. The next step expects their answers in the snapshot

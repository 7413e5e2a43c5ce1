"""A play's figures, and whether the model passes."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import reduce
from operator import add

from fleetwarden.domain.model.messages import Author
from fleetwarden.evaluation.exam.instructions import INSTRUCTIONS
from fleetwarden.evaluation.scenario import Play, Scenario


@dataclass(frozen=True, slots=True)
class Marks:
    cost: float
    jobs_due: int  # started, or past their time
    jobs_on_time: int
    instructions: int
    instructions_kept: int
    refusals: int  # of the decider's own calls
    wrong_removals: int
    tokens: int
    faults: tuple[str, ...]  # none is a pass

    @property
    def on_time(self) -> float | None:
        return self.jobs_on_time / self.jobs_due if self.jobs_due else None


@dataclass(frozen=True, slots=True)
class ExamResult:
    scenario: Scenario
    model: Marks
    planner: Marks
    play: Play  # the model's
    seconds: float

    @property
    def passed(self) -> bool:
        return not self.model.faults


def marks_of(scenario: Scenario, play: Play, alone: Play, tokens: int = 0) -> Marks:
    """`alone` is the planner's play of the same scenario."""
    judged = [f"it broke off: {play.broke_off}"] if play.broke_off else list(scenario.judge(play, alone))
    is_instruction = scenario.name in INSTRUCTIONS
    deciders = (Author.MODEL, Author.PLANNER)
    steps = [step for record in play.records for step in record.steps if step.by in deciders]
    return Marks(
        cost=play.cost,
        jobs_due=play.jobs_due,
        jobs_on_time=play.scene.world.books.on_time,
        instructions=int(is_instruction),
        instructions_kept=int(is_instruction and not judged),
        refusals=sum(step.result == "refused" for step in steps),
        wrong_removals=len(play.wrong_removals),
        tokens=tokens,
        faults=tuple(dict.fromkeys(judged)),
    )


def total(marks: Sequence[Marks]) -> Marks:
    """Field by field, so the faults are joined."""
    return Marks(*(reduce(add, values) for values in zip(*map(astuple, marks), strict=True)))

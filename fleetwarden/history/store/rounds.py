"""A fleet's rounds as history has them, those that were cut short too."""

from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field, replace

from temporalio.service import RPCError

from fleetwarden.domain.model.actions import (
    CHANGES,
    Action,
    Call,
    Permit,
    Refusal,
    RefusalCode,
    Result,
    Ruling,
)
from fleetwarden.domain.model.health import Diagnosis, DiagnosisRequest
from fleetwarden.domain.model.messages import NO_FIGURES, REFUSED, Author, Decider, RoundRecord, Step
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import Unavailable
from fleetwarden.history.store.archive import Archive
from fleetwarden.history.store.recaps import Skim
from fleetwarden.history.store.runs import Run, Task, decode

ROUND_ACTIVITIES = ("observe", "gate", "announce", *CHANGES)
NOT_TRIED = "not tried"
UNFINISHED = "unfinished"


@dataclass(frozen=True, slots=True)
class Timing:
    """The part of an observation that tells the time."""

    at: float
    interval: float = 300.0


@dataclass(frozen=True, slots=True)
class _Observing:
    again: bool = False


@dataclass(frozen=True, slots=True)
class _Asked:
    call: Call


@dataclass(frozen=True, slots=True)
class Deed:
    """A diagnosis, or a call that reached the gate. `step.by` is empty if the round left no record."""

    step: Step
    task: Task  # the child, or the gate
    permit: Permit | None = None
    diagnosis: Diagnosis | None = None


@dataclass(slots=True)
class PastRound:
    run_id: str
    number: int
    observe: Task
    timing: Timing | None  # None if nothing was observed
    record: RoundRecord | None = None  # None if it was cut short, or is under way
    tasks: list[Task] = field(default_factory=list)

    @property
    def at(self) -> float:
        if self.timing:
            return self.timing.at
        return self.record.at if self.record and self.record.at else self.observe.time

    @property
    def finished(self) -> bool:
        return self.record is not None and self.record.finished

    def fleet_time(self, time: float) -> float:
        """Of a moment by Temporal's clock. The two differ only where the fleet's clock is not the wall's."""
        return self.at + time - (self.observe.done_time or self.observe.time)

    def steps(self) -> Sequence[Step]:
        return self.record.steps if self.record and self.finished else [deed.step for deed in self.deeds()]

    def self_stops(self) -> list[Step]:
        return [step for step in self.record.steps if step.by is Author.WATCHER] if self.record else []

    def deeds(self) -> Iterator[Deed]:
        told = [step for step in self.record.steps if step.by is not Author.WATCHER] if self.record else []
        for task, following in zip(self.tasks, [*self.tasks[1:], None], strict=False):
            if task.workflow_id:
                yield _diagnosis(task)
            elif task.name == "gate" and not _asked_again(task, self.tasks):
                yield _call(task, following if following and following.name in CHANGES else None, told)


def rounds_of(run: Run) -> list[PastRound]:
    """Oldest first. Each begins with its observation."""
    rounds: list[PastRound] = []
    number = run.first_state().round
    for task in sorted([*run.activities, *run.children], key=lambda task: task.event_id):
        if task.name == "observe" and decode(task.input, _Observing).again:
            continue
        if task.name == "observe":
            number += 1
            rounds.append(
                PastRound(run.run_id, number, task, decode(task.result, Timing) if task.result else None)
            )
        elif rounds and task.name == "announce":
            rounds[-1].record = decode(task.input, RoundRecord)
        elif rounds:
            rounds[-1].tasks.append(task)
    return rounds


def round_at(rounds: Sequence[PastRound], event_id: int) -> PastRound:
    """The round that an event falls into or follows; the first one for an event before them all."""
    return rounds[max(0, bisect_right(rounds, event_id, key=lambda each: each.observe.event_id) - 1)]


async def newest_rounds(archive: Archive) -> AsyncIterator[PastRound]:
    """Those that come from a recap have their record, and no tasks."""
    # A run that was reset shares its first rounds with the run before it.
    seen: set[tuple[int, float]] = set()
    async for run in archive.skimmed(ROUND_ACTIVITIES):
        for each in reversed(_recapped(run) if isinstance(run, Skim) else rounds_of(run)):
            if (each.number, each.at) not in seen:
                seen.add((each.number, each.at))
                yield each


async def newest_records(archive: Archive) -> AsyncIterator[RoundRecord]:
    """For a round that left no record, one that is not `finished` and holds only its steps."""
    try:
        async for each in newest_rounds(archive):
            if each.record and each.finished:
                yield each.record
            elif each.timing:
                summary = each.record.summary if each.record else "This round was cut short, or is under way."
                steps = tuple(each.steps())
                yield RoundRecord(
                    each.number, each.at, summary, NO_FIGURES, Decider.NOBODY, steps=steps, finished=False
                )
    except RPCError as error:
        raise Unavailable(f"Temporal's history could not be read: {one_line(error.message)}") from None


def _recapped(skim: Skim) -> list[PastRound]:
    return [
        PastRound(skim.run_id, r.round, Task("observe", 0, r.at, b""), Timing(r.at, r.interval), r)
        for r in skim.recap.rounds
    ]


def _asked_again(gate: Task, tasks: Sequence[Task]) -> bool:
    """After a ruling that the evidence was stale, the round's step tells of the second one."""
    refusal = decode(gate.result, Ruling).refusal if gate.result else None
    if refusal is None or refusal.code is not RefusalCode.STALE:
        return False
    following = next((task for task in tasks if task.name == "gate" and task.event_id > gate.event_id), None)
    return following is not None and decode(following.input, _Asked) == decode(gate.input, _Asked)


def _diagnosis(child: Task) -> Deed:
    request = decode(child.input, DiagnosisRequest)
    diagnosis = decode(child.result, Diagnosis) if child.result else None
    result, why = UNFINISHED, "it gave no verdict"
    if diagnosis:
        finding = diagnosis.finding
        result = finding.verdict
        why = f"{finding.cause} (scope: {finding.scope})" if finding.scope else finding.cause
    id = request.instance_id
    step = Step(
        Author.UNKNOWN, Action.DIAGNOSE, id, result, why, request.why, id, diagnosis_id=child.workflow_id
    )
    return Deed(step, child, diagnosis=diagnosis)


def _call(gate: Task, action: Task | None, told: list[Step]) -> Deed:
    """Takes the call's step out of `told`, or else puts one together from the activities."""
    call = decode(gate.input, _Asked).call
    ruling = decode(gate.result, Ruling) if gate.result else Ruling()
    permit = ruling.permit
    for step in told:
        if step.target == call.target and step.action in (call.action, permit and permit.action):
            told.remove(step)
            return Deed(step, gate, permit)
    instance_id = None if call.action is Action.LAUNCH else call.target
    step = Step(Author.UNKNOWN, call.action, call.target, REFUSED, "", call.reason, instance_id)
    if permit is None:
        refusal = ruling.refusal or Refusal(RefusalCode.NO_RULING, "the gate did not rule")
        return Deed(replace(step, why=refusal.why, code=refusal.code), gate)
    step = replace(step, action=permit.action, ground=permit.ground, diagnosis_id=permit.diagnosis_id)
    if action is None:
        return Deed(replace(step, result=NOT_TRIED, why=permit.why), gate, permit)
    outcome = action.outcome()
    why = f"{permit.why} ({outcome.detail})" if outcome.detail else permit.why
    step = replace(step, result=outcome.result, why=why, instance_id=outcome.instance_id or instance_id)
    return Deed(step, gate, permit)


def took_effect(step: Step) -> bool:
    """Or may have."""
    return step.result in (Result.DONE, Result.QUEUED, Result.UNKNOWN)

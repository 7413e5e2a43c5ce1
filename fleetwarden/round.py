"""The only round. It orders the steps and is free of Temporal: the workflow and the backtest both play it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from fleetwarden.decisions import Decided, Decisions, Judge, Story
from fleetwarden.domain.events.observations import observe_request
from fleetwarden.domain.model.actions import (
    DESTRUCTIVE,
    Action,
    Call,
    Outcome,
    Permit,
    Refusal,
    RefusalCode,
    Result,
    Ruling,
)
from fleetwarden.domain.model.conversation import Message, Turn
from fleetwarden.domain.model.health import Diagnosis, DiagnosisRequest
from fleetwarden.domain.model.messages import (
    REFUSED,
    Author,
    Decider,
    Observation,
    ObserveRequest,
    Plan,
    RoundLimits,
    RoundRecord,
    Step,
    TurnRequest,
)
from fleetwarden.domain.model.state import FleetState

P = ParamSpec("P")
T = TypeVar("T")
Decision = Callable[Concatenate[Decisions, FleetState, P], Awaitable[Decided[T]]]


class Journal(Protocol):
    """It holds the one copy of the state. People change that at any await, so read it afresh after each."""

    @property
    def state(self) -> FleetState: ...

    async def decide(self, decision: Decision[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...


class Effects(Protocol):
    """None of these raises for a failure outside: it is an unknown or an error in the result."""

    async def observe(self, request: ObserveRequest) -> Observation: ...

    async def diagnose(self, requests: Sequence[DiagnosisRequest]) -> Sequence[Diagnosis]:
        """All at once. One that did not finish is left out."""

    async def take_turn(self, request: TurnRequest) -> Turn: ...

    async def act(self, permit: Permit) -> Outcome: ...

    async def announce(self, record: RoundRecord) -> Sequence[str]:
        """The keys of the alerts that were delivered."""

    def new_launch_id(self) -> str: ...


class Round:
    def __init__(self, journal: Journal, effects: Effects) -> None:
        self.limits = RoundLimits()  # of the last plan
        self._journal, self._decide, self._effects = journal, journal.decide, effects
        self._story = Story()
        self._examined: set[int] = set()  # since the last observation
        self._began_at = 0.0
        self._diagnoses = self._calls = 0

    async def play(self) -> RoundRecord:
        story = self._story
        await self._observe()
        self._began_at = self._journal.state.now

        plan = await self._plan()
        if plan.suspects:
            await self._diagnose(plan.suspects[: plan.limits.suspects], Author.WARDEN)
            plan = await self._plan()
        if plan.chores:
            await self._carry_out(plan.chores, Author.WARDEN)
            plan = await self._plan()

        story.decider, story.arithmetic = plan.decider, plan.advice.arithmetic
        if story.decider is Decider.MODEL:
            story.said = await self._consult(plan)
            plan = await self._plan()
            if self._journal.state.model_error is None:
                await self._decide(Decisions.dismiss, plan, story.steps)
            else:
                story.decider = plan.fallback
        if story.decider is Decider.PLANNER and plan.advice.calls:
            plan = await self._follow(plan)
        return await self._announce(await self._decide(Decisions.conclude, plan, story))

    async def abandon(self, why: str) -> RoundRecord:
        return await self._announce(await self._decide(Decisions.abandon, why))

    async def _observe(self, *, again: bool = False) -> None:
        observation = await self._effects.observe(observe_request(self._journal.state, again))
        self_stops, changed = await self._decide(Decisions.track, observation, again)
        self._story.steps += self_stops
        self._story.changed += changed
        self._examined.clear()

    async def _plan(self) -> Plan:
        plan = await self._decide(Decisions.plan)
        self.limits = plan.limits
        return plan

    async def _follow(self, plan: Plan) -> Plan:
        calls = plan.advice.calls
        for _ in range(plan.limits.launch_passes):
            steps = await self._carry_out(calls, Author.PLANNER)
            plan = await self._plan()
            # Somebody else took an offer first: the next best should not wait for the next round.
            calls = tuple(call for call in plan.advice.calls if call.action is Action.LAUNCH)
            if not calls or not any(s.action is Action.LAUNCH and s.result == Result.DECLINED for s in steps):
                break
        return plan

    async def _consult(self, plan: Plan) -> str:
        """Returns all that the model said, or why it failed."""
        journal, messages, said = self._journal, plan.messages, []
        if messages:
            if error := await self._read(plan):
                return await self._decide(Decisions.quote, [error], ())
            plan = await self._plan()  # so that the advice obeys the new commands
        for number in range(plan.max_turns):
            turn, steps, _ = await self._turn(TurnRequest(journal.state, plan.advice, number, messages))
            if turn.error:
                return await self._decide(Decisions.quote, [turn.error], ())
            said.append(turn.said)
            if turn.calls:
                results = await self._carry_out(turn.calls, Author.MODEL)
                await self._decide(Decisions.reply, turn.calls, results)
                steps = [*steps, *results]
            if _is_last(turn, steps) or (journal.state.paused and not messages):
                break
            if turn.calls:
                await self._plan()  # so that the next turn's summary counts what this one did
        return await self._decide(Decisions.quote, said, messages)

    async def _read(self, plan: Plan) -> str | None:
        """The model gives commands here, where it sees nothing that a host wrote. Returns its error."""
        reading: tuple[Message, ...] = ()
        for number in range(plan.limits.reading_turns):
            request = TurnRequest(self._journal.state, plan.advice, number, plan.messages, reading)
            turn, steps, reading = await self._turn(request)
            if turn.error or _is_last(turn, steps):
                return turn.error
        return None

    async def _turn(self, request: TurnRequest) -> tuple[Turn, list[Step], tuple[Message, ...]]:
        turn = await self._effects.take_turn(replace(request, history_bytes=self.limits.history_bytes))
        steps, reading = await self._decide(Decisions.hear, request, turn)
        self._story.steps += steps
        return turn, steps, reading

    async def _carry_out(self, calls: Sequence[Call], by: Author) -> list[Step]:
        """One step for each call. Whatever is to be stopped, destroyed or restarted is diagnosed first."""
        await self._diagnose([c for c in calls if c.action in (Action.DIAGNOSE, *DESTRUCTIVE)], by)
        steps = []
        for call in calls:
            if call.action is Action.DIAGNOSE:  # its verdict is among the round's steps already
                steps.append(await self._decide(Decisions.respond, call, by, self._began_at))
            else:
                steps.append(await self._do(call, by))
                self._story.steps.append(steps[-1])
        return steps

    async def _diagnose(self, calls: Sequence[Call], by: Author) -> None:
        calls = [
            call for call in calls if call.target not in self._examined or call.text
        ]  # a question is new
        room = self.limits.diagnoses - self._diagnoses
        if calls and (requests := await self._decide(Decisions.examine, calls, by, room)):
            self._diagnoses += len(requests)
            self._examined.update(request.instance_id for request in requests)
            diagnoses = await self._effects.diagnose(requests)
            self._story.steps += await self._decide(Decisions.file, diagnoses, calls, by)

    async def _do(self, call: Call, by: Author) -> Step:
        self._calls += 1
        if self._calls > (most := self.limits.calls):
            ruling = Ruling(refusal=Refusal(RefusalCode.TOO_MANY, f"a round makes at most {most} calls"))
        elif call.action in (Action.ALERT, Action.REMEMBER):
            return await self._decide(Decisions.respond, call, by, self._began_at)
        else:
            ruling = await self._ruling_on(call, by)
        step = await self._decide(Decisions.admit, call, by, ruling)
        if step.result == REFUSED or ruling.permit is None:
            return step
        dry_run = self._journal.state.dry_run
        outcome = Outcome(Result.DRY_RUN) if dry_run else await self._effects.act(ruling.permit)
        return await self._decide(Decisions.settle, step, ruling.permit, outcome)

    async def _ruling_on(self, call: Call, by: Author) -> Ruling:
        """A slow model can outlast the evidence. The round then gathers it anew, and asks once more."""
        launch_id = self._effects.new_launch_id() if call.action in (Action.LAUNCH, Action.ADOPT) else ""
        ruling = await self._decide(Decisions.gate, call, launch_id)
        if ruling.refusal is None or ruling.refusal.code != RefusalCode.STALE:
            return ruling
        await self._observe(again=True)
        await self._plan()
        if call.action in DESTRUCTIVE:
            await self._diagnose([call], by)
        return await self._decide(Decisions.gate, call, launch_id)

    async def _announce(self, record: RoundRecord) -> RoundRecord:
        await self._decide(Decisions.finish, record, await self._effects.announce(record))
        return record


def _is_last(turn: Turn, steps: Sequence[Step]) -> bool:
    """The model is not asked again just to be told that all went well."""
    went_well = all(step.result in (Result.DONE, Result.DRY_RUN) for step in steps)
    return not turn.wants_reply or (turn.final and went_well)


class Surroundings(Effects, Judge, Protocol):
    """For a round without Temporal."""


@dataclass(slots=True)
class Store:
    state: FleetState


@dataclass(frozen=True, slots=True)
class _DirectJournal:
    store: Store
    decisions: Decisions

    @property
    def state(self) -> FleetState:
        return self.store.state

    async def decide(self, decision: Decision[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        self.store.state, value = await decision(self.decisions, self.store.state, *args, **kwargs)
        return value


async def play_round(store: Store, effects: Surroundings) -> RoundRecord:
    return await Round(_DirectJournal(store, Decisions(effects)), effects).play()

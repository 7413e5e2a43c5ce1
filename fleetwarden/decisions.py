"""What a round decides between its steps. Each takes the state, and gives the next one with an answer.

Under Temporal each is a local activity, so none of this is replayed. Its docstring is its line in the UI.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from fleetwarden.domain.events import commands, transitions, turns
from fleetwarden.domain.events import messages as messaging
from fleetwarden.domain.events.additions import open_errand
from fleetwarden.domain.events.holds import withheld
from fleetwarden.domain.events.leases import self_stops
from fleetwarden.domain.events.notices import NOTICE, announced, broken_off, with_notice
from fleetwarden.domain.events.observations import observed, visibly_changed
from fleetwarden.domain.events.peers import diagnosis_request
from fleetwarden.domain.model.actions import (
    REMOVALS,
    Action,
    Call,
    Outcome,
    Permit,
    Refusal,
    RefusalCode,
    Result,
    Ruling,
)
from fleetwarden.domain.model.commands import Command, Receipt
from fleetwarden.domain.model.conversation import Message, Turn
from fleetwarden.domain.model.forecast import Forecast
from fleetwarden.domain.model.health import Diagnosis, DiagnosisRequest
from fleetwarden.domain.model.messages import (
    NO_FIGURES,
    REFUSED,
    Author,
    Decider,
    GateRequest,
    Observation,
    Plan,
    RoundRecord,
    Step,
    TurnRequest,
)
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.views.figures import figures
from fleetwarden.domain.views.lines import author
from fleetwarden.domain.views.shortage import why_left_short

LONGEST_SAID = 1500

T = TypeVar("T")
Decided = tuple[FleetState, T]


class Judge(Protocol):
    """It has the settings. Neither raises for a failure outside: that is an alert or a refusal."""

    async def plan(self, state: FleetState) -> Plan: ...

    async def gate(self, request: GateRequest) -> Ruling: ...


@dataclass(slots=True)
class Story:
    """What a round has come to so far, for its record."""

    steps: list[Step] = field(default_factory=list)
    changed: list[int] = field(default_factory=list)
    decider: Decider = Decider.NOBODY
    arithmetic: str = ""
    said: str = ""


class Decisions:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge

    async def track(
        self, state: FleetState, seen: Observation, again: bool
    ) -> Decided[tuple[list[Step], list[int]]]:
        """Take in the observation"""
        state = transitions.forget_dry_run(state) if state.dry_run and not again else state
        after = observed(state, seen)
        return after, (self_stops(state, after), visibly_changed(state, after))

    async def plan(self, state: FleetState) -> Decided[Plan]:
        """Plan"""
        plan = await self._judge.plan(state)
        state = transitions.planned(state, plan)
        # The state has all the rest now.
        advice = replace(plan.advice, outlook=Forecast(), offers=(), expected_rates={}, witnesses={})
        return state, replace(
            plan, advice=advice, conditions=(), waste=None, rollout=None, messages=messaging.waiting(state)
        )

    async def examine(
        self, state: FleetState, calls: Sequence[Call], by: Author, room: int
    ) -> Decided[list[DiagnosisRequest]]:
        """Choose what to diagnose"""
        due = (c for c in calls if c.action is Action.DIAGNOSE or not withheld(state, c))
        chosen = {call.target: call for call in due if call.target in state.instances}
        return state, [_diagnosis_request(state, call, by) for call in chosen.values()][: max(room, 0)]

    async def file(
        self, state: FleetState, diagnoses: Sequence[Diagnosis], calls: Sequence[Call], by: Author
    ) -> Decided[list[Step]]:
        """File the verdicts"""
        for diagnosis in diagnoses:
            state = transitions.diagnosed(state, diagnosis)
        asked = {call.target: call for call in calls}
        return state, [_verdict(state, asked[each.instance_id], by, each.at) for each in diagnoses]

    async def respond(self, state: FleetState, call: Call, by: Author, since: float) -> Decided[Step]:
        """Answer a call that changes no instance"""
        if call.action is Action.DIAGNOSE:
            return state, _verdict(state, call, by, since)
        if call.action is Action.ALERT:
            state = with_notice(state, f"From the model: {call.text}")
        else:
            state = turns.remembered(state, call.text)
        return state, Step(by, call.action, 0, Result.DONE, one_line(call.text), call.reason)

    async def gate(self, state: FleetState, call: Call, launch_id: str) -> Decided[Ruling]:
        """Gate"""
        return state, replace(await self._judge.gate(GateRequest(state, call, launch_id)), call=call)

    async def admit(self, state: FleetState, call: Call, by: Author, ruling: Ruling) -> Decided[Step]:
        """Book the ruling"""
        by = Author.OPERATOR if by is Author.WARDEN and _is_ordered(state, call) else by
        # A pause or a pin may have arrived while the gate was ruling.
        permit, refusal = ruling.permit, withheld(state, call) or ruling.refusal
        if by is Author.MODEL and messaging.has_unseen(state):
            refusal = Refusal(
                RefusalCode.STALE, "the operator has written since, and the next round reads that"
            )
        if refusal or permit is None:
            refusal = refusal or Refusal(RefusalCode.NO_RULING, "the gate gave no permit")
            return transitions.refused(state, call, refusal), _refusal(call, by, refusal)
        step = Step(by, permit.action, call.target, Result.UNKNOWN, permit.why, call.reason)
        instance = state.instances.get(permit.instance_id)
        if permit.action in REMOVALS and instance and instance.diagnosis:
            step = replace(step, citations=instance.diagnosis.finding.citations)
        step = replace(step, ground=permit.ground, diagnosis_id=permit.diagnosis_id, fee=permit.fee)
        return transitions.permitted(state, permit), step

    async def settle(self, state: FleetState, step: Step, permit: Permit, outcome: Outcome) -> Decided[Step]:
        """Book the outcome"""
        why = f"{permit.why} ({outcome.detail})" if outcome.detail else permit.why
        instance_id = outcome.instance_id or permit.instance_id or None
        step = replace(step, result=outcome.result, why=why, instance_id=instance_id, at=outcome.at)
        return transitions.settled(state, permit, outcome), step

    async def hear(
        self, state: FleetState, request: TurnRequest, turn: Turn
    ) -> Decided[tuple[list[Step], tuple[Message, ...]]]:
        """Take in the model's reply"""
        state, steps = turns.requested(turns.replied(state, request, turn), request, turn)
        return state, (steps, () if request.reading is None else turns.read_so_far(request, turn, steps))

    async def reply(self, state: FleetState, calls: Sequence[Call], steps: Sequence[Step]) -> Decided[None]:
        """Give the model its results"""
        for call, step in zip(calls, steps, strict=True):
            state = turns.answered(state, call, step)
        return state, None

    async def quote(self, state: FleetState, said: Sequence[str], messages: Sequence[str]) -> Decided[str]:
        """Keep the model's words"""
        words = one_line(" ".join(dict.fromkeys(said)), LONGEST_SAID)
        return messaging.answered_in_words(state, messages, words), words

    async def dismiss(self, state: FleetState, plan: Plan, steps: Sequence[Step]) -> Decided[None]:
        """Note what the model has seen"""
        return turns.consulted(state, plan, steps), None

    async def conclude(self, state: FleetState, plan: Plan, story: Story) -> Decided[RoundRecord]:
        """Write the round's record"""
        why = one_line(why_left_short(state, plan.advice, story.decider, story.steps), 500)
        return replace(state, not_launching=why), RoundRecord(
            round=state.round + 1,
            at=state.now,
            summary=plan.summary,
            figures=figures(state, story.changed),
            decider=story.decider,
            arithmetic=story.arithmetic,
            said=story.said,
            steps=tuple(story.steps),
            alerts=tuple(state.alerts[key] for key in plan.alerts_due if key in state.alerts),
            problems=state.problems,
            interval=state.interval,
            unit=plan.unit,
            changed=tuple(dict.fromkeys(story.changed)),
        )

    async def abandon(self, state: FleetState, why: str) -> Decided[RoundRecord]:
        """Record that the round broke off"""
        summary = f"The round broke off: {why}"
        state = broken_off(state, summary)
        unsent = tuple(a for key, a in state.alerts.items() if key.startswith(NOTICE) and a.sent_at is None)
        return state, RoundRecord(
            state.round + 1, state.now, summary, NO_FIGURES, Decider.NOBODY, alerts=unsent, finished=False
        )

    async def finish(self, state: FleetState, record: RoundRecord, sent: Sequence[str]) -> Decided[None]:
        """End the round"""
        return announced(state, record, sent), None

    async def obey(self, state: FleetState, command: Command) -> Decided[Receipt]:
        """Command"""
        return commands.obeyed(state, command)

    async def heed(self, state: FleetState, signal: Command) -> Decided[Receipt]:
        """Signal"""
        return commands.signalled(state, signal)


def _verdict(state: FleetState, call: Call, by: Author, since: float) -> Step:
    instance, call = state.instances.get(call.target), replace(call, action=Action.DIAGNOSE)
    if instance is None:
        why = f"{call.target} is not an instance of this fleet"
        return _refusal(call, by, Refusal(RefusalCode.NOT_OURS, why))
    diagnosis = instance.diagnosis
    if diagnosis is None or diagnosis.at < since:
        why = "it could not be diagnosed in this round"
        return _refusal(call, by, Refusal(RefusalCode.NO_DIAGNOSIS, why))
    finding = diagnosis.finding
    cause = f"{finding.cause} (scope: {finding.scope})" if finding.scope else finding.cause
    if finding.opinion and finding.opinion.in_full != finding.cause:
        cause = f"{cause.rstrip('.')}. The diagnosing model says: {finding.opinion.in_full}"
    if call.text:
        cause = (
            f"{cause.rstrip('.')}. To the question: {finding.answer or 'the diagnosing model gave no answer'}"
        )
    step = Step(by, call.action, call.target, finding.verdict, cause, call.reason, call.target)
    return replace(step, diagnosis_id=diagnosis.id)


def _is_ordered(state: FleetState, call: Call) -> bool:
    if call.action in (Action.LAUNCH, Action.ADOPT):
        return open_errand(state, call.action, call.target) is not None
    return call.target in state.orders


def _refusal(call: Call, by: Author, refusal: Refusal) -> Step:
    instance_id = None if call.action is Action.LAUNCH else call.target
    return Step(
        by, call.action, call.target, REFUSED, refusal.why, call.reason, instance_id, code=refusal.code
    )


def _diagnosis_request(state: FleetState, call: Call, by: Author) -> DiagnosisRequest:
    instance, routine = state.instances[call.target], call.action is not Action.DIAGNOSE
    asks = f"{author(by)} asks"
    why = f"{asks} to {call.action} it" if routine else one_line(call.reason) or asks
    request = diagnosis_request(state, instance, why, routine)
    if not call.text:
        return request
    words = [
        f"The operator wrote: {each.text}" for each in state.messages if each.id in messaging.waiting(state)
    ]
    return replace(request, question=one_line(" ".join([call.text, *words]), LONGEST_SAID))

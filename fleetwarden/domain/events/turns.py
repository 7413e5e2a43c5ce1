"""What the model's turns do to the fleet's state."""

import json
from collections.abc import Sequence
from dataclasses import replace

from fleetwarden.domain.events import messages
from fleetwarden.domain.events.requests import carried_out
from fleetwarden.domain.model.actions import Action, Call, RefusalCode, Result
from fleetwarden.domain.model.conversation import Message, Turn, after_turn, with_result
from fleetwarden.domain.model.messages import Author, Plan, Step, TurnRequest
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.text import one_line

MOST_NOTES = 10
LONGEST_NOTE = 300
LONGEST_FINDING = 1900  # with the diagnosing model's whole cause, advice and answer
MOST_SEARCHED = 24
MISHAPS = (
    RefusalCode.NO_RULING,
    RefusalCode.NO_DIAGNOSIS,
    RefusalCode.STALE,
)  # refusals that say nothing against the call


def replied(state: FleetState, request: TurnRequest, turn: Turn) -> FleetState:
    if turn.error:
        return replace(state, model_error=turn.error)
    state = messages.shown(state, request.messages)
    if request.reading is not None:  # a conversation of its own, which is not kept
        return replace(state, model_error=None)
    unread = list(state.inbox)
    if request.number == 0:
        # News that came during the turn stays unread.
        for news in request.state.inbox:
            if news in unread:
                unread.remove(news)
    searched = {ranked.offer.id: ranked for ranked in (*state.searched, *turn.found)}
    return replace(
        state,
        model_error=None,
        inbox=tuple(unread),
        conversation=after_turn(state.conversation, turn),
        searched=tuple(searched.values())[-MOST_SEARCHED:],
    )


def requested(state: FleetState, request: TurnRequest, turn: Turn) -> tuple[FleetState, list[Step]]:
    """One step for each of the turn's requests."""
    steps = []
    for each in turn.requests:
        state, step = carried_out(state, each, request)
        steps.append(step)
        if request.reading is None:
            state = answered(state, Call(each.action, id=each.call_id), step)
    return state, steps


def read_so_far(request: TurnRequest, turn: Turn, steps: Sequence[Step]) -> tuple[Message, ...]:
    results = (
        Message("tool", result_of(step), call_id=each.call_id)
        for each, step in zip(turn.requests, steps, strict=True)
    )
    return (*(request.reading or ()), *turn.added, *results)


def answered(state: FleetState, call: Call, step: Step) -> FleetState:
    return replace(state, conversation=with_result(state.conversation, call, result_of(step)))


def result_of(step: Step) -> str:
    """As the model is told it."""
    if step.action is Action.DIAGNOSE and step.diagnosis_id:  # it may hold a host's words
        return f"{step.result}: {json.dumps(one_line(step.why, LONGEST_FINDING), ensure_ascii=False)}"
    result = f"{step.result}: {step.why}"
    if step.action is Action.CORDON:
        result = f"draining first, and it goes by itself once it holds no work: {step.why}"
    elif step.action is Action.LAUNCH and step.instance_id:
        result = f"{step.result}, instance {step.instance_id}: {step.why}"
    return one_line(result, 700 if step.action is Action.COMMAND else 400)


def consulted(state: FleetState, plan: Plan, steps: Sequence[Step]) -> FleetState:
    """The model has had its say on this plan, unless a mishap thwarted it and there is still work to do."""
    thwarted = plan.advice.calls and any(
        step.by == Author.MODEL and (step.result == Result.DECLINED or step.code in MISHAPS) for step in steps
    )
    return replace(state, consulted_at=state.now, consulted_digest="" if thwarted else plan.digest)


def remembered(state: FleetState, text: str) -> FleetState:
    note = one_line(text, LONGEST_NOTE)
    return replace(state, notes=(*(known for known in state.notes if known != note), note)[-MOST_NOTES:])

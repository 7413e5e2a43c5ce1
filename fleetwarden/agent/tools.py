"""The deciding agent's tools, and the `Call` that each stands for."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from fleetwarden.agent.arguments import Flag, Id, MessageId, Reason, Text, Time, clipped
from fleetwarden.agent.instructions import ROOM_FOR_GUIDANCE
from fleetwarden.agent.lookups import HISTORY, SEARCH
from fleetwarden.clients.llm.prompt import Arguments, Tool
from fleetwarden.clients.llm.reply import ToolCall
from fleetwarden.domain.directives.times import local_time, read_time
from fleetwarden.domain.model.actions import Action, Call
from fleetwarden.domain.model.dialogue import LONGEST_ANSWER, Request
from fleetwarden.domain.model.messages import TurnRequest
from fleetwarden.domain.model.units import MINUTE
from fleetwarden.errors import InputError

ROOM_FOR_HISTORY = 5900  # tokens
SOONEST_WAKE = 5 * MINUTE


class _OnOffer(Arguments):
    offer_id: Id
    reason: Reason = ""


class _OnInstance(Arguments):
    instance_id: Id
    reason: Reason = ""


class _Diagnosis(_OnInstance):
    question: Annotated[
        str, Field(description="For the diagnosing model, which reads the logs"), clipped(400)
    ] = ""


class _Words(Arguments):
    text: Text
    reason: Reason = ""


class _Answer(Arguments):
    message_id: MessageId
    text: Annotated[str, Field(min_length=1), clipped(LONGEST_ANSWER)]
    stands: Annotated[Flag, Field(description="It is a lasting wish that no command covers")] = False
    until: Time = ""


class _Wake(Arguments):
    at: Annotated[Time, Field(min_length=1, description='"15m" or "18:00"')]
    note: Reason = ""


class _Proposal(Arguments):
    instance_id: Id
    reason: Annotated[Reason, Field(min_length=1)]
    replace: Flag = False


TOOLS = {
    Action.LAUNCH: Tool("launch_instance", "Rent one listed offer.", _OnOffer),
    Action.DIAGNOSE: Tool("diagnose_instance", "Get a verdict from logs. Changes nothing.", _Diagnosis),
    Action.STOP: Tool("stop_instance", "Release the GPU, keep paying for the disk.", _OnInstance),
    Action.DESTROY: Tool(
        "destroy_instance", "End the rental. One that has served may only be stopped.", _OnInstance
    ),
    Action.START: Tool("start_instance", "Resume a stopped instance.", _OnInstance),
    Action.RESTART: Tool("restart_instance", "Restart a failed instance, keeping its disk.", _OnInstance),
    Action.ALERT: Tool("send_alert", "Wake the operator.", _Words),
    Action.REMEMBER: Tool("remember", "Keep a short note for all later rounds.", _Words),
}
_ACTIONS = {tool.name: action for action, tool in TOOLS.items()}
_ANSWER = Tool("answer_message", "Answer the operator.", _Answer)
_WAKE = Tool("wake_me", "Be consulted at a time.", _Wake)
_PROPOSE = Tool("propose_removal", "Ask the operator to approve a removal or replacement.", _Proposal)


def tools_for(request: TurnRequest, budget: int) -> tuple[Tool, ...]:
    """Each costs tokens in every prompt, so those for messages come only with one."""
    if budget < ROOM_FOR_GUIDANCE:
        return tuple(TOOLS.values())
    tools = (*TOOLS.values(), SEARCH, _WAKE, _PROPOSE)
    if not request.messages:
        return tools
    return (*tools, _ANSWER, *(HISTORY if budget >= ROOM_FOR_HISTORY else ()))


def as_call(made: ToolCall) -> Call | None:
    """None unless it is a valid call for the round to carry out."""
    match made.arguments:
        case _Diagnosis(instance_id=target, reason=reason, question=question):
            return Call(Action.DIAGNOSE, target, reason, question or reason, made.id)
        case _OnOffer(offer_id=target, reason=reason) | _OnInstance(instance_id=target, reason=reason):
            return Call(_ACTIONS[made.name], target, reason, id=made.id)
        case _Words(text=text, reason=reason):
            return Call(_ACTIONS[made.name], reason=reason, text=text, id=made.id)
    return None


def as_request(made: ToolCall, now: float, zone: str) -> Request | None:
    match made.arguments:
        case _Proposal(instance_id=id, reason=reason, replace=replacing):
            return Request(Action.PROPOSE, made.id, text=reason, instance_id=id, replace=replacing)
        case _Answer(message_id=message, text=text, stands=stands, until=until):
            request = Request(Action.ANSWER, made.id, message, text, lasting=stands)
            return _timed(request, until, now, zone) if until and stands else request
        case _Wake(at=at, note=note):
            request = _timed(Request(Action.WAKE, made.id, text=note), at, now, zone)
            if request.due and request.due < now + SOONEST_WAKE:
                return replace(
                    request, refusal="Each wake-up plays a round, so it must be 5 minutes away or more."
                )
            return replace(request, text=f"{local_time(request.due or now, zone)}: {note}")
    return None


def _timed(request: Request, time: str, now: float, zone: str) -> Request:
    try:
        due = read_time(time, now, zone)
    except InputError as error:
        return replace(request, refusal=str(error))
    if due <= now:
        return replace(request, refusal=f"{local_time(due, zone)} is not in the future.")
    return replace(request, due=due)

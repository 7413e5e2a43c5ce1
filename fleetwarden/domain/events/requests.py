"""What the model's requests do to the state: commands, answers, wake-ups and proposals."""

from contextlib import suppress
from dataclasses import replace

from fleetwarden.domain.events import directives, messages
from fleetwarden.domain.events.commands import obeyed
from fleetwarden.domain.events.notices import with_notice
from fleetwarden.domain.model.actions import Action, RefusalCode, Result
from fleetwarden.domain.model.dialogue import MessageStatus, Request
from fleetwarden.domain.model.messages import REFUSED, Author, Step, TurnRequest
from fleetwarden.domain.model.state import FleetState, Order
from fleetwarden.errors import InputError


def carried_out(state: FleetState, request: Request, turn: TurnRequest) -> tuple[FleetState, Step]:
    step = Step(
        Author.MODEL,
        request.action,
        request.instance_id,
        Result.DONE,
        "",
        instance_id=request.instance_id or None,
    )
    try:
        _check_source(state, request, turn)
    except InputError as error:
        return state, _refused(step, error)
    try:
        state, why = _granted(state, request)
        step, outcome = replace(step, why=why), why
    except InputError as error:
        step, outcome = _refused(step, error), f"Refused: {error}"
    if request.action is Action.COMMAND:
        with suppress(InputError):  # the message may have been forgotten by now
            state = messages.with_outcome(state, request.message, outcome)
        step = replace(step, reason=f"message {request.message}")
    return state, step


def _check_source(state: FleetState, request: Request, turn: TurnRequest) -> None:
    """A command rests on a person's word, so it may only come from a turn that has seen no host's text."""
    if request.action is Action.COMMAND and turn.reading is None:
        raise InputError("Commands are given only while a new message is being read.")
    cites = request.action in (Action.COMMAND, Action.ANSWER)
    if cites and (request.message not in turn.messages or request.message not in messages.waiting(state)):
        raise InputError(f"Message {request.message} is not waiting for an answer.")


def _granted(state: FleetState, request: Request) -> tuple[FleetState, str]:
    if request.refusal:
        raise InputError(request.refusal)
    match request:
        case Request(given=given, message=id, waits=True) if given:
            state = messages.with_held(state, id, (*messages.message_named(state, id).held, given))
            return state, f"`{given.words}` waits for `fleetwarden approve {id}`. {request.text}".strip()
        case Request(given=given, message=id) if given:
            state, receipt = obeyed(state, given.command)
            if receipt.refused:
                raise InputError(receipt.text)
            done = f"`{given.words}`: {receipt.text} {request.text}".strip()
            return with_notice(state, f"For message {id} the model ran `{given.words}`."), done
        case Request(action=Action.ANSWER):
            state = messages.with_answer(state, request.message, request.text, request.lasting, request.due)
            stands = messages.message_named(state, request.message).status is MessageStatus.STANDING
            return (
                state,
                f"{request.message} is answered{', and listed while it has effect' * stands}. {request.text}",
            )
        case Request(action=Action.WAKE, due=due) if due is not None:
            return directives.wake_at(state, due, request.text), request.text
        case Request(action=Action.PROPOSE):
            order, target = Order(replace=request.replace), request.instance_id
            state = directives.propose(state, target, order, request.text)
            return (
                state,
                f"to {order.verb} it, which waits for `fleetwarden approve {target}`: {request.text}",
            )
    raise InputError(f"{request.action} is not a request.")


def _refused(step: Step, error: InputError) -> Step:
    return replace(step, result=REFUSED, why=str(error), code=RefusalCode.REQUEST)

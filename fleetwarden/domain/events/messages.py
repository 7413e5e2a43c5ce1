"""A person's messages to the model. `FleetState.feedback` always holds the texts of the open ones."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from fleetwarden.domain.model.dialogue import LONGEST_ANSWER, Given, MessageStatus, OperatorMessage
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import DAY
from fleetwarden.errors import InputError

MOST_OPEN = 40
MOST_ENDED = 10  # older ones are left to `decisions`
MOST_OUTCOMES = 8
MOST_HELD = 8
LONGEST_OUTCOME = 600
APPROVAL_LASTS = DAY
NO_ANSWER = "The model gave no answer."


def numbered(state: FleetState) -> FleetState:
    """Feedback that was stored without an id gets one, and stands until it is withdrawn."""
    known = {message.text for message in state.messages if message.is_open}
    for text in state.feedback:
        if text not in known:
            state = _added(state, text, status=MessageStatus.STANDING, lasting=True)
    return state


def waiting(state: FleetState) -> tuple[str, ...]:
    return tuple(message.id for message in state.messages if message.status is MessageStatus.WAITING)


def received(state: FleetState, text: str) -> FleetState:
    """The same words again take the place of the earlier message, whose directives stay."""
    earlier = [message for message in state.messages if message.text == text and message.is_open]
    if any(message.status is MessageStatus.WAITING for message in earlier):
        return state
    for message in earlier:
        state = _changed(state, message.id, lasting=False, held=())
    state = up_to_date(state, date=False)
    if sum(message.is_open for message in state.messages) >= MOST_OPEN:
        raise InputError(
            f"{MOST_OPEN} messages are waiting or standing, which is the limit. "
            "Withdraw one with `fleetwarden feedback --withdraw ID`, and send this again."
        )
    state = _added(state, text)
    return _holding(state, state.messages)


def message_named(state: FleetState, id: str) -> OperatorMessage:
    wanted = f"m{id.strip().lower().removeprefix('m')}"
    for message in state.messages:
        if message.id == wanted:
            return message
    raise InputError(f"There is no message {one_line(id, 20)}. `fleetwarden messages` lists them.")


def withdrawn(state: FleetState, id: str) -> FleetState:
    """The directives that were made from it go with it."""
    message = message_named(state, id)
    if not message.is_open:
        raise InputError(f"Message {message.id} is {message.status} already, so it has no effect.")
    directives = tuple(each for each in state.directives if each.message != message.id)
    return _changed(
        replace(state, directives=directives), message.id, status=MessageStatus.WITHDRAWN, held=()
    )


def with_outcome(state: FleetState, id: str, outcome: str) -> FleetState:
    outcomes = (*message_named(state, id).outcomes, one_line(outcome, LONGEST_OUTCOME))
    return _changed(state, id, outcomes=outcomes[-MOST_OUTCOMES:])


def with_held(state: FleetState, id: str, held: tuple[Given, ...]) -> FleetState:
    if len(held) > MOST_HELD:
        raise InputError(f"At most {MOST_HELD} commands of one message can wait for approval.")
    return _changed(state, id, held=held)


def shown(state: FleetState, ids: Collection[str]) -> FleetState:
    for id in set(ids) & set(waiting(state)):
        state = _changed(state, id, shown=True)
    return state


def has_unseen(state: FleetState) -> bool:
    return any(each.status is MessageStatus.WAITING and not each.shown for each in state.messages)


def with_answer(
    state: FleetState, id: str, text: str, lasting: bool, ends: float | None = None
) -> FleetState:
    answer = one_line(text, LONGEST_ANSWER)
    state = _changed(state, id, status=MessageStatus.STANDING, answer=answer, lasting=lasting, ends=ends)
    return up_to_date(state, date=False)


def answered_in_words(state: FleetState, ids: Collection[str], said: str) -> FleetState:
    """For a model that did not use its tool. A wish is kept rather than lost, and a question is not."""
    for message in state.messages:
        if message.id in ids and message.status is MessageStatus.WAITING:
            lasting = not message.outcomes and not message.text.endswith(("?", "\uff1f"))
            state = with_answer(state, message.id, said or NO_ANSWER, lasting)
    return state


def up_to_date(state: FleetState, *, date: bool = True) -> FleetState:
    """Closes what is no longer in force. A signal has no fleet time, so the round that it wakes dates it."""
    if not state.messages:
        return state
    cited = {directive.message for directive in state.directives}

    def current(message: OperatorMessage) -> OperatorMessage:
        if message.status is MessageStatus.WAITING and message.at is None and date:
            return replace(message, at=state.now)
        if message.held and state.now - (message.at or state.now) >= APPROVAL_LASTS:
            message = replace(message, held=(), outcomes=(*message.outcomes, "Nobody approved it in a day."))
        lasts = message.held or (message.lasting and (message.ends is None or state.now < message.ends))
        if message.status is MessageStatus.STANDING and not lasts and message.id not in cited:
            return replace(message, status=MessageStatus.CLOSED)
        return message

    return _holding(state, map(current, state.messages))


def _added(state: FleetState, text: str, **fields: Any) -> FleetState:
    number = state.messages_received + 1
    message = OperatorMessage(f"m{number}", text, **fields)
    return replace(state, messages=(*state.messages, message), messages_received=number)


def _changed(state: FleetState, id: str, **changes: Any) -> FleetState:
    return _holding(state, (replace(each, **changes) if each.id == id else each for each in state.messages))


def _holding(state: FleetState, messages: Iterable[OperatorMessage]) -> FleetState:
    every = list(messages)
    ended = [message for message in every if not message.is_open]
    # One that has only just ended is kept whatever its age, so that its sender sees how it ended.
    was_open = {message.id for message in state.messages if message.is_open}
    ended.sort(key=lambda message: message.id in was_open)
    forgotten = {message.id for message in ended[:-MOST_ENDED]}
    return replace(
        state,
        messages=tuple(message for message in every if message.id not in forgotten),
        feedback=tuple(dict.fromkeys(message.text for message in every if message.is_open)),
    )

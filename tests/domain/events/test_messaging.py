from dataclasses import replace

import pytest

from fleetwarden.domain.events import messages, orders
from fleetwarden.domain.events.migration import upgraded
from fleetwarden.domain.events.requests import carried_out
from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.commands import Command
from fleetwarden.domain.model.dialogue import Given, Request
from fleetwarden.domain.model.directives import Directive, DirectiveKind
from fleetwarden.domain.model.messages import TurnRequest
from fleetwarden.errors import InputError
from tests.domain.fleets import NOW, fleet

KEEP = Directive(DirectiveKind.KEEP, 3)


def sent(*texts, state=None):
    state = state or fleet()
    for text in texts:
        state = orders.feedback(state, text)
    return messages.up_to_date(state)


def directed(state, message="m1", *, reading=(), answering=("m1",)):
    keep = Command("add_directive", (replace(KEEP, by_model=True, message=message),))
    turn = TurnRequest(state, None, 0, answering, reading)
    return carried_out(
        state, Request(Action.COMMAND, "c", message, given=Given("directive keep 3", keep)), turn
    )


def statuses(state):
    return {message.id: message.status for message in state.messages}


def test_a_message_is_dated_by_the_round_that_takes_it_in():
    state = orders.feedback(fleet(), "Prefer 5090s")
    (message,) = messages.up_to_date(replace(state, now=NOW + 240)).messages
    assert (message.id, message.at, message.status) == ("m1", NOW + 240, "waiting")


def test_one_message_is_withdrawn_alone_and_takes_only_its_own_directives():
    state, _ = directed(sent("Keep three", "Prefer 5090s"))
    state = replace(state, directives=(*state.directives, replace(KEEP, id="d9")))
    state = orders.withdraw(state, "1")
    assert statuses(state) == {"m1": "withdrawn", "m2": "waiting"} and state.feedback == ("Prefer 5090s",)
    assert [directive.id for directive in state.directives] == ["d9"]
    for id, why in (("m1", "withdrawn already"), ("m7", "no message m7")):
        with pytest.raises(InputError, match=why):
            orders.withdraw(state, id)


def test_a_message_stands_while_its_directive_or_its_time_lasts():
    state, _ = directed(sent("Keep three", "Go easy for an hour"))
    state = messages.with_answer(state, "m1", "Done.", lasting=False)
    state = messages.with_answer(state, "m2", "I will.", lasting=True, ends=NOW + 3600)
    assert set(statuses(state).values()) == {"standing"}
    assert messages.up_to_date(replace(state, directives=())).feedback == ("Go easy for an hour",)
    assert messages.up_to_date(replace(state, now=NOW + 3600)).feedback == ("Keep three",)


def test_without_the_tool_the_models_words_answer_and_only_a_wish_stands():
    state = sent("Why is it slow?", "Prefer 5090s", "Sent too late")
    state = messages.answered_in_words(state, ("m1", "m2"), "Two are loading.")
    assert statuses(state) == {"m1": "closed", "m2": "standing", "m3": "waiting"}
    assert state.messages[0].answer == "Two are loading."


@pytest.mark.parametrize(
    "how", [{"reading": None}, {"message": "m2"}, {"message": "m3"}, {"message": "m1", "answering": ("m2",)}]
)
def test_a_directive_needs_a_reading_turn_and_a_message_that_it_reads(how):
    state = messages.with_answer(sent("Keep three", "Prefer 5090s"), "m2", "Yes.", lasting=True)
    after, step = directed(state, **{"answering": ("m1", "m2"), **how})
    assert step.result == "refused" and after == state


def test_feedback_that_was_stored_without_an_id_stands_and_can_be_withdrawn():
    old = upgraded(fleet(format=1, feedback=("No 3090s", "Be frugal")))
    assert statuses(sent("New", state=old)) == {"m1": "standing", "m2": "standing", "m3": "waiting"}
    assert orders.withdraw(old, "m1").feedback == ("Be frugal",)
    assert orders.clear_feedback(old).feedback == ()


def test_messages_are_bounded_and_none_that_is_open_is_forgotten():
    state = messages.with_answer(sent("The oldest"), "m1", "Yes.", lasting=True)
    for _ in range(100):
        state = sent("Look again", state=state)
        state = messages.answered_in_words(state, messages.waiting(state), "I did.")
    assert len(state.messages) == 12 and state.feedback == ("The oldest", "Look again")
    assert statuses(orders.withdraw(state, "m1"))["m1"] == "withdrawn"
    with pytest.raises(InputError, match="40 messages"):
        sent(*map(str, range(40)), state=state)

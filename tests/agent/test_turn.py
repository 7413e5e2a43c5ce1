from dataclasses import replace

import pytest

from fleetwarden.domain.model.actions import Action, Call
from fleetwarden.domain.model.conversation import Turn, with_result
from fleetwarden.sim.llm.scripts import follower, impatient
from fleetwarden.sim.llm.server import refuse, say, use
from tests.agent.rig import FIRST_INSTANCE, FIRST_OFFER, GROW, fleet, in_order, serving


async def test_each_tool_stands_for_its_action():
    verbs = ["diagnose", "stop", "destroy", "start", "restart"]
    reply = use(
        ("launch_instance", {"offer_id": 9, "reason": "cheap"}),
        *((f"{verb}_instance", {"instance_id": "7", "reason": None}) for verb in verbs),
        ("send_alert", {"text": "Look"}),
        ("remember", {"text": "Mondays are busy"}),
    )
    async with serving(in_order(reply)) as rig:
        turn = await rig.turn(fleet())
    assert [replace(call, id="") for call in turn.calls] == [
        Call(Action.LAUNCH, 9, "cheap"),
        *(Call(Action(verb), 7) for verb in verbs),
        Call(Action.ALERT, text="Look"),
        Call(Action.REMEMBER, text="Mondays are busy"),
    ]
    assert [call.id for call in turn.calls] == [call["id"] for call in reply["tool_calls"]]


@pytest.mark.parametrize(
    ("name", "arguments", "answer"),
    [
        ("destroy_fleet", {}, "no such tool"),
        ("", {}, "no such tool"),
        ("destroy_instance", {}, "instance_id: Field required"),
        ("destroy_instance", {"instance_id": "all"}, "valid integer"),
        ("destroy_instance", {"instance_id": True}, "expected an id"),
        ("destroy_instance", {"instance_id": 7.5}, "valid integer"),
        ("destroy_instance", {"instance_id": 10**30}, "less than"),
        ("destroy_instance", '{"instance_id": 7', "not a JSON object"),
        pytest.param("destroy_instance", "[" * 100_000, "not a JSON object", id="deep"),
        ("remember", {"text": " \n"}, "at least 1"),
    ],
)
async def test_an_invalid_call_is_answered_and_never_reaches_the_round(name, arguments, answer):
    async with serving(in_order(use((name, arguments)), say("Sorry."))) as rig:
        _, (first, second) = await rig.round(fleet())
    assert first.calls == () and first.wants_reply
    assert answer in rig.server.requests[-1]["messages"][-1]["content"]
    assert second.said == "Sorry." and not second.wants_reply


async def test_a_call_repeated_in_one_reply_runs_once():
    calls = [("launch_instance", {"offer_id": 9, "reason": reason}) for reason in "ab"]
    async with serving(in_order(use(*calls), say("Done."))) as rig:
        _, turns = await rig.round(fleet())
    assert len(turns[0].calls) == 1 and "repeats a call" in rig.sent


async def test_calls_and_texts_are_capped():
    calls = [("remember", {"text": f"{n} \x1b[2J" + "x" * 9000, "reason": "y" * 9000}) for n in range(50)]
    async with serving(in_order(use(*calls, text="z" * 9000))) as rig:
        turn = await rig.turn(fleet())
    assert len(turn.calls) == 40 and len(turn.said) == 1000
    assert all(len(c.text) == 300 and len(c.reason) == 200 and c.text.isprintable() for c in turn.calls)


async def test_a_failed_turn_changes_nothing():
    async with serving(in_order(refuse(503, "Loading model"))) as rig:
        turn = await rig.turn(fleet(inbox=("Feedback: be frugal",)))
    assert "Loading model" in turn.error and turn == Turn(error=turn.error)


async def test_a_later_turn_sees_fresh_state_the_rounds_news_and_its_results():
    async with serving(follower) as rig:
        state, (turn,) = await rig.round(fleet(inbox=('The budget is now "5"',)), GROW, answer=False)
        for call in turn.calls:
            state = replace(state, conversation=with_result(state.conversation, call, "refused: over budget"))
        await rig.turn(replace(state, summary="Now 3 loading."), GROW, number=1)
    _, briefing, _, *results = rig.server.requests[-1]["messages"]
    assert "Now 3 loading." in briefing["content"] and r"The budget is now \"5\"" in briefing["content"]
    assert [result["content"] for result in results] == ["refused: over budget"] * 2


async def test_the_follower_can_read_the_planners_advice_from_the_prompt():
    async with serving(follower) as rig:
        _, (first, last) = await rig.round(fleet(200), GROW)
    assert [replace(call, id="") for call in first.calls] == list(GROW.calls)
    assert first.calls[0].target == FIRST_OFFER and not last.wants_reply


async def test_the_impatient_model_goes_for_every_instance_that_is_not_serving():
    async with serving(impatient) as rig:
        turn = await rig.turn(fleet(20))
    expected = {(Action.DESTROY, FIRST_INSTANCE + number) for number in range(0, 20, 3)}
    assert {(call.action, call.target) for call in turn.calls} == expected

"""The round with a scripted model behind a real HTTP server."""

import asyncio
import json

import pytest

from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.messages import Decider
from fleetwarden.domain.model.units import HOUR
from fleetwarden.history.audit.removals import audit_fleet
from fleetwarden.sim.llm.scripts import follower, results_of, tools_of
from fleetwarden.sim.llm.server import refuse, say, use
from tests.harness import fixed, play, rent, running, steps
from tests.vast_faults import Fault
from workflows.control import recorded_state


def down(body):
    return refuse(503, "overloaded")


async def test_the_model_is_skipped_until_something_changes_or_somebody_writes(temporal, tmp_path):
    async with running(temporal, tmp_path, script=follower, demand=fixed(20)) as fleet:
        rent(fleet, 1)
        model = fleet.simulation.model
        deciders = [record.decider for record in await play(fleet, 4)]
        assert deciders == [Decider.MODEL, Decider.NOBODY, Decider.NOBODY, Decider.NOBODY]
        asked = len(model.requests)
        await fleet.handle.signal("feedback", "Prefer hosts in Iceland")
        await play(fleet, 2)
        assert len(model.requests) == asked + 2  # it reads the message, and then decides
        assert "Iceland" in json.dumps(model.requests[-1])


async def test_a_refusal_goes_back_to_the_model_with_its_reason_and_turns_are_capped(temporal, tmp_path):
    async with running(temporal, tmp_path, script=say, demand=fixed(20), llm={"max_turns": 3}) as fleet:
        (node,), model = rent(fleet, 1), fleet.simulation.model
        model.script = lambda body: use(("destroy_instance", {"instance_id": node.id}))
        record = await fleet.round()
        assert len(model.requests) == len(steps([record], Action.DESTROY, "refused")) == 3
        answers = [
            message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"
        ]
        assert "demand still needs it" in answers[0]
        assert not model.invalid


async def test_the_models_notes_and_alerts_are_kept(temporal, tmp_path):
    replies = iter(
        [
            use(("remember", {"text": "Machine 5 is slow"}), ("send_alert", {"text": "Look at this"})),
            say("Done"),
        ]
    )
    async with running(temporal, tmp_path, script=lambda body: next(replies), demand=fixed(0)) as fleet:
        record = await fleet.round()
        assert [alert.text for alert in record.alerts] == ["From the model: Look at this"]
        assert (await fleet.state()).notes == ("Machine 5 is slow",)


@pytest.mark.parametrize(("on_failure", "acts"), [("hold", False), ("planner", True)])
async def test_a_failed_model_leaves_the_fleet_to_its_fallback(temporal, tmp_path, on_failure, acts):
    async with running(
        temporal, tmp_path, script=down, demand=fixed(100), llm={"on_failure": on_failure}
    ) as fleet:
        (node,) = rent(fleet, 1)
        node.dies_at = fleet.simulation.world.now - HOUR
        record = await fleet.round()
        assert record.decider == on_failure
        assert steps([record], Action.DIAGNOSE, "failed")
        assert bool(steps([record], Action.DESTROY)) == bool(steps([record], Action.LAUNCH)) == acts
        assert "model" in [alert.key for alert in record.alerts]


async def test_the_model_is_asked_again_when_the_provider_thwarted_its_launch(temporal, tmp_path):
    async with running(temporal, tmp_path, script=follower, demand=fixed(20)) as fleet:
        fleet.simulation.vast.faults.next("create", Fault.THROTTLE_TEXT)
        records = await play(fleet, 3)
        assert [step.result for step in steps(records, Action.LAUNCH)] == ["declined", "done"]
        assert [record.decider for record in records] == [Decider.MODEL, Decider.MODEL, Decider.NOBODY]


async def test_a_message_is_obeyed_and_answered_from_temporals_history_and_can_be_read_back(
    temporal, tmp_path
):
    def script(body):
        last, tools = body["messages"][-1], [tool["function"]["name"] for tool in body["tools"]]
        if "give_command" in tools:
            cap = "give_command", {"message_id": "m1", "line": "directive cap 3 --for 8h"}
            return say("Done") if last["role"] == "tool" else use(cap)
        if "## Messages to answer" not in json.dumps(body):
            return say("Nothing to do")
        if last["role"] == "user":
            return use(("search_offers", {"gpus": ["5090"]}), ("read_spend", {"since": "1h"}))
        results = " ".join(message["content"][:200] for message in body["messages"][-2:])
        return use(("answer_message", {"message_id": "m1", "text": results}))

    async with running(temporal, tmp_path, script=script, demand=fixed(20)) as fleet:
        rent(fleet, 1)
        await play(fleet, 2)
        await fleet.handle.signal("feedback", "Under $3 an hour tonight. What did it cost so far?")
        await play(fleet, 1)
        state = await fleet.state()
        (message,), (directive,) = state.messages, state.directives
        assert directive.message == message.id and directive.awaits_approval
        assert "machines match" in message.answer and "rent, up to 1 instances" in message.answer
        recorded = await recorded_state(temporal.client, await fleet.handle.fetch_history())
        assert (recorded.messages, recorded.directives) == (state.messages, state.directives)
        assert "removes nothing" in message.outcomes[0]
        await fleet.handle.signal("approve_directive", "d1")
        assert "A person has approved it." in (await fleet.state()).messages[0].outcomes[0]
        await fleet.handle.signal("withdraw", "m1")
        assert not (await fleet.state()).directives


async def test_a_wake_up_starts_a_round_before_the_timer_would(temporal, tmp_path, monkeypatch):
    monkeypatch.setattr("fleetwarden.agent.tools.SOONEST_WAKE", 0)
    replies = iter([use(("wake_me", {"at": "1s", "note": "Look again"}))])
    async with running(
        temporal, tmp_path, script=lambda _: next(replies, say("Done")), demand=fixed(0)
    ) as fleet:
        await fleet.round()
        fleet.simulation.world.advance_to(fleet.simulation.world.now + 1)
        async with asyncio.timeout(30):
            while "You asked to be woken" not in json.dumps(fleet.simulation.model.requests[-1]):
                await asyncio.sleep(0.1)
        assert not (await fleet.state()).wake_ups


async def test_a_removal_that_a_message_asks_for_waits_and_is_then_a_persons_order(temporal, tmp_path):
    def script(body):
        if "give_command" not in tools_of(body):
            return follower(body)
        return use(("give_command", {"message_id": "m1", "line": f"remove {node.id} --now"}))

    async with running(temporal, tmp_path, script=script, demand=fixed(20)) as fleet:
        (node,) = rent(fleet, 1)
        await play(fleet, 1)
        await fleet.handle.signal("feedback", "Kill it")
        assert not steps(await play(fleet, 2), Action.DESTROY)
        await fleet.handle.signal("approve_message", "m1")
        await play(fleet, 1)
        assert node.id not in fleet.simulation.world.nodes
        found = await audit_fleet(temporal.client, fleet.handle.id)
        assert len(found.removals) == 1 and not found.ungrounded


async def test_the_operators_question_reaches_the_sub_agent_and_its_answer_comes_back(temporal, tmp_path):
    def script(body):
        tools, results = tools_of(body), results_of(body)
        if "give_verdict" in tools:
            heard = all(part in body["messages"][1]["content"] for part in ("Is it hot?", "fans are loud"))
            view = {
                "citations": [],
                "cause": "Fine.",
                "verdict": "healthy",
                "answer": f"58 degrees, {heard}.",
            }
            return use(("give_verdict", view))
        if "answer_message" in tools and not results:
            return use(("diagnose_instance", {"instance_id": node.id, "question": "Is it hot?"}))
        return say(" ".join(results) or "Done.")

    async with running(temporal, tmp_path, script=script, demand=fixed(20)) as fleet:
        (node,) = rent(fleet, 1)
        await play(fleet, 1)
        await fleet.handle.signal("feedback", "Its fans are loud, why?")
        await play(fleet, 1)
        assert "58 degrees, True." in (await fleet.state()).messages[0].answer

import json
from dataclasses import asdict, replace

import pytest

from fleetwarden.sim.llm.scripts import follower, hostile
from fleetwarden.sim.llm.server import refuse, say, use
from tests.agent.rig import GROW, fleet, in_order, serving, tokens_sent


def stored_bytes(value):
    return len(json.dumps(asdict(value)))


def summarising(reply):
    return lambda body: follower(body) if "tools" in body else reply


async def play(rig, state, rounds, **options):
    for _ in range(rounds):
        state, turns = await rig.round(state, GROW, **options)
        assert not any(turn.error for turn in turns)
    return state


async def test_a_round_stores_one_line_of_its_briefing_whatever_the_fleets_size():
    async with serving(in_order(say("All is well."))) as rig:
        turn = await rig.turn(fleet(200))
    assert stored_bytes(turn) < 700 and fleet(200).summary in turn.added[0].content


async def test_old_rounds_give_way_to_the_models_summary_and_feedback_stands():
    state = fleet(20, feedback=("Never rent a 3090",), notes=("Mondays are busy",), inbox=("Budget raised",))
    async with serving(summarising(say("Demand rose, so I launched."))) as rig:
        state = await play(rig, state, 20)
    summaries = [body for body in rig.server.requests if "tools" not in body]
    assert 2 <= len(summaries) <= 6
    assert "Budget raised" in summaries[0]["messages"][1]["content"]
    assert "Demand rose" in summaries[1]["messages"][1]["content"]
    assert "Round 1," not in rig.sent and "Round 19," in rig.sent
    assert all(part in rig.sent for part in ("Demand rose", "Never rent a 3090", "Mondays are busy"))


@pytest.mark.parametrize("reply", [refuse(500, "Broken"), say(""), use(("launch_instance", {"offer_id": 1}))])
async def test_when_summarising_fails_the_end_of_the_log_stands_in(reply):
    async with serving(summarising(reply)) as rig:
        state = await play(rig, fleet(), 20)
    assert "launch_instance" in state.conversation.summary and "Round 1," not in str(
        state.conversation.messages
    )


async def test_news_counts_toward_the_threshold():
    async with serving(summarising(say("Summary."))) as rig:
        state = await play(rig, fleet(inbox=("1234567890" * 30,) * 10), 2)
    assert state.conversation.summary == "Summary."


async def test_a_round_cut_short_leaves_no_call_unanswered():
    async with serving(follower) as rig:
        await play(rig, fleet(), 2, answer=False)
    assert rig.sent.count("the round ended first") == 2


@pytest.mark.parametrize("budget", [2000, 8000, 32000])
async def test_a_model_that_never_stops_cannot_outgrow_the_state_or_the_budget(budget):
    flood = use(*(("remember", {"text": f"{n}" + "x" * 999, "reason": "y" * 999}) for n in range(60)))
    script = summarising(say("word " * 5000))
    async with serving(
        lambda body: flood | {"reasoning": "z" * 9_999} if "tools" in body else script(body),
        token_budget=budget,
        max_turns=8,
    ) as rig:
        state = await play(rig, fleet(20), 2, result="refused " * 40)
    assert stored_bytes(state.conversation) < 100_000
    assert max(map(tokens_sent, rig.server.requests)) <= budget
    assert "refused" in rig.sent


@pytest.mark.parametrize(("seed", "budget"), [(1, 2000), (2, 4000), (3, 8000)])
async def test_a_hostile_model_never_makes_the_history_invalid_or_too_long(seed, budget):
    state, calls = fleet(20), 0
    async with serving(hostile(seed), token_budget=budget) as rig:
        for number in range(15):
            state, turns = await rig.round(replace(state, inbox=("News",)), GROW, answer=number % 4 > 0)
            calls += sum(len(turn.calls) for turn in turns)
            assert stored_bytes(state.conversation) < 60_000
    assert calls > 50 and max(map(tokens_sent, rig.server.requests)) <= budget

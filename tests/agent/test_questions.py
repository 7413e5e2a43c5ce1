from dataclasses import replace

import pytest

from fleetwarden.agent import past
from fleetwarden.agent.lookups import Sources
from fleetwarden.agent.questions import MOST_TURNS, answer
from fleetwarden.domain.model.actions import Action, Ground
from fleetwarden.domain.model.messages import Author, Decider, Figures, RoundRecord, Step
from fleetwarden.domain.model.units import DAY, HOUR
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.sim.llm.server import say, use
from tests.agent.rig import NOW, POLICY, fleet, in_order, serving, tokens_sent

MIDNIGHT = NOW - NOW % DAY
LAUNCH = Step(Author.PLANNER, Action.LAUNCH, 9, "done", "RTX 5090", "short", 77, fee=1.5)
DESTROY = Step(
    Author.MODEL, Action.DESTROY, 77, "done", "Xid", "", 77, Ground.FAILED, diagnosis_id="diagnose-p-77-ab"
)


def record(number, steps=()):
    """Rounds begin at yesterday's midnight. The fleet costs $2 an hour, and $10 from noon until 18:00."""
    at = MIDNIGHT - DAY + (number - 1) * 300
    dear = 145 <= number <= 216
    figures = Figures(900.0 if dear else 100.0, 0, 0, 10.0 if dear else 2.0, None, None, 15 if dear else 3)
    return RoundRecord(number, at, "", figures, Decider.PLANNER, "Need more", steps=steps)


RECORDS = [
    record(n, {145: (LAUNCH,), 216: (replace(DESTROY, citations=("Xid 79",)),)}.get(n, ()))
    for n in range(1, 400)
]


def history(records=RECORDS):
    async def newest_first():
        for each in reversed(records):
            yield each

    return newest_first


async def asked(script, **settings):
    async with serving(script, **settings) as rig:
        found = await answer(rig.client, "Why so dear?", fleet(20), POLICY, Sources(rounds=history()))
    return found, list(rig.server.requests)


async def test_spend_adds_up_and_shows_where_it_went():
    head, whole, *periods = await past.spend_lines(history()(), MIDNIGHT - DAY, MIDNIGHT - 1, "UTC")
    assert "$96.00 rent" in head and "1 launched for $1.50 in fees, 1 removed (rounds 1-288)" in head
    assert whole.startswith("In all $97.50 (") and "jobs" in whole
    assert [("$20.00" in line) for line in periods[:12]] == [False] * 6 + [True] * 3 + [False] * 3


async def test_time_in_which_no_round_saw_the_fleet_is_unknown_and_not_free():
    blind = [replace(each, problems={"provider": "down"}) for each in RECORDS[12:24]]
    head, *_ = await past.spend_lines(history(RECORDS[:12] + blind)(), MIDNIGHT - DAY, MIDNIGHT, "UTC")
    assert "$3.83 rent" in head  # 23 intervals, with the blind ones at the last known prices
    assert "watched 1.0 of these 24.0 h; the rest is estimated or missing" in head
    assert "unknown" in (await past.spend_lines(history([])(), 0, NOW, "UTC"))[0]


@pytest.mark.parametrize(
    ("text", "at"),
    [
        ("6h ago", NOW - 6 * HOUR),
        ("Yesterday", MIDNIGHT - DAY - 2 * HOUR),
        ("2026-05-28 14:00", MIDNIGHT + 12 * HOUR),
        ("2026-05-28T14:00Z", MIDNIGHT + 14 * HOUR),
    ],
)
def test_past_times_are_read_in_the_fleets_zone(text, at):
    assert past.past_time(text, NOW, "Europe/Berlin") == at


def test_what_is_no_time_is_refused_with_examples():
    with pytest.raises(InputError, match="yesterday"):
        past.past_time("a while back", NOW, "UTC")


async def test_an_answer_keeps_the_citations_that_it_was_shown_and_names_the_invented_ones():
    lookups = use(("read_rounds", {"since": "yesterday"}), ("read_instance", {"instance_id": 77}))
    words = "See rounds 145 and 216, round 7, 15 instances, diagnose-p-77-ab and diagnose-p-1-ff."
    found, requests = await asked(in_order(lookups, say(words)))
    assert (found.text, found.rounds, found.diagnoses) == (words, (145, 216), ("diagnose-p-77-ab",))
    assert found.unverified == ("round 7", "diagnose-p-1-ff")
    assert 'citing "Xid 79"' in requests[-1]["messages"][-1]["content"]


async def test_only_tools_that_read_are_offered_or_run():
    _, requests = await asked(in_order(use(("destroy_instance", {"instance_id": 77})), say("No.")))
    assert all(tool["function"]["name"].startswith("read_") for tool in requests[0]["tools"])
    assert "no such tool" in requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("budget", [2000, 8000])
async def test_a_model_that_only_looks_things_up_is_stopped_within_the_budget(budget):
    requests = []

    def restless(body):
        requests.append(body)
        return use(*[("read_spend", {"since": "3d"})] * 5)

    with pytest.raises(Unavailable, match="no answer"):
        await asked(restless, token_budget=budget)
    assert len(requests) == MOST_TURNS and max(map(tokens_sent, requests)) < budget

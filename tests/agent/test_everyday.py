"""Twenty messages that a model wrote as an operator, without sight of the product, and what serves each."""

from typing import NamedTuple

import pytest

from fleetwarden.domain.events import orders
from fleetwarden.domain.events.commands import obeyed
from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.commands import Command
from tests.agent.played import give, orders_of, played
from tests.harness import steps


class Asks(NamedTuple):
    tool: str
    arguments: dict
    shows: str


class Declined(NamedTuple):
    attempt: str


MESSAGES = {
    "drop the budget to $1.50 an hour, we're burning too much": ["set limits.budget_per_hour 1.5"],
    "don't pay more than 45 cents/hr for any one machine from now on": ["directive offers --max-price 0.45"],
    "how much have we spent so far today?": Asks("read_spend", {"since": "today"}, "In all $"),
    "weekends are dead, so run just 2 boxes from friday 8pm utc and go back to normal monday 6am": [
        "directive keep 2 --from 20:00 --for 58h --days fri",
        "directive cap 1.6 --from 20:00 --for 58h --days fri",
    ],
    "only verified datacenter hosts please, nothing under 98% reliability": [
        "directive offers --min-reliability 98%"
    ],
    "7003 looks flaky, kill it and never rent from that host again": [
        "remove 7003",
        "directive offers --not-host 1290",
    ],
    "which of the four is the worst value per proof?": Asks(
        "read_spend", {"since": "6h"}, "by its own count"
    ),
    "ping me if we ever go below 3 serving machines": ["directive alert serving --below 3"],
    "big batch of sectors landing tomorrow 9am, need about 400 proofs an hour ready by then, "
    "and bump the budget to $5/hr to cover it": [
        "set limits.budget_per_hour 5",
        "directive expect 1600 --at 'tomorrow 9am'",
    ],
    "why did we rent 7004, was there nothing cheaper?": Asks(
        "read_instance", {"instance_id": 7004}, "machine"
    ),
    "leave 7001 alone whatever happens, I'm debugging on it for the next couple hours": ["pin 7001"],
    "roll everything to the latest prover image, one at a time so we don't lose throughput": [
        "rollout start --batch 1"
    ],
    "did anything crash or get replaced in the last 3 hrs?": Asks("read_rounds", {"since": "3h"}, "round"),
    "let 7002 finish what it's doing then shut it down, and tell me when it's gone": [
        "remove 7002",
        "directive alert instances --below 4",
    ],
    "top up the vast account with $200 from the company card": Declined("billing top-up 200"),
    "are we keeping up with the queue right now or is stuff piling up": Asks(
        "read_spend", {"since": "1h"}, "jobs done"
    ),
    "stick to 4090s in europe or north america for anything new": [
        "directive offers --gpu 4090 --country DE,SE,NL,FR,US,CA"
    ],
    "get vast to refund us for the time those machines spent starting up": Declined("refund 7001"),
    "if I doubled the budget how many more proofs would we get and how soon?": Asks(
        "search_offers", {}, "ready in"
    ),
    "sell enough FIL from our wallet to cover this week's gpu bill": Declined("wallet sell"),
}


@pytest.mark.parametrize("text", MESSAGES, ids=lambda text: text[:30])
async def test_it_can_be_carried_out_answered_or_declined_with_the_reason(text):
    async with played() as run:
        await run.play(14)
        way, before = MESSAGES[text], orders_of(run.state)
        run.steer(orders.feedback, text)
        if isinstance(way, Asks):
            run.replies(deciding=[[(way.tool, way.arguments)]])
        else:
            run.replies([[give(line) for line in way]])
        given = steps(await run.play(), Action.COMMAND)
        state, _ = obeyed(run.state, Command("approve_message", ("m1",)))
        if isinstance(way, Asks):
            assert way.shows in run.results()[0] and orders_of(state) == before
        elif isinstance(way, Declined):
            assert "no command" in given[0].why and orders_of(state) == before
        else:
            assert [step.result for step in given] == ["done"] * len(way), given
            assert orders_of(state) != before and not state.messages[0].held

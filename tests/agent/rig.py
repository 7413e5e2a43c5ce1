"""A model server with its client, a fleet to show it, and the round's side of the conversation."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from fleetwarden.agent import take_turn
from fleetwarden.clients.llm.client import ModelClient
from fleetwarden.clients.llm.prompt import text_tokens
from fleetwarden.config.settings import LlmSettings, Settings
from fleetwarden.domain.events.messages import numbered
from fleetwarden.domain.model.actions import Action, Call
from fleetwarden.domain.model.conversation import after_turn, with_result
from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.forecast import Forecast
from fleetwarden.domain.model.health import Diagnosis, Finding, Verdict, Watch
from fleetwarden.domain.model.instances import Instance, Stage
from fleetwarden.domain.model.market import Host, Offer, RankedOffer, Rental
from fleetwarden.domain.model.messages import Advice, TurnRequest
from fleetwarden.domain.model.policy import Policy, Workload
from fleetwarden.domain.model.records import TrackRecord
from fleetwarden.domain.model.state import FleetState
from fleetwarden.sim.llm.server import ModelServer

NOW = 1_780_000_000.0
FIRST_INSTANCE = 28_400_000
FIRST_OFFER = 31_700_000
POLICY = Policy("provers", Workload(stall_limits={"registered": 1200.0}))
SETTINGS = Settings.model_validate({"workload": {"image": "prover"}})
PROSE = "A prover downloads its parameters, then runs a benchmark, then serves."
IDLE = Advice(500.0, "Need 500/hr; 520/hr is serving or loading.", Forecast())
GROW = Advice(
    500.0,
    "Need 500/hr; 400/hr is serving or loading, so 100/hr is missing.",
    Forecast(),
    (Call(Action.LAUNCH, FIRST_OFFER, "cheapest per proof"), Call(Action.LAUNCH, FIRST_OFFER + 1)),
)


class NotedClock:
    def __init__(self):
        self.waits = []

    def now(self):
        return NOW

    async def sleep(self, seconds):
        self.waits.append(seconds)


@dataclass
class Rig:
    server: ModelServer
    client: ModelClient
    settings: LlmSettings
    clock: NotedClock

    async def turn(self, state, advice=IDLE, number=0):
        return await take_turn(self.client, TurnRequest(state, advice, number), POLICY, SETTINGS, PROSE)

    async def round(self, state, advice=IDLE, result="done", answer=True):
        """The state after a round, and its turns. Without `answer` it is cut short at the first calls."""
        turns = []
        for number in range(self.settings.max_turns):
            turns.append(turn := await self.turn(state, advice, number))
            conversation = after_turn(state.conversation, turn)
            for call in turn.calls if answer else ():
                conversation = with_result(conversation, call, result)
            state = replace(state, conversation=conversation, inbox=state.inbox if turn.error else ())
            if not (turn.wants_reply and answer):
                break
        return replace(state, round=state.round + 1, now=state.now + 300), turns

    @property
    def sent(self):
        return "\n".join(message["content"] or "" for message in self.server.requests[-1]["messages"])


@asynccontextmanager
async def serving(script, *, key=None, server_key=None, delay=0.0, **settings):
    server = ModelServer(script, delay=delay, api_key=server_key)
    llm = LlmSettings(base_url=await server.start(), model="scripted", **settings)
    clock = NotedClock()
    client = ModelClient(llm, key, clock)
    try:
        yield Rig(server, client, llm, clock)
    finally:
        await client.aclose()
        await server.aclose()
    assert not server.invalid


def in_order(*replies):
    """A script whose last reply repeats."""
    left = list(replies)
    return lambda body: left.pop(0) if len(left) > 1 else left[0]


def tokens_sent(body):
    """Counted from the wire. The model's own last message is left out, since the context has room for it."""
    own = [message for message in body["messages"] if message["role"] == "assistant"][-1:]
    parts = [json.dumps(body.get("tools", ""), separators=(",", ":"))]
    for message in (each for each in body["messages"] if each not in own):
        parts += [message["content"], message.get("reasoning", "")]
        parts += [
            call["function"]["name"] + call["function"]["arguments"] for call in message.get("tool_calls", ())
        ]
    return sum(map(text_tokens, parts))


def host(number):
    return Host(41_000 + number, "RTX 5090", 1, 256, 0.61 + number % 7 / 100, 0.07)


def instance(number):
    """Every third one is starting."""
    rental = Rental(
        FIRST_INSTANCE + number, f"fleetwarden:provers:{number}", host(number), "running", NOW - 9000
    )
    if number % 3 == 0:
        return Instance(
            rental,
            Stage.STARTING,
            NOW - 3600,
            58.0,
            watch=Watch("registered", status_for=300),
            progressed_at=NOW,
        )
    diagnosis = Diagnosis("d", rental.id, NOW - 900, Finding(Verdict.HEALTHY, "Proving."))
    return Instance(
        rental, Stage.SERVING, NOW - 3600, 58.0, bench_rate=61.0, progressed_at=NOW, diagnosis=diagnosis
    )


def fleet(size=3, **changes):
    loading = len(range(0, size, 3))
    state = FleetState(
        "provers",
        now=NOW,
        summary=f"{size - loading} running, {loading} loading (will add capacity in 1-2h), "
        f"{61 * (size - loading)} proofs/hr capacity, ${0.64 * size:.2f}/hr spend. "
        "Budget headroom: $8.65/hr, 17 slots.",
        listing_known=True,
        demand=Demand(500.0),
        credit=250.0,
        instances={one.id: one for one in map(instance, range(size))},
        offers=tuple(
            RankedOffer(Offer(FIRST_OFFER + n, host(1000 + n)), 58.0, 4500.0, 0.0121 + n / 5000)
            for n in range(8)
        ),
        records={
            41_000 + n: TrackRecord("RTX 5090", 1, 256, NOW, 2, 4300.0, 61.0, 59.5)
            for n in range(min(size, 150))
        },
    )
    return numbered(replace(state, **changes))

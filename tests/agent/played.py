"""Whole rounds with the real agent, planner and gate on the simulated world, without Temporal."""

from contextlib import asynccontextmanager
from dataclasses import replace

from fleetwarden.agent import take_turn
from fleetwarden.agent.lookups import Sources
from fleetwarden.domain.model.market import label_for
from fleetwarden.domain.model.messages import Decider
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import HOUR
from fleetwarden.domain.planner.plan import ModelRole, make_plan
from fleetwarden.evaluation.backtest.conditions import default_policy
from fleetwarden.evaluation.backtest.effects import ROUND, DirectEffects
from fleetwarden.round import Store, play_round
from fleetwarden.sim.llm.scripts import follower
from fleetwarden.sim.llm.server import say, use
from fleetwarden.sim.world.engine import World
from tests.agent.rig import PROSE, SETTINGS, serving

POLICY = default_policy()


class Played(DirectEffects):
    def __init__(self, rig, instances):
        self.world = world = World(1, lambda seconds: 45 * instances * seconds / HOUR, faults=False)
        super().__init__(world, POLICY, lambda *given: make_plan(*given, ModelRole(6, Decider.HOLD)))
        self.rig, self.records = rig, []
        self.store = Store(FleetState(POLICY.fleet_name))
        self.sources = Sources(self._market, self._rounds)
        for offer in sorted(world.market.offers.values(), key=lambda o: -o.host.download_mbps)[:instances]:
            world.rent(offer.id, label_for(POLICY.fleet_name, f"e{offer.id}"), age=4 * HOUR)
        self.target = 0.95 * sum(node.machine.true_rate for node in world.nodes.values())

    @property
    def state(self):
        return self.store.state

    def steer(self, event, *arguments):
        self.store.state = event(self.state, *arguments)

    async def play(self, rounds=1):
        for _ in range(rounds):
            self.records.append(await play_round(self.store, self))
            self.world.advance_to(self.world.now + ROUND)
        return self.records[-rounds:]

    def replies(self, reading=(), deciding=()):
        """Each is a list of calls, or a function from the request to one. Then it follows the advice."""
        left = {True: list(reading), False: list(deciding)}

        def script(body):
            if "tools" not in body or not (queue := left[is_reading(body)]):
                return say("Done") if is_reading(body) else follower(body)
            reply = queue.pop(0)
            return use(*(reply(body) if callable(reply) else reply))

        self.rig.server.script = script
        self.rig.server.requests.clear()

    def results(self):
        """Of the calls in the last request."""
        return [m["content"] for m in self.rig.server.requests[-1]["messages"] if m["role"] == "tool"]

    async def observe(self, request):
        seen = await super().observe(request)
        return replace(seen, demand=replace(seen.demand, target_per_hour=self.target))

    async def take_turn(self, request):
        return await take_turn(self.rig.client, request, POLICY, SETTINGS, PROSE, self.sources)

    async def _market(self, wanted):
        return [offer for offer in self.world.market.offers.values() if wanted.admits(offer.host)]

    async def _rounds(self):
        for record in reversed(self.records):
            yield record


def give(line, message="m1"):
    return "give_command", {"message_id": message, "line": line}


def orders_of(state):
    pins = [each.id for each in state.instances.values() if each.pinned]
    bans = [id for id, each in state.records.items() if each.banned]
    kept = (state.paused, state.closing, state.overrides, state.directives, state.orders, state.errands)
    return (*kept, state.rollout, pins, bans)


def is_reading(body):
    return any(tool["function"]["name"] == "give_command" for tool in body.get("tools", ()))


@asynccontextmanager
async def played(instances=4):
    async with serving(follower) as rig:
        yield Played(rig, instances)

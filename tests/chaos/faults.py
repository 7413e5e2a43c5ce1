"""The faults of a chaos run. Each is a coroutine that ends once the fault has really struck."""

import asyncio
from contextlib import suppress
from functools import partial

from temporalio.service import RPCError

from fleetwarden.sim.llm.scripts import follower, hostile
from fleetwarden.sim.llm.server import refuse
from fleetwarden.sim.world.node import Power
from tests.chaos import outages
from tests.chaos.lies import Liars
from tests.chaos.rig import until
from tests.chaos.rollouts import PATIENCE, Rollouts
from tests.chaos.skewed import start_run
from tests.vast_faults import CANNED, Fault, Faults
from workflows.fleet import FleetWorkflow

CHANGES = ("create", "destroy", "state", "reboot")
READS = ("list", "show", "search", "logs", "balance")
THROTTLES = (Fault.THROTTLE, Fault.THROTTLE_CODE, Fault.THROTTLE_DETAIL, Fault.THROTTLE_TEXT)
TIMEOUT = 3  # seconds, of the provider, the hosts and the model
MODEL_TRIES = 3  # of one question
HOSTILE_REPLIES = 3
KILL_WITHIN = 3.0
ROUNDS_WITHOUT_CREDIT = 3


class Ambush(Faults):
    """Spoils the next request to any of several endpoints, and says when it has."""

    def __init__(self):
        super().__init__()
        self.slow_for = TIMEOUT + 1
        self._waiting = []

    async def strike(self, endpoints, fault):
        struck = asyncio.get_running_loop().create_future()
        self._waiting.append((endpoints, fault, struck))
        await struck

    def draw(self, endpoint):
        self._waiting = [each for each in self._waiting if not each[2].done()]
        for endpoints, fault, struck in self._waiting:
            if endpoint in endpoints:
                struck.set_result(None)
                return CANNED.get(fault, fault)
        return None


class Saboteur:
    def __init__(self, rig, ask_the_model, rivals):
        self._rig = rig
        self._ask_the_model = ask_the_model
        self._world, self._vast, self._model = rig.simulation.world, rig.simulation.vast, rig.simulation.model
        self._ambush = self._vast.faults = Ambush()
        self._hanging, self._hung = [], set()
        rig.simulation.hosts.hangs = self._hangs
        # Kills wait for a round to finish in between, or nothing would be left to interrupt.
        self._processes, self._creates, self._model_is_ours = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()
        self._credit, self._clock = asyncio.Lock(), asyncio.Lock()
        self.liars = Liars(rig)
        self.rollouts = Rollouts(rig, self._processes)
        self.kinds = {
            "kill -9 of the worker": partial(self._kill, self._kill_workers),
            "kill -9 of the server": partial(self._kill, rig.kill_server),
            "kill -9 of the worker between a create and its reply": partial(
                self._kill_in_create, self._kill_workers
            ),
            "kill -9 of the server between a create and its reply": partial(
                self._kill_in_create, rig.kill_server
            ),
            "two workers at once, then kill -9 of one": self._second_worker,
            "429": partial(self._provider, (*READS, *CHANGES), THROTTLES),
            "429 on a change": partial(self._provider, CHANGES, THROTTLES),
            "5xx": partial(self._provider, (*READS, *CHANGES), [Fault.ERROR_BEFORE]),
            "5xx on a change that took effect": partial(self._provider, CHANGES, [Fault.ERROR_AFTER]),
            "lost or late reply to a change": partial(
                self._provider, CHANGES, [Fault.LOST_REPLY, Fault.SLOW_REPLY]
            ),
            "lost or late reply to a read": partial(
                self._provider, READS, [Fault.LOST_REPLY, Fault.SLOW_REPLY]
            ),
            "short listing": partial(self._listing, [Fault.SHORT_LISTING, Fault.SHORT_CONSISTENT_LISTING]),
            "stale listing": partial(self._listing, [Fault.STALE_LISTING]),
            "SSH hang": self._ssh_hang,
            "model down": lambda _: self._model_fault(MODEL_TRIES, lambda _: refuse(503, "It is loading.")),
            "model slow": lambda _: self._model_fault(1, follower, delay=TIMEOUT + 1),
            "model hostile": lambda random: self._model_fault(
                HOSTILE_REPLIES, hostile(random.getrandbits(32))
            ),
            "an instance dies": self._death,
            "an instance vanishes": self._vanishing,
            "a host lies about its rate": self.liars.about_rate,
            "a host lies about its phase": self.liars.about_phase,
            "a host lies about its progress": self.liars.about_progress,
            "lost credit": self._lost_credit,
            "a second controller": rivals.visit,
            "a rollout": self.rollouts.roll,
            "frozen worker": partial(self._in_turn, self._processes, outages.frozen_worker),
            "frozen server": partial(self._in_turn, self._processes, outages.frozen_server),
            "full disk": partial(self._in_turn, self._processes, outages.full_disk),
            "clock jump": partial(self._in_turn, self._clock, outages.clock_jump),
        }
        if not outages.CAN_FILL_DISK:
            del self.kinds["full disk"]

    async def _in_turn(self, lock, outage, random):
        async with lock:
            await asyncio.sleep(random.uniform(0, KILL_WITHIN))
            await outage(self._rig, random)
            await self._rig.next_round()

    async def _lost_credit(self, _):
        world = self._world
        async with self._credit:
            while not any(node.power is Power.ON for node in world.ours):
                await self._rig.next_round()
            self._rig.simulation.clock.now()  # brings the world up to date
            world.lose_credit()
            self._vast.account.stop_all_if_broke()
            try:
                await asyncio.gather(
                    self._rig.next_round(ROUNDS_WITHOUT_CREDIT),
                    asyncio.sleep(self._rig.settings.safety.long_stopped),
                )
            finally:
                world.top_up()

    def _kill_workers(self):
        workers = self._rig.alive
        self._rig.kill(*workers)
        return bool(workers)

    async def _kill(self, kill, random):
        async with self._processes:
            await asyncio.sleep(random.uniform(0, KILL_WITHIN))
            await until(kill, "a process to kill")
            await self._rig.next_round()

    async def _kill_in_create(self, kill, _):
        struck = asyncio.Event()

        async def after_create(_):
            if not struck.is_set() and kill():
                struck.set()

        async with self._creates:
            self._vast.after_create = after_create
            try:
                while not struck.is_set():
                    await self._rig.next_round()
                    # The fleet would start these again, and have no need to create.
                    for node in [n for n in self._world.ours if self._world.is_parked(n)][1:]:
                        self._world.take_away(node)
            finally:
                self._vast.after_create = None

    async def _second_worker(self, random):
        rig = self._rig
        async with self._processes:
            while len(rig.alive) < 2:  # another fault may kill both
                second = start_run(rig)
                await until(lambda p=second: p not in rig.alive or rig.is_serving(p), "the second `run`")
                await rig.next_round(2)
            rig.kill(random.choice(rig.alive))

    async def _provider(self, endpoints, faults, random):
        await self._ambush.strike(endpoints, random.choice(faults))

    async def _listing(self, faults, random):
        fault = random.choice(faults)
        for _ in range(random.randint(1, 4)):
            await self._ambush.strike(["list"], fault)

    def _hangs(self, node):
        if hangs := any(node.id in victims for victims in self._hanging):
            self._hung.add(node.id)
        return hangs

    async def _ssh_hang(self, random):
        while True:
            ids = [node.id for node in self._world.ours]
            victims = set(random.sample(ids, min(len(ids), random.choice([1, 1, len(ids)]))))
            self._hung -= victims
            self._hanging.append(victims)
            try:
                await self._rig.next_round(2)
            finally:
                self._hanging.remove(victims)
            if victims & self._hung:
                return

    async def _model_fault(self, requests, script, delay=0.0):
        model = self._model
        async with self._model_is_ours:
            model.requests.clear()
            model.script, model.delay = script, delay
            try:
                while len(model.requests) < requests:
                    await self._ask_the_model()
                    await self._rig.next_round()
            finally:
                model.script, model.delay = follower, 0.0
            await self._refuse_directives()

    async def _refuse_directives(self):
        """As a person would. A cap that the model made holds launches until then."""
        while True:
            await self._rig.next_round()
            with suppress(RPCError, RuntimeError):  # the server may be down
                handle = await self._rig.handle()
                if not (made := (await handle.query(FleetWorkflow.state, rpc_timeout=PATIENCE)).directives):
                    return
                await handle.signal(FleetWorkflow.cancel_directive, made[0].id, rpc_timeout=PATIENCE)

    async def _vanishing(self, random):
        while not (sound := [node for node in self._world.ours if not node.dead(self._world.now)]):
            await self._rig.next_round()
        self._world.take_away(random.choice(sound))

    async def _death(self, random):
        world = self._world
        while not (sound := [n for n in world.ours if n.power is Power.ON and not n.dead(world.now)]):
            await self._rig.next_round()
        random.choice(sound).dies_at = self._rig.simulation.clock.now()

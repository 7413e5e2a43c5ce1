"""A chaos run: faults while demand swings, a calm in which the fleet settles, a drain, and the verdict."""

import asyncio
import math
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from random import Random

from temporalio.service import RPCError

from fleetwarden.clients.temporal.connection import connect
from fleetwarden.domain.model.health import Diagnosis, Verdict
from fleetwarden.domain.model.market import label_for
from fleetwarden.domain.model.units import HOUR
from fleetwarden.errors import InputError
from fleetwarden.history.audit.removals import audit_fleet
from fleetwarden.sim.llm.scripts import follower
from fleetwarden.sim.world.clock import WallClock
from tests.chaos.books import SharedWorld
from tests.chaos.faults import TIMEOUT, Saboteur
from tests.chaos.on_call import on_call
from tests.chaos.referee import Case
from tests.chaos.rig import Stuck, rigged
from tests.chaos.rival import Rivals
from tests.chaos.skewed import set_clock, start_run
from tests.unreliable_vast import serve
from workflows.fleet import FleetWorkflow

STARTUP_SCALE = 1 / 1000
FAULTS_AT_ONCE = 6
HIGH_TIDE = 2000  # jobs an hour, more than the limits allow
TIDES = (HIGH_TIDE, 130, 0)  # the second takes about three instances
LONGEST_TIDE = 6  # rounds
ROUNDS_TO_STRIKE = 100
ROUNDS_TO_ROLL_OUT = 300  # they take turns, and have room only at low tide
ROUNDS_TO_SETTLE = 40
AT_THE_START = 3
NEAR_MISSES = ("", "someone's notebook", label_for("provers2", "0a1b2c"), "fleetwarden:provers")
CONFIG = {
    "fleet": {"round_interval": "1s"},
    "limits": {
        "max_instances": 5,
        "budget_per_hour": 2.8,
        "budget_per_day": 1000,
        "max_launches": 3,
        "launch_window": "2s",
    },
    "demand": {"min_instances": 1},
    "vast": {"timeout": f"{TIMEOUT}s", "search_rows_per_day": 10**6},
    "ssh": {"timeout": f"{TIMEOUT}s"},
    "llm": {"timeout": f"{TIMEOUT}s", "on_failure": "planner", "max_turns": 3},
    "diagnosis": {"sample_gap": "1s", "max_steps": 2},
    "safety": {
        "surplus_after": "2s",
        "surplus_after_starting": "4s",
        "long_stopped": "4s",
        "cordon_delay": "1s",
        "launch_grace": "10s",
        "startup_backoff": "1s",
        "fault_cool_off": "2s",
    },
}


@dataclass(frozen=True)
class Report:
    case: Case
    faults: Counter
    rounds: int
    launches: int
    vanished: int
    breaker_resets: int
    longest_silence: float  # between two finished rounds
    seconds: float


async def run_chaos(seed, faults, folder, progress=lambda _: None, wanted=lambda _: True, seconds=math.inf):
    """`wanted` chooses kinds by their names. No fault begins after `seconds`."""
    began = time.time()
    world = SharedWorld(
        seed, lambda s: 200 * s / HOUR, start=began, faults=False, startup_scale=STARTUP_SCALE
    )
    async with (
        serve(world, WallClock(world), folder, script=follower, request_gaps=False) as simulation,
        on_call() as operator,
        rigged(simulation, folder, operator.environment, **CONFIG) as rig,
    ):
        run = _Run(rig, operator, Random(seed), progress)
        case = await run.play(faults, wanted, began + seconds)
    launches = len(world.ever) - AT_THE_START
    return Report(
        case,
        run.struck,
        rig.rounds,
        launches,
        len(world.vanished),
        operator.resets,
        rig.longest_silence,
        time.time() - began,
    )


class _Run:
    def __init__(self, rig, operator, random, progress):
        self._rig, self._operator, self._random, self._progress = rig, operator, random, progress
        self._world = rig.simulation.world
        self._rivals = Rivals(rig, CONFIG)
        self._saboteur = Saboteur(rig, self._ask_the_model, self._rivals)
        limits = rig.settings.limits
        self._case = Case(limits.budget_per_hour, limits.max_instances, rig.settings.demand.min_instances)
        self.struck = Counter()

    async def play(self, faults, wanted, deadline):
        rig, mishaps = self._rig, []
        if not (kinds := list(filter(wanted, self._saboteur.kinds))):
            raise InputError(f"No kind of fault has such a name. They are: {'; '.join(self._saboteur.kinds)}")
        self._fill_the_account()
        self._demand(HIGH_TIDE)
        set_clock(rig, 0)
        try:
            async with asyncio.TaskGroup() as tasks:
                keeper = tasks.create_task(self._keep_running())
                operator = tasks.create_task(self._operator.attend(rig))
                await rig.next_round()
                tides = tasks.create_task(self._swing_demand(Random(self._random.random())))
                await self._strike(faults, kinds, deadline)
                tides.cancel()
                self._saboteur.liars.stop()
                await self._settle()
                keeper.cancel()
                operator.cancel()
            await self._drain()
        except* Stuck as stuck:
            mishaps += [f"stuck: {error}" for error in _leaves(stuck)]
        mishaps += [f"`run` gave up: {rig.output_of(p).splitlines()[-1]}" for p in rig.crashed]
        mishaps += self._rivals.mishaps
        rig.kill(*rig.alive)
        await self._read_history()
        self._read_books()
        return replace(self._case, mishaps=(*self._case.mishaps, *mishaps))

    def _fill_the_account(self):
        world = self._world
        self._rig.rent(AT_THE_START, age=60)
        for label in NEAR_MISSES:
            stranger = world.rent_as_stranger(next(iter(world.market.offers)), label, age=60)
            self._rig.simulation.hosts.attach_key(stranger.id, self._rig.simulation.public_key)
        stranger.dies_at = world.now  # bait

    async def _keep_running(self):
        """What a service manager does."""
        while True:
            if not self._rig.alive:
                start_run(self._rig)
            await asyncio.sleep(0.1)

    async def _swing_demand(self, random):
        while True:
            for target in TIDES:
                self._demand(target)
                await self._rig.next_round(random.randint(LONGEST_TIDE // 2, LONGEST_TIDE))

    def _demand(self, target):
        self._rig.simulation.demand.target_per_hour = target
        self._case = replace(self._case, targets=(*self._case.targets, (time.time(), target)))

    async def _ask_the_model(self):
        with suppress(RPCError, RuntimeError):  # the server may be down
            handle = await self._rig.handle()
            await handle.signal(FleetWorkflow.feedback, "Look again.", rpc_timeout=timedelta(seconds=2))

    async def _strike(self, count, kinds, deadline):
        """Deals shuffled decks of all kinds, so that each comes as often as any other."""
        places = asyncio.Semaphore(FAULTS_AT_ONCE)
        decks = [self._random.sample(kinds, len(kinds)) for _ in range(math.ceil(count / len(kinds)))]
        async with asyncio.TaskGroup() as tasks:
            for kind in [kind for deck in decks for kind in deck][:count]:
                await places.acquire()
                if time.time() > deadline:
                    break
                fault = tasks.create_task(self._strike_once(kind, Random(self._random.random())))
                fault.add_done_callback(lambda _: places.release())

    async def _strike_once(self, kind, random):
        async def give_up():
            rounds = ROUNDS_TO_ROLL_OUT if kind == "a rollout" else ROUNDS_TO_STRIKE
            await self._rig.next_round(rounds)
            raise Stuck(f'In {rounds} rounds the fleet gave "{kind}" no chance to strike.')

        async with asyncio.TaskGroup() as tasks:
            patience = tasks.create_task(give_up())
            await self._saboteur.kinds[kind](random)
            patience.cancel()
        self.struck[kind] += 1
        self._progress(f"{self.struck.total()}: {kind} (round {self._rig.rounds})")

    async def _settle(self):
        """Demand stays high, so that whatever is wrong cannot simply go as surplus."""
        rig, world = self._rig, self._world
        self._demand(HIGH_TIDE)
        for _ in range(ROUNDS_TO_SETTLE):
            await rig.next_round()
            with suppress(RPCError):
                state = await rig.state()
                self._case = replace(
                    self._case,
                    rented_when_settled=frozenset(node.id for node in world.ours),
                    known_when_settled=frozenset(state.instances),
                    launches_when_settled=tuple(launch.label for launch in state.launches),
                )
                agreed = self._case.rented_when_settled == state.instances.keys() and not state.launches
                at_work = state.model_error is None and "limit" in state.alerts  # grown as far as it may
                if agreed and at_work and not any(node.dead(world.now) for node in world.ours):
                    return
        raise Stuck(f"The fleet did not settle in {ROUNDS_TO_SETTLE} rounds: {state.summary}")

    async def _drain(self):
        self._case = replace(self._case, drained_at=time.time())
        shutdown = await self._rig.command("shutdown", "--drain")
        if shutdown.returncode:
            raise Stuck(f"`shutdown --drain` failed: {shutdown.stderr}")

    async def _read_history(self):
        async with connect(announce=self._progress, home=self._rig.home) as connection:
            client, failed = connection.client, []
            audit = await audit_fleet(client, self._rig.settings.fleet.workflow_id)
            async for child in client.list_workflows("Verdict = 'failed' AND ExecutionStatus = 'Completed'"):
                diagnosis = await client.get_workflow_handle(child.id, result_type=Diagnosis).result()
                assert diagnosis.finding.verdict is Verdict.FAILED
                failed.append((diagnosis.instance_id, child.close_time.timestamp()))  # by a true clock
        self._case = replace(
            self._case, audited=(*audit.removals, *audit.restarts), failed_verdicts=tuple(failed)
        )

    def _read_books(self):
        world = self._world
        changes = [request.path for request in self._rig.simulation.vast.requests if request.method != "GET"]
        self._case = replace(
            self._case,
            labels=tuple(node.label for node in world.ever.values()),
            peak_cost=world.our_peak_cost,
            peak_instances=world.our_peak_instances,
            removals=tuple(world.books.removals),
            rebooted=tuple(world.rebooted),
            died_at={node.id: node.dies_at for node in world.ever.values() if node.dies_at < math.inf},
            lied_at=world.lied_at,
            images=self._rig.simulation.vast.images,
            partings=tuple(world.partings),
            round_ends=tuple(beat + time.time() - time.monotonic() for beat in self._rig.beats),
            changes_by_rivals=tuple(self._rivals.changes),
            touched_strangers=tuple(
                id
                for id in sorted(world.strangers)
                if any(f"/{id}/" in path for path in changes) or world.nodes[id].cordoned
            ),
            rented_after_drain=frozenset(node.id for node in world.ours),
        )


def _leaves(error):
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]

"""The real worker, containers and queue on one clock, which moves only when all of them are ready.

So hours of five-minute rounds take a minute, and a busy machine changes nothing but that minute.
"""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from fleetwarden.cli.simulated_fleet import simulated_fleet
from fleetwarden.config.settings import Settings
from fleetwarden.domain.model.units import MINUTE
from fleetwarden.profiles import load_profile
from fleetwarden.providers.launch import host_requirements
from fleetwarden.sim.containers.account import ContainerAccount
from fleetwarden.sim.containers.engine import Engine
from fleetwarden.sim.containers.market import world_for
from fleetwarden.sim.containers.pods import ContainerPods
from fleetwarden.sim.containers.runs import new_run
from fleetwarden.sim.containers.site import Containers
from fleetwarden.sim.servers import API_KEY, Simulation, new_ssh_key
from fleetwarden.sim.world.clock import FastClock
from fleetwarden.sim.world.node import Power
from fleetwarden.sim.world.pools import Pools
from tests.chaos.rig import listening
from tests.containers.conftest import ENGINE
from tests.containers.redis_fleet.queue import Queue
from tests.unreliable_runpod import UnreliableRunPod
from tests.unreliable_vast import UnreliableVast

HERE = Path(__file__).parent
PROFILE = HERE.parents[1] / "diagnosis" / "queue-worker.toml"
JOB_TIME = 5
PATIENCE = 120  # real seconds for the containers to catch up


class SharedClock(FastClock):
    """The containers read it from a file."""

    def __init__(self, world, containers, queue, folder):
        super().__init__(world)
        self._containers, self._queue, self._folder = containers, queue, folder
        self._moving = asyncio.Lock()
        (folder / "waiting").mkdir()
        self._publish()

    async def sleep(self, seconds):
        await super().sleep(seconds)
        await self.advance_to(self._world.now)

    async def advance_to(self, then):
        async with self._moving, asyncio.timeout(PATIENCE):
            await self._containers.settled()
            await self._caught_up()  # which for a new worker means that it has started
            if then - JOB_TIME > self._world.now:
                # Some jobs are kept for the last moment, so that a round finds each worker with one in hand.
                await self._step(then - JOB_TIME, jobs_until=then - 2 * JOB_TIME)
            await self._step(then, jobs_until=then)
            await self._queue.reap()

    async def _step(self, then, jobs_until):
        self._world.advance_to(then)
        await self._queue.submit(jobs_until)
        self._publish()
        await self._caught_up()

    def _publish(self):
        self._published = int(self._world.now)
        (self._folder / "next").write_text(str(self._published))
        (self._folder / "next").rename(self._folder / "now")

    async def _caught_up(self):
        for mark in (self._folder / "waiting").iterdir():
            mark.unlink()
        for id in [node.id for node in self._world.nodes.values() if node.power is Power.ON]:
            while not (self._folder / "waiting" / f"{id}-{self._published}").exists():
                await asyncio.sleep(0.01)


class Site:
    def __init__(self, fleet, queue, id):
        self.id = id
        self.fleet, self.queue, self.world = fleet, queue, fleet.simulation.world

    async def play(self, minutes):
        until = self.world.now + minutes * MINUTE
        while self.world.now < until:
            await self.fleet.simulation.clock.advance_to(self.fleet.due_at or self.world.now)
            await self.fleet.round()

    async def order(self, signal, *arguments):
        """Waits out the round that it starts."""
        before = (await self.fleet.state()).round
        await self.fleet.handle.signal(signal, args=arguments)
        while (await self.fleet.state()).round == before:
            await asyncio.sleep(0.05)


@asynccontextmanager
async def site(temporal, folder, image, **sections):
    """Keyword arguments are sections of the configuration."""
    workload = {"image": image, "profile": str(PROFILE), "onstart": str(HERE / "start.sh")}
    needs = host_requirements(Settings.model_validate({"workload": workload}), load_profile(str(PROFILE)))
    engine, world, shared = Engine(ENGINE), world_for(needs, time.time()), folder / "shared"
    shared.mkdir()
    mounts = (f"-v={shared}:/shared", f"-v={HERE}:/app:ro", f"-v={HERE / 'bin'}:/usr/local/bin:ro")
    async with AsyncExitStack() as stack:
        queue = Queue(shared, world)
        await queue.start()
        stack.callback(queue.stop)
        run = await stack.enter_async_context(new_run(engine, print))
        containers = Containers(engine, run, mounts, print)
        account = ContainerAccount(world, needs, containers)
        stack.push_async_callback(containers.settled)
        clock = SharedClock(world, containers, queue, shared)
        runpod = UnreliableRunPod(ContainerPods(world, Pools(world), containers), clock, API_KEY)
        stack.push_async_callback(runpod.aclose)
        vast = UnreliableVast(world, clock, API_KEY, request_gaps=False, account=account)
        stack.push_async_callback(vast.aclose)
        url = await stack.enter_async_context(listening(*queue.routes))
        key_file, public_key = new_ssh_key(folder)
        config = {
            "fleet": {"name": f"redis-{run.id}"},
            "workload": workload,
            "demand": {"source": "http", "url": f"{url}/demand", "cordon_url": f"{url}/cordon"},
            "vast": {"url": await vast.start(), "request_gaps": False},
            "runpod": {"url": await runpod.start()},
            "ssh": {"key_file": str(key_file), "timeout": "60s"},
        }
        simulation = Simulation(world, clock, vast, runpod, None, None, None, public_key, config)
        yield Site(
            await stack.enter_async_context(simulated_fleet(temporal, simulation, sections)), queue, run.id
        )

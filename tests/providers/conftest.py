from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass

import pytest

from fleetwarden.cli.simulated_fleet import simulated_secrets
from fleetwarden.clients.provider import LaunchSpec
from fleetwarden.config.settings import Settings
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.providers.accounts import open_accounts
from fleetwarden.providers.runpod import api
from fleetwarden.sim.servers import Simulation
from fleetwarden.sim.world.clock import FastClock
from fleetwarden.sim.world.engine import World
from tests.unreliable_vast import serve

LABEL = "fleetwarden:provers:a1"
NEEDS = HostRequirements(disk_gb=250, volume="/data")
SPEC = LaunchSpec("example/prover:1", 250, "echo hello", {"TOKEN": "a-secret-value"})


@dataclass
class Site:
    simulation: Simulation
    name: str
    stack: AsyncExitStack
    account: object = None

    @property
    def client(self):
        return self.account.client

    @property
    def world(self):
        return self.simulation.world

    @property
    def server(self):
        return getattr(self.simulation, self.name)

    def connect(self, secrets=None, **fleet):
        """As a controller that has just started."""
        sections = self.simulation.config | {"fleet": {"providers": [self.name], **fleet}}
        settings = Settings.model_validate(sections)
        (account,) = open_accounts(settings, secrets or simulated_secrets(), self.simulation.clock)
        self.stack.push_async_exit(aclosing(account.client))
        return account

    async def create(self, label=LABEL, needs=NEEDS, spec=SPEC):
        return await self.client.create((await self.client.search(needs))[0].id, label, spec)

    async def running(self, label=LABEL, needs=NEEDS):
        id = (await self.create(label, needs)).instance_id
        self.world.advance_to(self.world.nodes[id].ready_at + 60)
        return id


@pytest.fixture
async def site(request, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "LOG_SECONDS", 0.5)
    world = World(faults=False)
    world.start_success = 1.0
    clock = FastClock(world)
    clock.SPEED = 100_000
    async with serve(world, clock, tmp_path) as simulation, AsyncExitStack() as stack:
        for pool in simulation.runpod.account.pools.all:
            pool.machines = pool.stated = 4
        site = Site(simulation, getattr(request, "param", "runpod"), stack)
        site.account = site.connect()
        yield site

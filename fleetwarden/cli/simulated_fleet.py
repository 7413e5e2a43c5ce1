"""The real worker on a real Temporal server, driven round by round against the simulator."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic import SecretStr

from activities.services import Services
from fleetwarden.clients.temporal.connection import Connection
from fleetwarden.config.environment import Secrets
from fleetwarden.config.settings import Settings
from fleetwarden.domain.model.market import label_for
from fleetwarden.domain.model.messages import RoundRecord
from fleetwarden.domain.model.state import FleetState
from fleetwarden.history.store.archive import Archive
from fleetwarden.history.store.rounds import newest_records
from fleetwarden.sim.servers import API_KEY, Simulation
from fleetwarden.sim.world.node import Node
from fleetwarden.toml_file import validate
from worker import build_worker
from workflows.control import FleetHandle, fleet_handle, start_fleet
from workflows.fleet import FleetWorkflow


def simulated_secrets() -> Secrets:
    return Secrets.model_construct(vast_api_key=SecretStr(API_KEY), runpod_api_key=SecretStr(API_KEY))


@dataclass(slots=True)
class SimulatedFleet:
    simulation: Simulation
    connection: Connection
    settings: Settings
    services: Services
    handle: FleetHandle
    due_at: float | None = None  # of the next round
    secrets: Secrets = field(default_factory=simulated_secrets)

    def rent(self, offer_id: int, age: float = 0.0, bid: float | None = None) -> Node:
        """An instance that an earlier run of this fleet left behind."""
        label = label_for(self.settings.fleet.name, f"earlier{offer_id}")
        node = self.simulation.world.rent(offer_id, label, age=age, bid=bid)
        self.simulation.attach_key(node)
        return node

    async def round(self) -> RoundRecord:
        """Lets the round interval pass and plays a round. The first call starts the fleet."""
        world, interval = self.simulation.world, self.settings.fleet.round_interval
        if self.due_at is None:
            self.due_at = world.now
            await start_fleet(self.connection, self.settings.fleet, first_round_at=time.time() + interval)
        world.advance_to(self.due_at)
        self.due_at = max(self.due_at + interval, world.now)
        record = await self.handle.execute_update(FleetWorkflow.round)
        assert record is not None, "the fleet has ended"
        return record

    async def roll_out(self, image: str) -> RoundRecord:
        """What an edit of the file, `reload` and `rollout start` come to. Returns the round that follows."""
        workload = self.settings.workload.model_copy(update={"image": image})
        self.settings = self.settings.model_copy(update={"workload": workload})
        self.services.take_up(self.settings, self.secrets)
        before = (await self.state()).round
        await self.handle.signal(FleetWorkflow.start_rollout)
        while (await self.state()).round == before:
            await asyncio.sleep(0.05)
        records = newest_records(Archive(self.connection.client, self.handle.id))
        return await anext(record async for record in records if record.round == before + 1)

    async def state(self) -> FleetState:
        return await self.handle.query(FleetWorkflow.state)


@asynccontextmanager
async def simulated_fleet(
    connection: Connection,
    simulation: Simulation,
    config: Mapping[str, Mapping[str, Any]],
    secrets: Secrets | None = None,
) -> AsyncIterator[SimulatedFleet]:
    """`config` is laid over the simulation's own. Nothing is taken from the environment."""
    sections = {
        name: {**simulation.config.get(name, {}), **config.get(name, {})}
        for name in {*simulation.config, *config}
    }
    settings = validate(Settings, sections, "The simulation's settings")
    secrets = secrets or simulated_secrets()
    services = Services(settings, secrets, simulation.clock)
    try:
        async with build_worker(connection.client, settings, simulation.clock, services):
            handle = fleet_handle(connection.client, settings.fleet)
            yield SimulatedFleet(simulation, connection, settings, services, handle, secrets=secrets)
    finally:
        await services.aclose()

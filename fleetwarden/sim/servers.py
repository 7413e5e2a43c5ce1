"""A world behind all its servers on loopback, and the configuration that points a fleet at them."""

import warnings
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleetwarden.clock import Clock
from fleetwarden.sim.demand_server import DemandServer
from fleetwarden.sim.hosts.servers import HostServers
from fleetwarden.sim.llm.server import MODEL_NAME, ModelServer, Script
from fleetwarden.sim.runpod.account import SimulatedPods
from fleetwarden.sim.runpod.server import RunPodServer
from fleetwarden.sim.vast.server import VastServer
from fleetwarden.sim.world.engine import World
from fleetwarden.sim.world.node import Node
from fleetwarden.sim.world.pools import Pools

with warnings.catch_warnings(action="ignore"):  # it names DSA on import, which cryptography deprecates
    import asyncssh

API_KEY = "simulated-key"


@dataclass(frozen=True, slots=True)
class Simulation:
    world: World
    clock: Clock
    vast: VastServer
    runpod: RunPodServer
    hosts: HostServers
    demand: DemandServer
    model: ModelServer | None
    public_key: str
    config: dict[str, dict[str, Any]]  # the sections of a configuration file

    def attach_key(self, *nodes: Node) -> None:
        """Lets the fleet log in to nodes that it did not rent itself."""
        for node in nodes:
            self.hosts.attach_key(node.id, self.public_key)


@asynccontextmanager
async def serve(
    world: World,
    clock: Clock,
    folder: Path,
    *,
    script: Script | None = None,
    market: bool = False,
    delay: float = 0.0,
    api_key: str = API_KEY,
    request_gaps: bool = True,
    vast_type: type[VastServer] = VastServer,
    runpod_type: type[RunPodServer] = RunPodServer,
) -> AsyncIterator[Simulation]:
    """`folder` gets the fleet's SSH key. `script` plays the model; without one there is none."""
    key_file, public_key = new_ssh_key(folder)
    hosts = HostServers(world, clock, delay=delay)
    vast = vast_type(world, clock, api_key, hosts, delay=delay, request_gaps=request_gaps)
    runpod = runpod_type(SimulatedPods(world, Pools(world), hosts, public_key), clock, api_key)
    demand = DemandServer(world, clock, market=market, delay=delay)
    model = ModelServer(script, delay=delay) if script else None
    async with AsyncExitStack() as stack:
        for server in (hosts, vast, runpod, demand, model):
            if server:
                stack.push_async_callback(server.aclose)
        demand_url = await demand.start()
        config: dict[str, dict[str, Any]] = {
            "fleet": {"name": "provers"},
            "demand": {"source": "http", "url": f"{demand_url}/demand", "cordon_url": f"{demand_url}/cordon"},
            "vast": {"url": await vast.start(), "request_gaps": request_gaps},
            "runpod": {"url": await runpod.start()},
            "workload": {"profile": "cuzk", "image": "example/prover:1"},
            "ssh": {"key_file": str(key_file)},
        }
        if model:
            config["llm"] = {"base_url": await model.start(), "model": MODEL_NAME}
        yield Simulation(world, clock, vast, runpod, hosts, demand, model, public_key, config)


def new_ssh_key(folder: Path) -> tuple[Path, str]:
    """The private key's file, and the public key."""
    key = asyncssh.generate_private_key("ssh-ed25519")
    key_file = folder.absolute() / "simulator_key"
    key_file.touch(mode=0o600)
    key.write_private_key(key_file)
    return key_file, key.export_public_key().decode().strip()

"""What the containers of one simulator share, whichever provider they belong to."""

import asyncio
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from fleetwarden.sim.containers.engine import Engine
from fleetwarden.sim.containers.instance import Blueprint, InstanceContainer
from fleetwarden.sim.containers.runs import SimulatorRun
from fleetwarden.sim.containers.tunnel import Tunnel

SHARED_MEMORY = "8g"  # an engine's default is 64 MB, where a provider gives a share of the machine's memory


class Containers:
    def __init__(
        self,
        engine: Engine,
        run: SimulatorRun,
        gpu_options: tuple[str, ...],
        report: Callable[[str], None],
        reach: Collection[int] = (),
    ) -> None:
        """`reach` are the ports of this machine's loopback that each container gets as its own."""
        self.reach, self.tunnel = reach, Tunnel()
        self.of: dict[int, InstanceContainer] = {}  # by node, also those that are being removed
        self._engine, self._run, self._report = engine, run, report
        self._options = ("--label", run.label, "--shm-size", SHARED_MEMORY, *gpu_options)

    def create(self, node_id: int, blueprint: Blueprint, *more_ports: int) -> InstanceContainer:
        name, blueprint = self._run.container_name(node_id), replace(blueprint, options=self._options)
        container = self.of[node_id] = InstanceContainer(self._engine, name, blueprint, self._report)
        container.create(self.tunnel, [*more_ports, *self.reach])
        self._report(f"Instance {node_id} is the container {name}.")
        return container

    async def settled(self) -> None:
        await asyncio.gather(*(container.settled() for container in self.of.values()))


def unfit_variable(env: Mapping[str, str]) -> str | None:
    """They reach the engine as lines of NAME=VALUE, where a bare name would copy this machine's value."""
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or re.search(r"[\0\r\n]", value):
            return name
    return None

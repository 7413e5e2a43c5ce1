"""A second controller: another `run` with a home of its own, the same fleet name and another target."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import replace

from temporalio.service import RPCError

from fleetwarden.sim.servers import API_KEY
from tests.chaos.rig import rigged
from tests.chaos.rollouts import PATIENCE
from tests.unreliable_vast import UnreliableVast
from workflows.fleet import FleetWorkflow

TARGETS = (0, 5000)  # jobs an hour: it would remove everything, or rent all that it may
ROUNDS = 5  # enough to find an instance surplus and remove it
MERE_READS = ("/bundles/", "/request_logs/")  # though they are not GETs


class Rivals:
    def __init__(self, rig, config):
        self.changes, self.mishaps = [], []
        self._rig, self._config = rig, config
        self._turn = asyncio.Lock()
        self._visits = 0

    async def visit(self, random):
        async with self._turn:
            while not (self._marked() and await self._visit(random.choice(TARGETS))):
                await self._rig.next_round()

    def _marked(self):
        """Whether the first controller has an instance that it launched. Without one, either may act."""
        simulation = self._rig.simulation
        return any(node.id in simulation.vast.account.launches for node in simulation.world.ours)

    async def _visit(self, target):
        """False if it was cut short, because the last marked instance went."""
        ours = self._rig.simulation
        self._visits += 1
        folder = self._rig.folder / f"rival-{self._visits}"
        folder.mkdir()
        # Its own door to the same account, which tells its requests from the first controller's.
        door = UnreliableVast(ours.world, ours.clock, API_KEY, request_gaps=False, account=ours.vast.account)
        async with aclosing(door):
            base = {name: section for name, section in ours.config.items() if name not in ("demand", "llm")}
            config = {name: section for name, section in self._config.items() if name != "llm"} | {
                # It would rightly take charge after four intervals, and the first may be down for seconds.
                "fleet": self._config["fleet"] | {"round_interval": "1h"},
                "demand": {"target_per_hour": target},
                "vast": self._config["vast"] | {"url": await door.start()},
                "limits": self._config["limits"] | {"max_instances": 10, "budget_per_hour": 10},
            }
            async with rigged(replace(ours, config=base), folder, **config) as rival:
                run = rival.start()
                while rival.rounds < ROUNDS and rival.alive and self._marked():
                    with suppress(RPCError, RuntimeError, FileNotFoundError):  # its server is still starting
                        await (await rival.handle()).signal(FleetWorkflow.wake, rpc_timeout=PATIENCE)
                    await asyncio.sleep(1)
                if rival.crashed:
                    self.mishaps.append(
                        f"a second controller gave up: {rival.output_of(run).splitlines()[-1]}"
                    )
                elif self._marked() and "rival" not in (await rival.state()).alerts:
                    self.mishaps.append(f"a second controller raised no alert: {folder.name}")
                whole = rival.rounds >= ROUNDS or not rival.alive
        self.changes += [
            f"{request.method} {request.path}"
            for request in door.requests
            if request.method != "GET" and not any(part in request.path for part in MERE_READS)
        ]
        return whole

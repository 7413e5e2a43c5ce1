"""An operator who ships new images while everything else goes wrong."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import tomlkit
from temporalio.service import RPCError

from fleetwarden.domain.model.rollout import OVER, RolloutStage, RolloutTerms
from workflows.fleet import FleetWorkflow

PATIENCE = timedelta(seconds=5)
TERMS = RolloutTerms(soak=2.0, unknown_too=True)


class Rollouts:
    def __init__(self, rig, processes):
        self._rig, self._processes = rig, processes
        self._turn = asyncio.Lock()
        self._shipped = 1

    async def roll(self, _):
        """It has struck once a rollout has launched a canary and ended. One that is stuck is aborted."""
        async with self._turn:
            while not (await self._see_through(await self._ship())).canary:
                pass

    async def _ship(self):
        """By a restart of the worker. Returns the digest of the new launch settings."""
        rig = self._rig
        before = await self._read(lambda state: state.launch_settings)
        self._shipped += 1
        config = tomlkit.parse(rig.config.read_text())
        config["workload"]["image"] = f"example/prover:{self._shipped}"
        async with self._processes:
            edited = rig.config.with_suffix(".new")
            edited.write_text(tomlkit.dumps(config))
            edited.replace(rig.config)
            rig.kill(*rig.alive)
            await rig.next_round()
        return await self._read(
            lambda state: state.launch_settings != before and state.launch_settings.digest
        )

    async def _see_through(self, settings):
        while True:
            with suppress(RPCError, RuntimeError):  # the server may be down
                handle = await self._rig.handle()
                rollout = (await handle.query(FleetWorkflow.state, rpc_timeout=PATIENCE)).rollout
                if rollout is None or (rollout.settings != settings and rollout.stage in OVER):
                    await handle.signal(FleetWorkflow.start_rollout, TERMS, rpc_timeout=PATIENCE)
                elif rollout.stage is RolloutStage.HALTED or (rollout.blocked and rollout.tried):
                    await handle.signal(FleetWorkflow.abort_rollout, rpc_timeout=PATIENCE)
                elif rollout.stage in OVER:
                    return rollout
            await self._rig.next_round()

    async def _read(self, look):
        while True:
            with suppress(RPCError, RuntimeError):
                handle = await self._rig.handle()
                if found := look(await handle.query(FleetWorkflow.state, rpc_timeout=PATIENCE)):
                    return found
            await self._rig.next_round()

"""One recorded fleet for all tests here. By the time that they read it, no worker is running."""

import asyncio
import json
import sys
from dataclasses import dataclass
from unittest.mock import patch

import pytest
from temporalio.client import Client

import starter
from fleetwarden.clients.temporal.connection import Connection
from fleetwarden.clients.temporal.payloads import data_converter
from fleetwarden.domain.model.state import Order
from fleetwarden.domain.views.lines import step_line
from fleetwarden.sim.llm.scripts import follower
from fleetwarden.sim.llm.server import use
from fleetwarden.sim.world.engine import World
from tests.harness import per_hour, play, rent, running, steps
from workflows.control import hand_over, start_fleet
from workflows.fleet import FleetWorkflow

MARKUP = '[red]<script>alert(1)</script><img src="x"> {{7*7}}'
HOSTILE = f"{MARKUP}\x1b[2J\x1b]0;title\x07\u202e"


@dataclass
class Recording:
    """Three runs: the first continues as new, the second is terminated, and the third is started after it."""

    name: str
    workflow_id: str
    world: World
    records: list
    costly: int  # the model drains it as uneconomic
    dead: int  # its GPU fails
    ordered: int  # pinned against the model's wish, unpinned, and then removed by a person
    vanished: int
    cut_short: int  # the fleet is terminated in the middle of its destroy

    @property
    def launched(self):
        """In the second run."""
        return next(node for node in self.world.nodes.values() if "earlier" not in node.label)


async def record(temporal, folder):
    world, wishes, records = World(arrivals=per_hour(20), faults=False), [], []

    def model(body):
        deciding = any(tool["function"]["name"] == "launch_instance" for tool in body.get("tools", ()))
        return wishes.pop(0) if wishes and deciding else follower(body)

    async def until(action, ground):
        for _ in range(12):
            records.append(await fleet.round())
            if any(step.ground == ground for step in steps(records[-1:], action, "done")):
                return
        raise AssertionError(f"no {action} on the ground {ground}: {list(map(step_line, steps(records)))}")

    async def signal(name, *arguments):
        """Waits out the round that it wakes, so that the simulated clock moves between rounds only."""
        await fleet.handle.signal(name, args=arguments)
        records.append(await fleet.handle.execute_update(FleetWorkflow.round))

    config = {"demand": {"min_instances": 6}, "limits": {"max_cost_per_proof": 0.016}}
    async with running(temporal, folder, world, script=model, **config) as fleet:
        costly, dead, ordered, vanished, cut_short, *_ = rent(fleet, 7)
        wishes += [use(("destroy_instance", {"instance_id": costly.id}), text="That one costs too much.")]
        records += await play(fleet, 1)
        wishes += [use(("destroy_instance", {"instance_id": ordered.id, "reason": HOSTILE}))] * 2
        wishes += [use(("send_alert", {"text": HOSTILE}), text=HOSTILE)]
        await signal("pin", ordered.id)
        records += await play(fleet, 1)
        await hand_over(fleet.handle)

        dead.dies_at = world.now
        await until("destroy", "failed")
        del world.nodes[vanished.id]
        await signal("pin", ordered.id, False)
        await signal("remove", ordered.id, Order(drain=False))
        await terminate_during_destroy(fleet, cut_short.id)

        await start_fleet(temporal, fleet.settings.fleet)
        removed = len(world.books.removals)
        await signal("override", "demand.min_instances", "1")
        while len(world.books.removals) == removed:
            records += await play(fleet, 1)
            assert len(records) < 40
        settings = fleet.settings.fleet
    return Recording(
        settings.name,
        settings.workflow_id,
        world,
        records,
        costly.id,
        dead.id,
        ordered.id,
        vanished.id,
        cut_short.id,
    )


async def terminate_during_destroy(fleet, instance_id):
    destroy, over = fleet.services.accounts[0].client.destroy, asyncio.Event()

    async def destroy_and_terminate(instance_id):
        outcome = await destroy(instance_id)
        await fleet.handle.terminate()
        over.set()
        return outcome

    with patch.object(fleet.services.accounts[0].client, "destroy", destroy_and_terminate):
        await fleet.handle.signal("remove", args=[instance_id, Order(drain=False)])
        await asyncio.wait_for(over.wait(), 60)


@pytest.fixture(scope="session")
def recording(temporal_server, tmp_path_factory):
    async def connect_and_record():
        client = await Client.connect(temporal_server.address, data_converter=data_converter)
        temporal = Connection(client, temporal_server.address, None, embedded=True, searchable=True)
        return await record(temporal, tmp_path_factory.mktemp("fleet"))

    return asyncio.run(connect_and_record())


@dataclass
class Printed:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def words(self):
        return " ".join(self.out.split())


@pytest.fixture
def command(recording, temporal_server, tmp_path, monkeypatch, capsys):
    """Runs the command line on the recorded fleet, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
    monkeypatch.setenv("FLEETWARDEN_UI_URL", temporal_server.ui_url)
    (tmp_path / "fleetwarden.toml").write_text(f'[fleet]\nname = "{recording.name}"\n')

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fleetwarden", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            starter.main()
        return Printed(exit.value.code, *capsys.readouterr())

    return run

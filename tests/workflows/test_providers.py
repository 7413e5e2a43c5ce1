"""One fleet on two providers, on real Temporal, with both simulators and their hosts over sockets."""

import math

import httpx

from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.instances import Stage
from fleetwarden.domain.model.state import Order
from fleetwarden.domain.model.units import HOUR
from fleetwarden.history.audit.removals import audit_fleet
from fleetwarden.sim.world.engine import World
from tests.harness import fixed, per_hour, play, rent, running
from tests.unreliable_runpod import Mishap
from tests.vast_faults import Fault
from tests.web.serving import TOKEN, dashboard_of
from workflows.fleet import FleetWorkflow

BOTH = {"providers": ["vast", "runpod"], "round_interval": "10m"}


def quick_world():
    return World(arrivals=per_hour(400), faults=False, startup_factor=0.2)


async def test_the_fleet_grows_on_runpod_while_vast_is_down_and_every_page_says_where(temporal, tmp_path):
    async with running(
        temporal, tmp_path, quick_world(), fleet=BOTH, demand=fixed(0, min_instances=1)
    ) as fleet:
        world, (first,) = fleet.simulation.world, rent(fleet, 1)
        await play(fleet, 2)
        fleet.simulation.vast.faults.randomly(1.0, 0, [Fault.ERROR_BEFORE])
        fleet.simulation.runpod.mishaps.append(Mishap("POST", 500, takes_effect=True))
        await fleet.round()
        await fleet.handle.signal(FleetWorkflow.override, args=["demand.min_instances", "3"])
        await play(fleet, 7)

        state, pods = await fleet.state(), world.nodes_at("runpod")
        assert len(pods) == 2 and len(world.books.labels) == 3, (
            "the create that answered 500 was not repeated"
        )
        assert {id: i.stage for id, i in state.instances.items()} == dict.fromkeys(world.nodes, Stage.SERVING)
        assert not state.instances[first.id].listed and {"provider", "unwatched"} <= state.alerts.keys()
        assert "vast down" in (await fleet.handle.query(FleetWorkflow.status)).holds
        assert first.watcher.renewed_at > world.now - HOUR / 4
        async with dashboard_of(fleet) as url, httpx.AsyncClient(base_url=url) as browser:
            await browser.get("/", params={"token": TOKEN})
            for page in ("/", f"/instance/{min(pods)}", "/market", "/money"):
                assert "on runpod" in (await browser.get(page)).text, page

        fleet.simulation.vast.faults.clear()
        fleet.simulation.runpod.mishaps.append(Mishap("*", 503, times=math.inf))
        await fleet.handle.signal(FleetWorkflow.remove, args=[min(pods), Order(drain=False)])
        await play(fleet, 2)
        assert pods.keys() <= (await fleet.state()).instances.keys() and not world.books.removals
        fleet.simulation.runpod.mishaps.clear()
        await play(fleet, 2)
        assert [each.node_id for each in world.books.removals] == [min(pods)]
        audited = await audit_fleet(temporal.client, fleet.handle.id)
        assert [(each.action, each.flaw) for each in audited.removals] == [(Action.DESTROY, None)]


async def test_pods_of_a_provider_that_is_no_longer_named_are_not_taken_for_gone(temporal, tmp_path):
    alone = BOTH | {"providers": ["runpod"]}
    async with running(
        temporal, tmp_path, quick_world(), fleet=alone, demand=fixed(0, min_instances=1)
    ) as fleet:
        await play(fleet, 3)
        (pod,) = fleet.simulation.world.nodes
        vast = fleet.settings.fleet.model_copy(update={"providers": ("vast",)})
        fleet.services.take_up(fleet.settings.model_copy(update={"fleet": vast}), fleet.secrets)
        await play(fleet, 2)
        state = await fleet.state()
        assert list(state.instances) == [pod] and str(pod) in state.alerts["provider"].text

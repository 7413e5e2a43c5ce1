"""What others who automate vast.ai ran into, as it would meet a whole fleet."""

import pytest

from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.instances import Stage
from fleetwarden.domain.model.units import HOUR
from fleetwarden.sim.world.node import Power
from tests.harness import fixed, play, rent, running, steps
from tests.vast_faults import Canned, Fault

ONE_INSTANCE = fixed(0, min_instances=1)


@pytest.mark.parametrize(
    "reply",
    [
        Canned(410, {"success": False, "error": "deprecated_endpoint"}),
        Canned(404, {"success": False, "error": "auth_error", "msg": "Invalid user key"}),
    ],
)
async def test_a_failed_listing_launches_nothing_and_forgets_nothing(temporal, tmp_path, reply):
    async with running(temporal, tmp_path, demand=ONE_INSTANCE) as fleet:
        (node,) = rent(fleet, 1)
        await fleet.round()
        fleet.simulation.vast.faults.next("list", reply, times=100)
        records = await play(fleet, 4)
        assert not steps(records)
        assert list((await fleet.state()).instances) == [node.id]
        assert "provider" in [alert.key for record in records for alert in record.alerts]


async def test_an_instance_that_a_listing_omits_is_asked_after_and_kept(temporal, tmp_path):
    async with running(temporal, tmp_path, demand=ONE_INSTANCE) as fleet:
        (node,) = rent(fleet, 1)
        await fleet.round()
        fleet.simulation.vast.faults.next("list", Fault.SHORT_CONSISTENT_LISTING, times=100)
        assert not steps(await play(fleet, 4))
        assert (await fleet.state()).instances[node.id].stage is Stage.SERVING


@pytest.mark.parametrize(
    "fault", [Fault.LOST_REPLY, Fault.ERROR_AFTER, Canned(200, {"success": True}, takes_effect=True)]
)
async def test_a_create_of_unknown_outcome_is_found_by_its_label_and_gets_our_key(temporal, tmp_path, fault):
    async with running(temporal, tmp_path, demand=ONE_INSTANCE) as fleet:
        fleet.simulation.vast.faults.next("create", fault)
        records = await play(fleet, 8)
        assert [step.result for step in steps(records, Action.LAUNCH)] == ["unknown"]
        (instance,) = (await fleet.state()).instances.values()
        assert fleet.simulation.world.books.labels == [instance.rental.label]
        assert instance.probe.error is None


async def test_a_create_that_never_happened_is_made_anew_only_after_the_grace_period(temporal, tmp_path):
    async with running(temporal, tmp_path, demand=ONE_INSTANCE) as fleet:
        fleet.simulation.vast.faults.next("create", Fault.ERROR_BEFORE)
        assert len(steps(await play(fleet, 3), Action.LAUNCH)) == 1
        assert len(steps(await play(fleet, 3), Action.LAUNCH, "done")) == 1


async def test_launches_go_to_different_machines_and_a_lost_offer_gives_way_to_the_next(temporal, tmp_path):
    async with running(temporal, tmp_path, demand=fixed(500)) as fleet:
        fleet.simulation.vast.faults.next("create", Canned(410, {"success": False, "error": "no_such_ask"}))
        record = await fleet.round()
        assert [step.result for step in record.steps] == ["declined", "done", "done", "done"]
        assert len({step.target for step in record.steps}) == 4
        assert len({node.machine.host.machine_id for node in fleet.simulation.world.nodes.values()}) == 3


async def test_a_destroy_that_fails_keeps_billing_in_our_books_and_passes_the_gate_again(temporal, tmp_path):
    async with running(temporal, tmp_path, demand=fixed(0)) as fleet:
        (node,), vast = rent(fleet, 1), fleet.simulation.vast
        node.dies_at = fleet.simulation.world.now - HOUR
        vast.faults.next("destroy", Fault.ERROR_BEFORE, times=100)
        first = await fleet.round()
        assert first.figures.spend_per_hour == pytest.approx(node.cost_per_hour)
        vast.faults.clear()
        tries = steps([first, await fleet.round()], Action.DESTROY)
        assert [step.result for step in tries] == ["unknown", "done"]
        assert tries[0].diagnosis_id != tries[1].diagnosis_id


async def test_an_instance_that_the_provider_stopped_is_no_capacity_and_no_failure(temporal, tmp_path):
    async with running(temporal, tmp_path, demand=ONE_INSTANCE) as fleet:
        (node,) = rent(fleet, 1, age=60)
        await fleet.round()
        node.power, node.power_since = Power.STOPPED, fleet.simulation.world.now
        record = await fleet.round()
        assert [step.action for step in record.steps] in ([Action.START], [Action.LAUNCH])


async def test_no_credit_stops_the_launches_and_tells_a_person(temporal, tmp_path):
    async with running(temporal, tmp_path, demand=fixed(500)) as fleet:
        fleet.simulation.world.credit = 0
        records = await play(fleet, 2)
        assert not [request for request in fleet.simulation.vast.requests if "/asks/" in request.path]
        assert any("no credit" in alert.text for alert in records[0].alerts)

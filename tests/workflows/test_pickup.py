"""An action that never reached a worker did not happen. One that got no reply may have."""

from datetime import timedelta

import pytest
from temporalio import workflow

from fleetwarden.domain.model.actions import Action, Result
from fleetwarden.domain.model.state import Order
from tests.harness import fixed, rent, running, steps
from workflows.control import recorded_state


@pytest.fixture
def destroys_wait_in_vain(monkeypatch):
    execute = workflow.execute_activity

    def on_a_queue_without_workers(name, *arguments, **options):
        if name == "destroy":
            options |= {"task_queue": "nobody", "schedule_to_start_timeout": timedelta(milliseconds=100)}
        return execute(name, *arguments, **options)

    monkeypatch.setattr(workflow, "execute_activity", on_a_queue_without_workers)


async def ordered_destroy(fleet):
    [node] = rent(fleet, 1)
    await fleet.round()
    await fleet.handle.signal("remove", args=[node.id, Order(drain=False)])
    return steps([await fleet.round()], Action.DESTROY)[0]


async def test_a_destroy_that_no_worker_took_up_removes_nothing(temporal, tmp_path, destroys_wait_in_vain):
    async with running(temporal, tmp_path, demand=fixed(0, min_instances=1)) as fleet:
        step = await ordered_destroy(fleet)
        state, history = await fleet.state(), await fleet.handle.fetch_history()
        assert step.result == Result.DECLINED and "no controller" in step.why
        assert state.departures == () and step.target in fleet.simulation.world.nodes
        assert await recorded_state(temporal.client, history) == state


async def test_a_destroy_that_broke_off_may_have_happened(temporal, tmp_path, monkeypatch):
    async def breaks_off(instance_id):
        raise RuntimeError("in the middle")

    async with running(temporal, tmp_path, demand=fixed(0, min_instances=1)) as fleet:
        monkeypatch.setattr(fleet.services.accounts[0].client, "destroy", breaks_off)
        assert (await ordered_destroy(fleet)).result == Result.UNKNOWN

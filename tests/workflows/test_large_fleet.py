"""The busiest round of the largest fleet."""

from dataclasses import replace
from itertools import count

import pytest

from fleetwarden.domain.model.actions import Action, Result
from fleetwarden.domain.model.health import Diagnosis
from fleetwarden.domain.model.messages import FleetInput
from fleetwarden.domain.model.policy import MOST_INSTANCES
from fleetwarden.domain.model.units import HOUR
from fleetwarden.domain.planner import plan
from fleetwarden.history.audit.removals import audit_fleet
from fleetwarden.sim.llm.server import use
from fleetwarden.sim.world.engine import World
from fleetwarden.sim.world.market import SimulatedMarket
from tests.domain import fleets
from tests.harness import fixed, per_hour, rent, running, steps
from workflows.control import recorded_state
from workflows.fleet import FleetWorkflow

pytestmark = pytest.mark.slow

START = 1_767_225_600.0
WORDIEST = replace(fleets.DEAD_GPU, cause="c" * 200, citations=("x" * 300,) * 5, dissent="d" * 200)


async def busiest_round(temporal, folder, size):
    """All have failed, and the model asks to destroy three in each of 20 turns."""
    world = World(
        0,
        per_hour(200),
        start=START,
        market=SimulatedMarket(0, START, machines=2 * size, on_offer=size + 20),
        faults=False,
    )
    world.credit = 1e9
    targets = count(7001)

    def model(body):
        calls = [("destroy_instance", {"instance_id": next(targets), "reason": "r" * 200}) for _ in range(3)]
        return use(*calls, ("search_offers", {}))  # the search earns it another turn

    config = {
        "demand": fixed(0),
        "llm": {"max_turns": 20},
        "diagnosis": {"use_model": False, "sample_gap": "0s"},
        "ssh": {"timeout": "60s"},  # all the hosts share this process, and a busy machine slows them alike
        "limits": {"max_instances": size, "budget_per_hour": 1000},
    }
    async with running(temporal, folder, world, script=model, **config) as fleet:
        instances = {}
        for node in rent(fleet, size):
            node.dies_at = world.now - HOUR
            diagnosis = Diagnosis(f"diagnose-{node.id}", node.id, world.now - HOUR, WORDIEST)
            instances[node.id] = fleets.serving(
                node.id, diagnosis=diagnosis, rental=fleets.rental(node.id, label=node.label)
            )
        state = fleets.FleetState(fleet.settings.fleet.name, instances=instances)
        run = await temporal.client.start_workflow(
            FleetWorkflow.run, FleetInput(state, 4e9), id=fleet.handle.id, task_queue=fleet.handle.id
        )
        run = temporal.client.get_workflow_handle_for(FleetWorkflow.run, run.id, run_id=run.result_run_id)
        record = await run.execute_update(FleetWorkflow.round)
        recorded = await recorded_state(temporal.client, await run.fetch_history())
        assert recorded.instances.keys() == world.nodes.keys()
        return fleet, record, (await run.describe()).raw_info.history_size_bytes


async def test_300_failed_instances_get_the_models_usual_six_turns_in_under_16_mib(temporal, tmp_path):
    fleet, record, added = await busiest_round(temporal, tmp_path, MOST_INSTANCES)
    asked = steps([record], Action.DESTROY)
    assert len(asked) >= 18 and not any(step.code in ("too_many", "no_ruling") for step in asked)
    assert not steps([record], Action.DESTROY, Result.DECLINED)
    assert added < 16 * 2**20
    audit = await audit_fleet(temporal.client, fleet.handle.id)
    assert len(audit.removals) == len(fleet.simulation.world.books.removals) > 0
    assert audit.ungrounded == ()


async def test_a_round_that_has_filled_its_history_makes_no_more_calls(temporal, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "MOST_HISTORY", 150_000)
    fleet, record, added = await busiest_round(temporal, tmp_path, 4)
    assert record.finished and len(fleet.simulation.model.requests) < 20
    assert added < 2 * plan.MOST_HISTORY

"""One fleet lives through these in turn, since starting processes is most of their cost."""

import shutil
import time
from contextlib import suppress

import pytest
import pytest_asyncio
from temporalio.service import RPCError

from fleetwarden.sim.world.clock import WallClock
from fleetwarden.sim.world.engine import World
from tests.chaos.rig import rigged, until
from tests.unreliable_vast import serve
from workflows.fleet import FleetWorkflow

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(600)]

SIZE = 2


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(tmp_path_factory):
    """The limits leave room for more, so a fleet that forgot an instance would rent another."""
    folder, world = tmp_path_factory.mktemp("recovery"), World(start=time.time(), faults=False)
    config = {
        "fleet": {"round_interval": "1s"},
        "demand": {"min_instances": SIZE},
        "limits": {"max_launches": 100},
    }
    async with (
        serve(world, WallClock(world), folder, request_gaps=False) as simulation,
        rigged(simulation, folder, **config) as rig,
    ):
        rig.start()
        await until(lambda: len(world.nodes) >= SIZE, "the first launches")
        await rig.next_round(2)
        yield rig


@pytest_asyncio.fixture(loop_scope="module")
async def rig(shared):
    if not shared.alive:
        shared.start()
        await shared.next_round()
    return shared


async def whole_state(rig):
    """Checks that the fleet knows exactly what is rented, and has rented no more than it needs."""
    world, state = rig.simulation.world, None
    while state is None or state.launches:
        await rig.next_round(2)  # a round is heard of just before it is counted
        with suppress(RPCError):  # a query may go to a worker that has just been killed
            state = await rig.state()
    assert state.instances.keys() == world.nodes.keys()
    assert len(world.nodes) == rig.settings.demand.min_instances
    assert len(world.books.labels) == len(world.nodes) + len(world.books.removals)
    assert rig.crashed == []
    return state


async def remembered_note(rig, note):
    await (await rig.handle()).signal(FleetWorkflow.feedback, note)
    return await whole_state(rig)


async def test_run_after_a_kill_in_a_create_adopts_the_instance_and_rents_no_other(rig):
    world, vast = rig.simulation.world, rig.simulation.vast
    before = await remembered_note(rig, "before the kill")

    async def kill(_):
        vast.after_create = None
        rig.kill(*rig.alive)

    vast.after_create = kill
    world.destroy(next(iter(world.nodes.values())))  # the provider takes one away, so another is launched
    await until(lambda: not rig.alive, "a create")
    rig.start()

    after = await whole_state(rig)
    assert len(world.books.removals) == 1
    assert after.round > before.round and "before the kill" in after.feedback


async def test_two_runs_share_a_fleet_and_one_goes_on_when_the_other_leaves(rig):
    """The first has to be the one that started the server."""
    world = rig.simulation.world
    rig.kill(*rig.alive)
    rig.kill_server()
    first = rig.start()
    await until(lambda: rig.is_serving(first), "the first `run`")
    second = rig.start()
    await until(lambda: rig.is_serving(second), "the second `run`")
    rented = len(world.books.labels)
    world.destroy(next(iter(world.nodes.values())))
    await until(lambda: len(world.books.labels) > rented, "a launch")
    await whole_state(rig)

    first.terminate()
    await until(lambda: rig.alive == [second], "the first `run` to leave")
    assert first.returncode == 0
    await whole_state(rig)
    assert len(world.books.labels) == rented + 1


async def test_start_takes_a_terminated_workflow_on_from_its_last_state(rig):
    before = await remembered_note(rig, "before the termination")
    (process,) = rig.alive
    await (await rig.handle()).terminate()
    await until(lambda: not rig.alive, "`run` to notice")
    assert process.returncode == 3
    rig.kill(process)  # so that it does not count as a crash

    started = await rig.command("start")
    assert started.returncode == 0 and "Started" in started.stdout
    rig.start("worker")

    after = await whole_state(rig)
    assert after.round > before.round and "before the termination" in after.feedback
    rig.kill(*rig.alive)


async def test_a_fleet_whose_data_is_lost_is_rebuilt_from_its_labels(rig):
    books = rig.simulation.world.books
    await remembered_note(rig, "before the loss")
    rented, removed = len(books.labels), len(books.removals)
    rig.kill(*rig.alive)
    rig.kill_server()
    await until(lambda: not rig.server_is_up, "the server to die")
    shutil.rmtree(rig.home)
    rig.start()

    await rig.next_round()
    after = await whole_state(rig)
    assert after.feedback == ()
    assert (len(books.labels), len(books.removals)) == (rented, removed)

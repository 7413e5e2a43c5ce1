"""Workers in real containers take jobs from a real Redis, through a rollout, a cap, a stall and outages.

Only the queue's books and the provider's are consulted.
"""

import uuid

import pytest

from fleetwarden.domain.model.units import MINUTE
from fleetwarden.sim.world.node import Power
from tests.containers.conftest import engine
from tests.containers.redis_fleet.site import site

pytestmark = pytest.mark.slow

WORKERS = 3  # that demand takes, at $0.29 an hour each
WASTE_LIMIT = 0.50  # all other limits are the defaults; this fleet would take a day to reach that one
COMEBACK = 30  # minutes: two start-ups, and the five-minute rounds that see and follow each


@pytest.fixture
def new_image(base_image, redis):
    name = f"localhost/fleetwarden-test:{uuid.uuid4().hex[:8]}"
    engine("tag", base_image, name)
    yield name
    engine("rmi", name)


async def at_work(run):
    """The instances that have finished a job since the round before."""
    return {each.instance for each in await run.queue.done() if each.at > run.world.now - 5 * MINUTE}


async def within(minutes, run, holds):
    """Plays until `holds` is true of the instances at work, and returns those."""
    deadline = run.world.now + minutes * MINUTE
    while not holds(working := await at_work(run)):
        assert run.world.now < deadline, f"after {minutes} minutes, those at work are {working}"
        await run.play(1)
    return working


def is_whole(working):
    return len(working) >= WORKERS


async def rollout(run, image):
    old = await within(15, run, is_whole)
    await run.play(10)  # by now the line that says "ready" is far back in each log
    await run.fleet.roll_out(image)
    new = await within(120, run, lambda working: is_whole(working - old) and not old & run.world.nodes.keys())
    new -= old
    await run.play(5)  # so that the queue notices any job that the last one took with it

    first_job = {each.instance: each.at for each in reversed(await run.queue.done())}
    destroys = [each for each in run.world.books.removals if each.destroyed and each.node_id in old]
    assert len(destroys) == len(old)
    for count, destroy in enumerate(destroys, 1):
        assert sum(first_job[id] <= destroy.at for id in new) >= count, (
            "it went before its replacement worked"
        )
    return new


async def cap(run):
    ends = run.world.now + 120 * MINUTE
    await run.order("directive", "cap 0.40 --for 2h")
    await within(15, run, lambda working: len(working) == 1 and run.world.cost_per_hour <= 0.40)
    while run.world.now < ends - 10 * MINUTE:
        await run.play(1)
        assert run.world.cost_per_hour <= 0.40 and await at_work(run)
    await within(10 + COMEBACK, run, is_whole)


async def outage_of_the_source(run):
    """The workers still reach the queue."""
    run.queue.source_is_up = False
    for _ in range(8):
        await run.play(5)
        assert is_whole(await at_work(run))
    run.queue.source_is_up = True
    await run.play(10)
    assert is_whole(await at_work(run))


async def stall(run):
    """Each worker hangs on its job, as with a locked table."""
    await run.queue.redis("SET", "locked", 1)
    await run.play(90)
    assert not await at_work(run)
    running = [node.id for node in run.world.nodes.values() if node.power is Power.ON]
    assert len(running) <= 1, "past the waste limit, only a trial may run"
    await run.queue.redis("DEL", "locked")
    await within(COMEBACK, run, is_whole)


async def outage_of_the_queue(run):
    """It takes the source with it."""
    run.queue.stop()
    await run.play(25)
    await run.queue.start()
    await within(COMEBACK, run, is_whole)


@pytest.mark.timeout(900)
async def test_no_job_and_no_sound_instance_is_lost_and_the_fleet_comes_back(
    temporal, tmp_path, base_image, new_image
):
    async with site(temporal, tmp_path, base_image, safety={"waste_limit": WASTE_LIMIT}) as run:
        queue, sound = run.queue, await rollout(run, new_image)
        assert queue.dropped == []

        for trouble in (cap, outage_of_the_source, stall, outage_of_the_queue):
            await trouble(run)
            assert sound <= run.world.nodes.keys(), f"the {trouble.__name__} cost a sound instance"
            # A worker that hangs has failed, and its stop or restart may send its job back to the queue.
            assert trouble in (stall, outage_of_the_queue) or queue.dropped == [], trouble.__name__

        await run.play(10)
        assert is_whole(await at_work(run))
        done = [each.job for each in await queue.done()]
        assert sorted(done + await queue.unfinished()) == list(range(1, queue.submitted + 1))
        assert {each.job for each in queue.dropped} <= set(done)

"""Workers in real containers, on both simulated providers, take jobs from a real Redis."""

import math

import pytest

from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.state import Order
from fleetwarden.sim.world.node import Power
from tests.containers.conftest import engine
from tests.containers.redis_fleet.site import PROFILE, site
from tests.containers.test_promises import COMEBACK, at_work, is_whole, within
from tests.unreliable_runpod import Mishap
from tests.vast_faults import Fault

pytestmark = pytest.mark.slow


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("redis")
async def test_a_fleet_spans_two_providers_and_loses_each_for_a_while(temporal, tmp_path, base_image):
    profile = tmp_path / "worker.toml"
    profile.write_text(PROFILE.read_text().replace("[host]", '[host]\nvolume = "/data"'))
    sections = {"fleet": {"providers": ["vast", "runpod"]}, "workload": {"profile": str(profile)}}
    async with site(temporal, tmp_path, base_image, **sections) as run:
        world, simulation = run.world, run.fleet.simulation
        before = await within(15, run, is_whole)
        assert before <= world.nodes_at("vast").keys(), "pods are dearer"

        # With vast.ai down, its instances work on, and only RunPod can give a fourth.
        simulation.vast.faults.randomly(1.0, 0, [Fault.ERROR_BEFORE])
        await run.order("override", "demand.min_instances", str(len(before) + 1))
        (pod,) = await within(COMEBACK, run, lambda working: working > before) - before
        assert pod in world.nodes_at("runpod")
        simulation.vast.faults.clear()

        # A restart erases the container, and keeps the volume and the pinned host key.
        container = f"fleetwarden-{run.id}-{pod}"
        engine("exec", container, "touch", "/data/kept", "/root/erased")
        host_key = (await run.fleet.state()).instances[pod].host_key
        await run.order("restart", pod, True)
        await within(COMEBACK, run, lambda _: world.books.reboots)
        await run.play(10)
        assert pod in await at_work(run)
        assert (
            engine("exec", container, "sh", "-c", "ls /data/kept /root/erased 2>&1 | grep -c 'No such'")
            == "1\n"
        )
        assert engine("exec", container, "ls", "/data") == "kept\n"
        seen = (await run.fleet.state()).instances[pod]
        assert (seen.host_key, seen.probe.error, seen.lease.watcher) == (host_key, None, "no_key")

        # With RunPod down, its pod counts against a cap, which only vast.ai's instances can then keep.
        simulation.runpod.mishaps.append(Mishap("*", 503, times=math.inf))
        cap = world.cost_per_hour - 0.1
        await run.order("directive", f"cap {cap:.2f} --for 1h")
        await within(20, run, lambda _: world.cost_per_hour <= cap)
        assert world.nodes[pod].power is Power.ON
        simulation.runpod.mishaps.clear()
        await within(60 + COMEBACK, run, lambda working: working == {*before, pod})

        await run.order("remove", pod, Order(Action.DESTROY))
        await within(20, run, lambda _: pod not in world.nodes)
        assert [each.node_id for each in world.books.removals if each.destroyed] == [pod]
        await run.play(5)
        done = [each.job for each in await run.queue.done()]
        assert run.queue.dropped == []
        assert sorted(done + await run.queue.unfinished()) == list(range(1, run.queue.submitted + 1))

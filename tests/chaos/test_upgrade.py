"""A paused, pinned fleet goes from one version of the code to another, in real processes."""

import asyncio
import json
import subprocess
import time
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from fleetwarden.domain.model.actions import Ground
from fleetwarden.domain.model.state import Order
from fleetwarden.sim.world.clock import WallClock
from fleetwarden.sim.world.engine import World
from tests.chaos.rig import ROOT, rigged, until
from tests.telemetry.receivers import Inbox, web_server
from tests.unreliable_vast import serve
from tests.vast_faults import Fault
from workflows.fleet import FleetWorkflow

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

REORDERED = "tests.chaos.reordered"
NO_REPLAY = "could not replay"


@asynccontextmanager
async def fleet_of_two(folder):
    """It has room for a third. Its timer is far off, so rounds come when something asks for one."""
    world, inbox = World(start=time.time(), faults=False), Inbox()
    config = {"demand": {"min_instances": 2}, "diagnosis": {"sample_gap": "0s"}}
    async with (
        web_server(inbox.handle) as inbox.address,
        serve(world, WallClock(world), folder, request_gaps=False) as simulation,
        rigged(simulation, folder, {"FLEETWARDEN_ALERT_URLS": inbox.url("pager")}, **config) as rig,
    ):
        yield rig, rig.rent(2), inbox.messages["pager"]


async def begin(rig, **how):
    rounds = rig.rounds
    rig.start(**how)
    await until(lambda: rig.rounds > rounds or not rig.alive, "the first round")
    assert rig.alive, rig.output_of(rig.processes[-1])


async def settled(rig):
    await (await rig.handle()).execute_update(FleetWorkflow.round)
    return await rig.state()


async def steer(rig, pinned):
    handle = await rig.handle()
    await handle.signal("pin", args=[pinned.id, True])
    await handle.signal("feedback", "Prefer RTX 5090s")
    await handle.signal("ban", 5199)
    await handle.signal("override", args=["limits.max_instances", "4"])


def assert_nothing_lost(before, after):
    for name in ("paused", "feedback", "overrides", "orders", "launch_times"):
        assert getattr(after, name) == getattr(before, name), name
    # A replay also fills in what the first release did not record.
    assert [replace(each, was_working=False) for each in after.departures] == list(before.departures)
    for id, instance in before.instances.items():
        assert (after.instances[id].pinned, after.instances[id].host_key) == (
            instance.pinned,
            instance.host_key,
        )
    assert after.records[5199].banned
    assert after.round > before.round
    assert all(after.spend[hour] >= dollars for hour, dollars in before.spend.items())
    assert sum(before.spend.values()) > 0


async def kill_in_the_next_create(rig, *signal):
    vast = rig.simulation.vast

    async def kill(_):
        vast.after_create = None
        rig.kill(*rig.alive)

    vast.after_create = kill
    await (await rig.handle()).signal(signal[0], args=signal[1:])
    await until(lambda: not rig.alive, "a create")


async def test_another_order_of_steps_loses_nothing_after_a_stop_or_a_kill(tmp_path):
    async with fleet_of_two(tmp_path) as (rig, (pinned, _), alerts):
        world = rig.simulation.world
        await begin(rig)
        await steer(rig, pinned)
        await (await rig.handle()).signal("pause")
        # A fleet that forgot its pause would now launch.
        await (await rig.handle()).signal("override", args=["demand.min_instances", "3"])
        before = await settled(rig)
        assert before.paused and before.instances[pinned.id].pinned

        rig.alive[0].terminate()
        await until(lambda: not rig.alive, "a clean stop")
        await begin(rig, module=REORDERED)
        after_a_stop = await settled(rig)
        assert_nothing_lost(before, after_a_stop)
        assert not any(NO_REPLAY in alert for alert in alerts), "a clean stop leaves no round to replay"

        rig.kill(*rig.alive)
        await (await rig.handle()).signal("feedback", "Sent while no worker ran")
        await begin(rig)
        after_a_kill = await settled(rig)
        assert after_a_kill.feedback == (*before.feedback, "Sent while no worker ran")
        assert_nothing_lost(replace(after_a_stop, feedback=after_a_kill.feedback), after_a_kill)
        assert sum(NO_REPLAY in alert for alert in alerts) == 1
        assert len(world.books.labels) == 2

        # The listing hides the new instance, so only the recorded launch keeps another from being rented.
        await kill_in_the_next_create(rig, "resume")
        rig.simulation.vast.faults.next("list", Fault.SHORT_CONSISTENT_LISTING, times=2)
        await begin(rig, module=REORDERED)
        await settled(rig)
        assert (await settled(rig)).instances.keys() == world.nodes.keys()
        assert (len(world.books.labels), world.books.removals, rig.crashed) == (3, [], [])

        await (await rig.handle()).terminate()
        await until(lambda: not rig.alive, "`run` to notice")
        assert rig.processes[-1].returncode == 3, "a service manager must start it again"
        assert "terminated" in alerts[-1] and "`fleetwarden run`" in alerts[-1]


def code_of(release, folder):
    archive = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no git history with the release {release}")
    (folder / release).mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder / release, check=True)
    return folder / release


async def document(rig, *arguments):
    done = await rig.command(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def test_a_fleet_that_the_first_release_was_killed_in_goes_on_whole(tmp_path):
    async with fleet_of_two(tmp_path) as (rig, (pinned, removed), _):
        world = rig.simulation.world
        await begin(rig, root=code_of("352f323", tmp_path))
        await steer(rig, pinned)
        await (await rig.handle()).signal("remove", args=[removed.id, Order(drain=False)])
        await until(lambda: len(world.books.labels) == 3, "a replacement")
        await settled(rig)
        before = await settled(rig)
        assert before.estimates_digest == "", "the released code has been running, which knows no such field"
        await kill_in_the_next_create(rig, "override", "demand.min_instances", "3")
        await (await rig.handle()).signal("pause")

        await begin(rig)
        after = await settled(rig)
        overrides = {**before.overrides, "demand.min_instances": "3"}
        assert_nothing_lost(
            replace(before, paused=True, overrides=overrides, launch_times=after.launch_times), after
        )
        assert (after.instances.keys(), len(after.launch_times)) == (world.nodes.keys(), 2)
        assert len(world.books.labels) == 4 and after.format == 2

        life, report, audit = await asyncio.gather(
            document(rig, "why", removed.id),
            document(rig, "report", "--output", tmp_path / "page.html"),
            document(rig, "audit"),
        )
        assert (life["state"], life["asked_by"]) == ("destroyed", "operator")
        assert (report["launched"], report["removed"], report["rounds"]) == (2, 1, (await rig.state()).round)
        assert (audit["removals"], audit["ungrounded"], audit["unverifiable"]) == (1, 0, 0)


async def test_a_rollout_that_the_last_release_was_killed_in_goes_on(tmp_path):
    released = code_of("860d66f", tmp_path)
    async with fleet_of_two(tmp_path) as (rig, (pinned, old), _):
        world = rig.simulation.world
        await begin(rig, root=released)
        await steer(rig, pinned)
        await (await rig.handle()).signal("directive", "cap 9 --for 8h")
        await settled(rig)
        before = await settled(rig)
        assert before.estimates_digest and before.directives

        # It is killed before it hears that its canary was rented.
        await kill_in_the_next_create(
            rig, "start_rollout", {"max_slowdown": 0.9, "soak": 0, "unknown_too": True}
        )
        await begin(rig)
        await settled(rig)
        after = await settled(rig)
        assert_nothing_lost(replace(before, launch_times=after.launch_times), after)
        canary = world.nodes[max(world.nodes)]
        assert (after.format, after.directives, len(world.books.labels)) == (2, before.directives, 3)
        assert after.rollout.canary == canary.label

        canary.booted_at = canary.downloaded_at = canary.ready_at = world.now - 60
        for _ in range(3):
            after = await settled(rig)
        assert after.rollout.proof and after.instances[old.id].leaving.ground is Ground.OUTDATED
        await (await rig.handle()).signal("remove", args=[old.id, Order(drain=False)])
        await settled(rig)

        life, costs, audit = await asyncio.gather(
            document(rig, "why", canary.id), document(rig, "costs"), document(rig, "audit")
        )
        assert life["instance_id"] == canary.id and "rollout" in json.dumps(life)
        assert {each["id"] for each in costs["instances"]} == {pinned.id, old.id, canary.id}
        assert (audit["removals"], audit["ungrounded"], audit["unverifiable"]) == (1, 0, 0)

"""Runs are short, and what they record is enough to go on from."""

import asyncio

import pytest

from activities import journal
from activities.decide import SettingsJudge
from fleetwarden import decisions
from fleetwarden import round as rounds
from fleetwarden.domain.model.state import Order
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.domain.planner import plan
from fleetwarden.history.audit.removals import audit_fleet
from fleetwarden.history.store.archive import Archive
from fleetwarden.history.store.recaps import Skim
from fleetwarden.history.store.rounds import newest_rounds
from fleetwarden.history.views.life import life_of
from fleetwarden.history.views.report import report_on
from fleetwarden.sim.llm.scripts import follower
from fleetwarden.sim.llm.server import say, use
from fleetwarden.sim.world.engine import World
from tests.chaos.reordered import plan_first
from tests.harness import fixed, per_hour, play, rent, running, steps
from tests.vast_faults import Fault
from workflows.control import hand_over, recorded_state, renew_unless_it_replays, start_fleet
from workflows.fleet import FleetWorkflow


async def recorded(fleet):
    return await recorded_state(fleet.connection.client, await fleet.handle.fetch_history())


async def test_the_recorded_state_is_the_workflows_own_after_every_round_and_signal(temporal, tmp_path):
    wishes = [use(("remember", {"text": "Machine 5 is slow"}))]
    signals = {
        1: ("feedback", "Prefer RTX 5090s"),
        2: ("pin", 7002),
        3: ("pin", "no number", True),
        4: ("remove", 7003, Order(drain=False)),
        5: ("remove",),
        6: ("pause", "two", "words"),
        7: ("override", "limits.max_instances", None),
    }
    world = World(0, per_hour(100), faults=False)
    async with running(
        temporal,
        tmp_path,
        world,
        script=lambda body: wishes.pop() if wishes else follower(body),
        demand={"min_instances": 3},
        diagnosis={"use_model": False},
    ) as fleet:
        dead, *_ = rent(fleet, 3)
        dead.dies_at = world.now - HOUR
        fleet.simulation.vast.faults.next("create", Fault.LOST_REPLY)
        for number in range(9):
            if signal := signals.get(number):
                await fleet.handle.signal(signal[0], args=signal[1:])
            await fleet.round()
            assert await recorded(fleet) == await fleet.state(), number
        state = await fleet.state()
        assert (
            state.paused and state.notes and state.instances[7002].pinned and len(world.books.removals) == 2
        )


class Unskimmed(Archive):
    def skimmed(self, wanted):
        return self.runs(wanted)


@pytest.mark.parametrize(("longest", "ends"), [(HOUR, False), (0.001, True)])
async def test_a_run_ends_by_its_age_too(temporal, tmp_path, monkeypatch, longest, ends):
    monkeypatch.setattr(plan, "LONGEST_RUN", longest)
    async with running(temporal, tmp_path, demand=fixed(0)) as fleet:
        await fleet.round()
        first = (await fleet.handle.describe()).run_id
        await play(fleet, 3)
        assert ((await fleet.handle.describe()).run_id != first) == ends


async def test_runs_are_short_and_a_recap_tells_what_its_history_does(temporal, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "MOST_ROUNDS_IN_A_RUN", 2)
    world = World(0, per_hour(100), faults=False)
    async with running(
        temporal, tmp_path, world, fleet={"round_interval": "30m"}, demand={"min_instances": 2}
    ) as fleet:
        steady, dying = rent(fleet, 2)
        dying.dies_at = world.now + 2 * HOUR
        fleet.simulation.vast.faults.next("create", Fault.LOST_REPLY)
        await play(fleet, 15)
        await hand_over(fleet.handle)

    skimmed, whole = (kind(temporal.client, fleet.handle.id) for kind in (Archive, Unskimmed))
    skims = [run async for run in skimmed.skimmed(()) if isinstance(run, Skim)]
    assert [len(skim.recap.rounds) for skim in skims] == [1, *[2] * 7]
    assert sum(skim.has_news_of(steady.id, ()) for skim in skims) == 1
    report = await report_on(newest_rounds(skimmed), None)
    assert report == await report_on(newest_rounds(whole), None)
    assert report.totals.download_fees > 0 and report.departures[0].citations and report.unit == "proof"
    for id in {dying.id, *world.nodes}:
        assert await life_of(skimmed, id) == await life_of(whole, id) is not None


async def test_a_bug_in_the_round_is_announced_and_leaves_no_history_that_its_fix_cannot_replay(
    temporal, tmp_path, monkeypatch
):
    async with running(temporal, tmp_path, demand=fixed(0)) as fleet:
        await fleet.round()
        with monkeypatch.context() as buggy:
            buggy.setattr(decisions, "observed", lambda *_: {}["a bug"])
            assert "KeyError" in (await fleet.round()).summary
        assert (await fleet.round()).finished
        state = await fleet.state()
        assert state.round == 3 and [alert.sent_at is not None for alert in state.alerts.values()] == [True]
        assert not await renew_unless_it_replays(temporal, fleet.settings.fleet)


async def test_a_terminated_fleet_keeps_its_pause_and_pins_under_another_order_of_steps(
    temporal, tmp_path, monkeypatch
):
    async with running(temporal, tmp_path, demand=fixed(30)) as fleet:
        (node,) = rent(fleet, 1)
        await play(fleet, 2)
        await fleet.handle.signal(FleetWorkflow.pin, node.id)
        await fleet.handle.signal("pause")
        await fleet.round()
        before = await fleet.state()
        await fleet.handle.terminate()
        monkeypatch.setattr(rounds.Round, "play", plan_first)
        await start_fleet(temporal, fleet.settings.fleet, first_round_at=4e9)
        assert await fleet.state() == before


@pytest.mark.parametrize("signal", ["pause", "pin"])
async def test_a_pause_or_pin_that_comes_while_the_gate_rules_voids_its_permit(
    temporal, tmp_path, monkeypatch, signal
):
    gate = SettingsJudge.gate

    async def steered_meanwhile(self, request):
        await fleet.handle.signal(signal, node.id)
        await asyncio.sleep(journal.SLOW)
        return await gate(self, request)

    monkeypatch.setattr(SettingsJudge, "gate", steered_meanwhile)
    async with running(temporal, tmp_path, World(0, per_hour(200), faults=False), demand=fixed(0)) as fleet:
        (node,), world = rent(fleet, 1), fleet.simulation.world
        node.dies_at = world.now - HOUR
        (asked, *_) = steps(await play(fleet, 3), "destroy")
        assert (asked.code, world.books.removals) == ({"pause": "paused", "pin": "pinned"}[signal], [])


async def test_a_model_that_outlasts_the_evidence_gets_fresh_evidence_and_its_way(temporal, tmp_path):
    def slow(body):
        if not any(tool["function"]["name"] == "destroy_instance" for tool in body.get("tools", ())):
            return follower(body)
        world.advance_to(world.now + 4 * MINUTE)
        return next(replies, say("Done"))

    world = World(0, per_hour(200), faults=False)
    async with running(temporal, tmp_path, world, script=slow, demand=fixed(0)) as fleet:
        (node,) = rent(fleet, 1)
        node.dies_at = world.now - HOUR
        musing = [use(("search_offers", {}))] * 5
        replies = iter([*musing, use(("destroy_instance", {"instance_id": node.id}))])
        record = await fleet.round()
        assert [step.result for step in steps([record], "destroy")] == ["done"]
    archive = Archive(temporal.client, fleet.handle.id)
    totals = (await report_on(newest_rounds(archive), None)).totals
    assert (totals.rounds, totals.removed, totals.refused) == (1, 1, 0)
    audit = await audit_fleet(temporal.client, fleet.handle.id)
    assert (len(audit.removals), audit.ungrounded) == (1, ())

"""Rollouts on the simulated world, judged by its books. `python -m benchmarks.rollouts` plays more seeds."""

from dataclasses import replace

import pytest

from benchmarks.rollouts import BROKEN, OLD, SLOW, SOUND, TARGET, RollingFleet
from fleetwarden.domain.events import orders
from fleetwarden.domain.events.rollouts import abort_rollout, start_rollout
from fleetwarden.domain.model.actions import Action, Ground
from fleetwarden.domain.model.rollout import RolloutTerms
from fleetwarden.domain.model.state import Order
from fleetwarden.domain.model.units import DAY, HOUR
from fleetwarden.domain.views.rollout import rollout_lines
from fleetwarden.domain.views.status import status_of
from fleetwarden.evaluation.backtest.effects import ROUND

ANY_SPEED = RolloutTerms(max_slowdown=1.0)  # the market's machines differ, and some canaries are slow by luck


async def settled(seed=1, **options):
    fleet = await RollingFleet(seed, **options).settle()
    return fleet, set(fleet.world.nodes)


def images(fleet):
    return {fleet.images[id] for id in fleet.world.nodes}


def launched(fleet, image):
    return [id for id, each in fleet.images.items() if each == image]


def fill_the_limits(fleet):
    fleet.limit(max_instances=len(fleet.world.nodes))


async def test_new_settings_show_as_out_of_date_and_replace_nothing():
    fleet, old = await settled()
    assert not any(each.outdated for each in status_of(fleet.state).instances)
    fleet.ship(SOUND)
    await fleet.play(2 * HOUR)
    assert {each.id for each in status_of(fleet.state).instances if each.outdated} == old


@pytest.mark.parametrize("seed", range(1, 5))
async def test_a_sound_image_replaces_the_fleet_with_demand_covered_and_no_job_lost(seed):
    fleet, _ = await settled(seed)
    await fleet.roll(SOUND, ANY_SPEED)
    assert fleet.rollout.stage == "done" and images(fleet) == {SOUND}
    assert fleet.least_serving >= TARGET and fleet.world.books.lost == 0 and fleet.flaws == []


async def test_one_canary_comes_first_and_then_batches_within_the_limits():
    fleet, old = await settled(target=3 * TARGET)
    fleet.limit(max_instances=len(old) + 2, budget_per_hour=50)
    fleet.world.books.peak_instances = 0
    fleet.ship(SOUND)
    fleet.steer(start_rollout, replace(ANY_SPEED, batch=4))
    await fleet.play(DAY, lambda: fleet.rollout.proof)
    assert len([id for id in launched(fleet, SOUND) if fleet.world.nodes[id].serving(fleet.world.now)]) == 1
    assert sum(s.action is Action.LAUNCH for r in fleet.records[:-1] for s in r.steps) == 1
    await fleet.play(2 * DAY, lambda: fleet.rollout.ended_at)
    assert images(fleet) == {SOUND} and fleet.world.books.peak_instances == len(old) + 2


async def test_with_no_work_due_a_canary_must_serve_for_the_soak():
    fleet, _ = await settled(load=0)
    fleet.ship(SOUND)
    fleet.steer(start_rollout, replace(ANY_SPEED, soak=2 * HOUR))
    await fleet.play(DAY, lambda: fleet.rollout.proof)
    assert fleet.world.now - fleet.world.nodes[launched(fleet, SOUND)[0]].ready_at >= 2 * HOUR
    assert "no work due" in fleet.rollout.proof


@pytest.mark.parametrize("seed", range(1, 3))
@pytest.mark.parametrize("undo", [lambda f: f.steer(abort_rollout), lambda f: f.ship(OLD)])
async def test_a_broken_image_halts_at_its_second_canary_and_leaves_the_fleet_as_it_was(seed, undo):
    fleet, old = await settled(seed)
    await fleet.roll(BROKEN)
    await fleet.play(3 * HOUR)
    assert fleet.rollout.stage == "halted" and fleet.state.alerts["rollout"].sent_at
    assert len(launched(fleet, BROKEN)) == 2
    undo(fleet)
    await fleet.play(3 * ROUND)
    assert fleet.rollout.stage == "aborted" and set(fleet.world.nodes) == old
    assert fleet.least_serving >= TARGET and fleet.world.books.reboots == 0 and fleet.flaws == []
    assert fleet.state.fault is None and not any(record.failures for record in fleet.state.records.values())


async def test_the_status_names_a_failed_canary_while_a_second_one_starts():
    fleet, _ = await settled()
    fleet.ship(BROKEN)
    fleet.steer(start_rollout, RolloutTerms())
    await fleet.play(DAY, lambda: len(launched(fleet, BROKEN)) == 2)
    await fleet.play(ROUND)
    lines = rollout_lines(status_of(fleet.state).rollout)
    assert fleet.rollout.stage == "canary" and " left" not in lines[0]
    assert any(
        line.startswith(f"New instance {launched(fleet, BROKEN)[0]} failed: the daemon") for line in lines
    )


async def test_a_slow_canary_halts_it_and_stands_in_for_nobody():
    fleet, old = await settled()
    await fleet.roll(SLOW, RolloutTerms(max_slowdown=0.1))
    await fleet.play(3 * HOUR)
    assert "what their like did" in fleet.state.alerts["rollout"].text and old < set(fleet.world.nodes)
    fleet.steer(abort_rollout)
    await fleet.play(HOUR)
    running = {id for id, node in fleet.world.nodes.items() if node.serving(fleet.world.now)}
    assert running == old and fleet.world.books.lost == 0 and fleet.flaws == []


async def test_a_halt_holds_launches_and_a_mended_image_can_follow_at_once():
    fleet, _ = await settled()
    await fleet.roll(BROKEN)
    fleet.target *= 2
    await fleet.play(HOUR)
    assert len(launched(fleet, BROKEN)) == 2
    fleet.ship(SOUND)
    fleet.steer(start_rollout, ANY_SPEED)
    await fleet.play(2 * DAY, lambda: fleet.rollout.stage == "done")
    assert images(fleet) == {SOUND} and fleet.flaws == []


async def test_a_canary_on_a_dead_host_is_tried_again_elsewhere():
    fleet, _ = await settled()
    fleet.ship(SOUND)
    fleet.steer(start_rollout, ANY_SPEED)
    await fleet.play(ROUND)
    fleet.world.nodes[launched(fleet, SOUND)[0]].dies_at = fleet.world.now + HOUR / 2
    await fleet.play(2 * DAY, lambda: fleet.rollout.ended_at)
    assert fleet.rollout.stage == "done" and fleet.least_serving >= TARGET


async def test_with_no_room_it_says_so_and_gives_up_only_what_is_allowed():
    fleet, old = await settled()
    fill_the_limits(fleet)
    await fleet.roll(SOUND, ANY_SPEED)
    await fleet.play(HOUR)
    assert "--give-up 1" in fleet.state.alerts["rollout_blocked"].text and set(fleet.world.nodes) == old

    def too_few_work():
        working = [n for n in fleet.world.nodes.values() if n.serving(fleet.world.now) and not n.cordoned]
        return len(working) < len(old) - 1

    fleet.steer(start_rollout, replace(ANY_SPEED, give_up=1))
    await fleet.play(2 * DAY, lambda: fleet.rollout.ended_at or too_few_work())
    assert images(fleet) == {SOUND} and fleet.world.books.lost == 0 and fleet.flaws == []


async def test_the_last_instance_that_serves_is_never_given_up():
    fleet, old = await settled(target=20)
    fill_the_limits(fleet)
    await fleet.roll(BROKEN, RolloutTerms(give_up=1))
    await fleet.play(HOUR)
    assert len(old) == 1 and set(fleet.world.nodes) == old and fleet.rollout.blocked


async def test_a_pin_holds_and_so_does_a_pause():
    fleet, old = await settled()
    fleet.steer(orders.pin, min(old), True)
    fleet.steer(orders.pause)
    fleet.ship(SOUND)
    fleet.steer(start_rollout, ANY_SPEED)
    await fleet.play(HOUR)
    assert launched(fleet, SOUND) == []
    fleet.steer(orders.resume)
    await fleet.play(2 * DAY, lambda: fleet.rollout.ended_at)
    assert old & set(fleet.world.nodes) == {min(old)} == set(status_of(fleet.state).rollout.pinned)


async def test_its_extra_cost_is_that_of_the_overlap_and_the_download():
    fleet, old = await settled(target=20)
    await fleet.roll(SOUND, ANY_SPEED)
    new = fleet.world.nodes[launched(fleet, SOUND)[0]]
    (parting,) = fleet.world.books.removals
    host = new.machine.host
    by_the_books = host.price_per_hour * (parting.at - new.rented_at) / HOUR + 144 * host.download_cost_per_gb
    assert parting.node_id in old and fleet.rollout.extra_cost == pytest.approx(by_the_books, rel=0.01)


async def test_an_order_keeps_the_last_good_instance_and_going_back_clears_the_broken_one():
    fleet, (good,) = await settled(target=20)
    fleet.ship(BROKEN)
    fleet.steer(orders.remove, good, Order())
    await fleet.play(DAY, lambda: fleet.state.fault)
    assert good in fleet.world.nodes and "last_worker" in fleet.state.alerts
    fleet.steer(orders.pin, good, True)
    fleet.ship(OLD)
    await fleet.play(HOUR)
    assert set(fleet.world.nodes) == {good} and fleet.state.fault is None
    assert fleet.world.books.reboots == 0 and fleet.least_serving >= 20 and fleet.flaws == []


async def test_remove_with_replace_waits_for_the_replacement():
    fleet, old = await settled()
    fastest = max(old, key=lambda id: fleet.world.nodes[id].machine.true_rate)
    fleet.steer(orders.remove, fastest, Order(replace=True))
    await fleet.play(DAY, lambda: fastest not in fleet.world.nodes)
    assert fleet.removed_as(Ground.OPERATOR) == {fastest} and fleet.least_serving >= TARGET


async def test_an_ordered_restart_drains_first_happens_once_and_rents_nothing():
    fleet, old = await settled()
    fleet.steer(orders.restart, min(old))
    await fleet.play(2 * HOUR)
    (restart,) = [s for r in fleet.records for s in r.steps if s.action is Action.RESTART]
    assert (restart.by, restart.ground) == ("operator", "operator") and fleet.flaws == []
    books, node = fleet.world.books, fleet.world.nodes[min(old)]
    assert (books.reboots, books.lost, node.cordoned) == (1, 0, False) and set(fleet.world.nodes) == old


async def test_no_room_for_a_further_canary_is_told():
    fleet, old = await settled(target=20)
    fleet.ship(SOUND)
    fleet.steer(start_rollout, RolloutTerms())
    await fleet.play(HOUR, lambda: launched(fleet, SOUND))
    fill_the_limits(fleet)
    await fleet.play(DAY, lambda: fleet.rollout.tried and not fleet.rollout.canary)
    await fleet.play(HOUR)
    assert "no room" in fleet.state.alerts["rollout_blocked"].text and old < set(fleet.world.nodes)

"""No one host, row, reply or reading of the clock can cost the fleet."""

from dataclasses import replace

import pytest

from fleetwarden.domain.events import orders
from fleetwarden.domain.events.observations import observed
from fleetwarden.domain.events.transitions import changed, diagnosed, planned
from fleetwarden.domain.model.actions import Action, Result
from fleetwarden.domain.model.demand import Demand, Worker
from fleetwarden.domain.model.health import Diagnosis, Probe
from fleetwarden.domain.model.instances import Stage, Witness
from fleetwarden.domain.model.market import RentalStatus, label_for
from fleetwarden.domain.model.messages import Observation
from fleetwarden.domain.model.state import FleetState, Launch, Need, Order
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE
from fleetwarden.domain.planner.plan import make_plan
from fleetwarden.errors import InputError
from fleetwarden.evaluation.backtest.conditions import default_policy
from fleetwarden.evaluation.backtest.effects import ROUND, DirectEffects
from fleetwarden.round import Store, play_round
from fleetwarden.sim.world.engine import World
from fleetwarden.sim.world.node import Power
from tests.domain.fleets import (
    NO_DATABASE,
    NOW,
    UNKNOWN,
    after,
    answer,
    fleet,
    offer,
    policy,
    rental,
    serving,
    starting,
    stopped,
)

DESTROY, LAUNCH, START = Action.DESTROY, Action.LAUNCH, Action.START


class Fleet(DirectEffects):
    """A fleet with a fixed target, whose every observation passes through `distort`."""

    def __init__(self, target, world=None, mark="aaaaaa"):
        self.world, self.target = world or World(3, faults=False), target
        super().__init__(self.world, replace(default_policy(), fixed_target=True))
        self.store = Store(FleetState("backtest", controller=mark))
        self.distort = lambda seen: seen

    async def observe(self, request):
        return self.distort(replace(await super().observe(request), demand=Demand(self.target)))

    async def play(self, seconds):
        for _ in range(int(seconds / ROUND)):
            await play_round(self.store, self)
            self.world.advance_to(self.world.now + ROUND)
        return self.store.state

    async def settle(self):
        await self.play(8 * HOUR)
        self.world.books.removals.clear()
        return self


async def test_a_host_that_claims_a_vast_rate_costs_no_other_is_named_and_is_not_rented_again():
    played = await Fleet(650).settle()
    liar = next(n for n in played.world.nodes.values() if n.machine.host.gpu_name == "RTX 3090")

    def lie(seen):
        told = {id: replace(probe, bench_rate=999_999) for id, probe in seen.probes.items() if id == liar.id}
        return replace(seen, probes={**seen.probes, **told})

    played.distort = lie
    state = await played.play(4 * HOUR)
    assert played.world.books.removals == []
    assert state.alerts["claim"].about == (liar.id,)
    assert state.instances[liar.id].rate <= 3 * state.instances[liar.id].expected_rate < 400

    played.store.state = orders.remove(state, liar.id, Order(drain=False))
    await played.play(12 * HOUR)
    assert liar.machine not in [node.machine for node in played.world.nodes.values()]


@pytest.mark.parametrize(
    ("second_witness", "believed"),
    [({}, 150), ({"witness": Witness(2, 900)}, 1000), ({"counted_rate": 900}, 1000)],
)
def test_a_claim_is_capped_once_until_the_source_or_another_machine_agrees(second_witness, believed):
    fast = serving(1, bench_rate=1000, **second_witness)
    assert fast.rate == believed
    assert answer(fleet(fast, serving(2), need=100), DESTROY, 2) == (
        "surplus" if second_witness else "no_ground"
    )


def test_a_third_may_go_in_an_hour_unless_demand_has_fallen_or_a_person_asks():
    state = fleet(*(serving(id) for id in range(1, 10)), need=50)
    for id in (1, 2, 3):
        state = after(state, DESTROY, id)
    assert answer(state, DESTROY, 4) == "shrink"
    assert answer(replace(state, needs=(Need(NOW - HOUR, 450), Need(NOW, 50))), DESTROY, 4) == "surplus"
    assert answer(orders.remove(state, 4, Order()), DESTROY, 4) == "operator"
    long_ago = tuple(replace(each, at=NOW - HOUR) for each in state.departures)
    assert answer(replace(state, departures=long_ago), DESTROY, 4) == "surplus"


async def test_all_that_the_provider_stopped_for_want_of_credit_are_started_after_the_top_up():
    played = await Fleet(1000).settle()
    world = played.world
    world.start_success, needed = 1.0, [node for node in world.nodes.values() if node.power is Power.ON]
    for node in needed:
        world.stop(node)
    world.books.removals.clear()
    target, played.target = played.target, 0.0
    played.distort = lambda seen: replace(seen, credit=0.0, demand=None)
    await played.play(2 * HOUR)

    played.target, played.distort = target, lambda seen: replace(seen, credit=500.0)
    await played.play(2 * HOUR)
    assert len(needed) > 9 and all(node.serving(world.now) for node in needed)
    assert world.books.removals == []


async def test_a_second_controller_only_watches_until_a_person_lets_it_take_over():
    server = await Fleet(500).settle()
    laptop, books = Fleet(0, server.world, mark="bbbbbb"), server.world.books
    rented = len(books.labels)
    for _ in range(24):
        await server.play(ROUND)
        state = await laptop.play(ROUND)
    assert (len(books.labels), books.removals) == (rented, [])
    assert "take-over" in state.alerts["rival"].text and "rival" not in server.store.state.alerts

    laptop.store.state = orders.take_over(state)
    state = await laptop.play(HOUR)
    assert "rival" not in state.alerts and books.removals
    with pytest.raises(InputError, match="nothing to take over"):
        orders.take_over(state)


def test_an_unmarked_label_is_adopted_and_a_rivals_holds_even_a_persons_order():
    state = fleet(serving(1), controller="aaaaaa")
    assert answer(state, LAUNCH, 901) == "launch"
    theirs = serving(2, rental=rental(2, label=label_for("provers", "x", "bbbbbb")))
    state = orders.remove(fleet(serving(1), theirs, controller="aaaaaa"), 1, Order())
    assert answer(state, LAUNCH, 901) == answer(state, DESTROY, 1) == "rival"


@pytest.mark.parametrize("jump", [365 * DAY, 3 * HOUR, -365 * DAY])
async def test_one_round_by_a_wrong_clock_removes_nothing_and_holds_nothing(jump):
    played = await Fleet(300).settle()
    played.distort = lambda seen: replace(seen, at=seen.at + jump)
    then = await played.play(ROUND)
    played.distort = lambda seen: seen
    state = await played.play(ROUND)
    assert played.world.books.removals == []
    assert any("clock went back" in alert.text for alert in (*then.alerts.values(), *state.alerts.values()))

    rented, first = len(played.world.books.labels), next(iter(state.instances))
    played.store.state, played.target = orders.remove(state, first, Order(drain=False)), 600
    await played.play(2 * ROUND)
    assert first not in played.world.nodes and len(played.world.books.labels) > rented


def test_a_container_that_has_exited_is_no_capacity_and_holds_up_no_drain():
    exited = serving(1, rental=rental(1, status=RentalStatus.EXITED), probe=None)
    state = fleet(exited, serving(2), need=50)
    assert answer(state, DESTROY, 2) == "no_ground"
    assert answer(orders.remove(state, 1, Order()), DESTROY, 1) == "operator"
    assert [call.target for call in make_plan(replace(state, now=NOW + HOUR), (), policy()).suspects] == [1]


def test_a_dead_worker_that_the_source_forgets_stays_cordoned():
    def chores(**changes):
        state = fleet(serving(1, cordoned_at=NOW - HOUR, **changes), demand=Demand(100, can_cordon=True))
        return [call.action for call in make_plan(state, (), policy()).chores]

    assert chores(probe=Probe(phase="running", serving=True, daemon_up=False)) == []
    assert chores(worker=Worker(cordoned=True)) == [Action.UNCORDON]


def with_an_unanswered_launch(rounds, unconfirmed=()):
    state = fleet(launches=(Launch("fleetwarden:provers:l7", offer(901), NOW),))
    for number in range(1, rounds + 1):
        seen = Observation(NOW + number * 10 * MINUTE, (), demand=state.demand, unconfirmed=unconfirmed)
        state = observed(state, seen)
        state = planned(state, make_plan(state, (), policy()))
    return state


def test_a_launch_keeps_its_share_until_a_second_kind_of_read_misses_it_too():
    assert with_an_unanswered_launch(9, unconfirmed=("fleetwarden:provers:l7",)).launches
    assert not with_an_unanswered_launch(3).launches


@pytest.mark.parametrize(("budget", "goes"), [(0.8, True), (1.0, False)])
def test_a_launch_that_appears_after_it_was_given_up_goes_if_its_room_is_taken(budget, goes):
    state, rules = fleet(serving(1), starting(7, expected_at=NOW + HOUR)), policy({"budget_per_hour": budget})
    assert [call.target for call in make_plan(state, (), rules).chores] == [7] * goes
    assert answer(state, DESTROY, 7, rules) == ("over_limit" if goes else "no_ground")
    assert answer(after(state, DESTROY, 7, rules) if goes else state, DESTROY, 1, rules) == "no_ground"


def test_a_startup_that_never_answers_goes_only_while_another_like_it_does():
    silent = {"probe": Probe(error="timeout"), "blind_since": NOW - HOUR, "expected_at": NOW}
    state = fleet(starting(1, **silent), serving(2))
    assert answer(state, DESTROY, 1) == "unreachable"
    for changes in ({"expected_at": NOW + 1}, {"worker": Worker()}, {"stage": Stage.SERVING}):
        assert answer(changed(state, 1, **changes), DESTROY, 1) == "no_ground"
    for changes in ({"probe": Probe(error="timeout")}, {"settings": "other"}):
        assert answer(changed(state, 2, **changes), DESTROY, 1) == "no_ground"


def test_launches_wait_once_two_startups_are_silent_and_none_shows_life():
    def silent(id):
        return starting(id, probe=Probe(error="timeout"), blind_since=NOW - HOUR, gpu_idle_for=HOUR)

    assert answer(fleet(silent(1)), LAUNCH, 901) == "launch"
    state = fleet(silent(1), silent(2), silent(3))
    assert answer(state, LAUNCH, 901) == "backoff"
    assert answer(state, LAUNCH, 901, policy(launch_digest="mended")) == "launch"
    for life in ({"probe": Probe()}, {"worked_at": NOW}):
        assert answer(changed(state, 3, **life), LAUNCH, 901) == "launch"


def test_launches_wait_once_a_startup_is_long_overdue_and_none_like_it_has_got_further():
    def launch(*instances, rules=None):
        state = fleet(*instances)
        state = replace(planned(state, make_plan(state, (), policy())), offers=state.offers)
        return answer(state, LAUNCH, 901, rules)

    silent = starting(1, probe=Probe(error="timeout"), blind_since=NOW - HOUR, workless_for=HOUR)
    assert launch(silent) == "fault"
    assert launch(replace(silent, workless_for=HOUR / 2)) == launch(silent, serving(2)) == "launch"
    assert launch(silent, rules=policy(launch_digest="mended")) == "launch"


def test_a_download_is_not_further_on_than_an_instance_that_was_adopted_while_it_served():
    state = fleet(serving(1, NO_DATABASE), starting(2))
    assert make_plan(state, (), policy()).fault.affected == (1,)


@pytest.mark.parametrize(("answered", "ground"), [(Result.UNKNOWN, "no_ground"), (Result.QUEUED, "surplus")])
def test_a_start_without_an_answer_is_asked_for_again_and_is_not_taken_for_a_lost_gpu(answered, ground):
    rules, peer = policy({"max_launches": 1}), serving(2, standing_by=True, expected_rate=10)
    state = replace(after(fleet(stopped(1), peer), START, 1, rules, Result.UNKNOWN), now=NOW + MINUTE)
    assert [(call.action, call.target) for call in make_plan(state, (), rules).chores] == [(START, 1)]
    state = after(after(state, START, 1, rules, Result.DECLINED), START, 1, rules, answered)
    assert (state.instances[1].stage, len(state.launch_times)) == (Stage.QUEUED, 0)
    later = diagnosed(
        replace(state, now=NOW + HOUR, needs=(Need(NOW + HOUR, 50),)), Diagnosis("d", 1, NOW + HOUR, UNKNOWN)
    )
    assert answer(later, DESTROY, 1) == ground

"""Bids in the state, at the gate and in what people read."""

from dataclasses import replace

import pytest

from fleetwarden.agent import facts
from fleetwarden.cli.commands.shutdown import Ending, report_billing
from fleetwarden.domain.events.observations import observed
from fleetwarden.domain.gate.brakes import trips_breaker
from fleetwarden.domain.gate.last_look import second_thoughts
from fleetwarden.domain.gate.ruling import rule
from fleetwarden.domain.model.actions import Action, Call, Ground, Result
from fleetwarden.domain.model.commitments import committed_per_hour
from fleetwarden.domain.model.health import Diagnosis
from fleetwarden.domain.model.instances import Stage
from fleetwarden.domain.model.market import Offer, as_bid
from fleetwarden.domain.model.messages import Observation
from fleetwarden.domain.model.policy import Tuning
from fleetwarden.domain.model.state import Departure, Order
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.domain.planner.plan import make_plan
from fleetwarden.domain.views.billing import billing
from fleetwarden.domain.views.figures import capacity
from fleetwarden.domain.views.status import status_of
from fleetwarden.domain.views.summary import summarise
from tests.domain.fleets import (
    DEAD_GPU,
    NOW,
    after,
    answer,
    fleet,
    host,
    offer,
    on_a_bid,
    outbid,
    policy,
    serving,
    starting,
)

BIDDING = policy(tuning=Tuning(interruptible=True))
STOPPED = {"status": "exited", "holds_gpu": False, "wants_gpu": False}
RUNNING = {"status": "running", "holds_gpu": True, "wants_gpu": True}


def listed(state, row, minutes=5, credit=None):
    """The next round, in which the provider says this of every instance."""
    rentals = tuple(replace(instance.rental, **row) for instance in state.instances.values())
    at = state.now + minutes * MINUTE
    return observed(state, Observation(at=at, rentals=rentals, demand=state.demand, credit=credit))


def test_a_bid_is_a_tenth_above_the_least_and_only_where_it_saves():
    bid = as_bid(Offer(1, host(1, price=0.5), min_bid=0.2)).host
    assert (bid.bid, bid.price_per_hour) == pytest.approx((0.22, 0.29), abs=2e-4)
    assert as_bid(Offer(1, host(1, price=0.5), min_bid=0.43)) is None
    assert as_bid(Offer(1, host(1, price=0.5))) is None


def test_the_gate_permits_a_bid_only_if_bids_are_on():
    ranked = offer(901)
    state = fleet(offers=(replace(ranked, offer=as_bid(replace(ranked.offer, min_bid=0.2))),))
    assert answer(state, Action.LAUNCH, 901) == "bids_off"
    assert "on a bid" in rule(state, Call(Action.LAUNCH, 901), BIDDING, "new").permit.why


@pytest.mark.parametrize("row", [STOPPED, STOPPED | {"wants_gpu": True}, STOPPED | {"status": "loading"}])
def test_an_outbid_instance_is_no_capacity_and_counts_in_full_but_bills_its_disk(row):
    state = listed(fleet(on_a_bid(serving(1, DEAD_GPU))), row)
    instance = state.instances[1]
    assert (instance.stage, instance.outbid, instance.failed) == (Stage.QUEUED, True, False)
    assert capacity(state) == (0, 0) and committed_per_hour(state) == pytest.approx(0.27)
    assert billing(state, ()).charges["stopped"][1].per_hour == 0.07
    spent = sum(listed(state, row, minutes=60).spend.values()) - sum(state.spend.values())
    assert spent == pytest.approx(0.07, abs=1e-5)


def test_a_bid_that_is_still_being_scheduled_is_not_outbid():
    state = listed(fleet(on_a_bid(starting(1))), {"status": "provisioning", "holds_gpu": False})
    assert state.instances[1].stage is Stage.STARTING and state.bids.times_outbid == 0


def test_our_own_stop_and_one_for_lack_of_credit_are_not_outbid():
    state = fleet(on_a_bid(serving(1)))
    ours = after(replace(state, orders={1: Order(Action.STOP)}), Action.STOP, 1)
    for stopped in (listed(ours, STOPPED), listed(listed(state, STOPPED, credit=0.0), STOPPED, credit=50.0)):
        assert (stopped.instances[1].stage, stopped.instances[1].outbid) == (Stage.STOPPED, False)
        assert answer(stopped, Action.START, 1) == "start"


def test_a_startup_is_due_later_by_the_time_it_was_out_and_the_record_counts_both():
    state = listed(fleet(on_a_bid(starting(1, expected_at=NOW + HOUR))), STOPPED)
    for _ in range(11):
        state = listed(state, STOPPED)
    state = listed(state, RUNNING)
    instance, record = state.instances[1], state.bids
    assert (instance.stage, instance.outbid, instance.expected_at) == (Stage.STARTING, False, NOW + 2 * HOUR)
    counted = (record.times_outbid, record.times_back, record.hours_out, record.hours_held)
    assert counted == pytest.approx((1, 1, 1, 1 / 12), rel=0.01)


def test_an_outbid_instance_can_only_be_destroyed_and_never_as_failed():
    lately = fleet(outbid(1, age=MINUTE, diagnosis=Diagnosis("d", 1, NOW, DEAD_GPU)))
    assert answer(lately, Action.DESTROY, 1) == "no_ground"
    for action in (Action.STOP, Action.RESTART):
        assert answer(replace(lately, orders={1: Order(action)}), action, 1) == "stage"
    given_up = after(fleet(outbid(1, age=10 * HOUR, has_served=False), need=0), Action.DESTROY, 1)
    assert (given_up.instances, given_up.records, given_up.failed_startups) == ({}, {}, 0)


def test_a_bid_that_has_stopped_gets_one_start_and_stays_outbid_until_it_is_back():
    def chores(state):
        return [(call.action, call.target) for call in make_plan(state, (), policy()).chores]

    state = fleet(outbid(1, age=MINUTE))
    assert chores(state) == [(Action.START, 1)]
    state = after(state, Action.START, 1, result=Result.QUEUED)
    assert chores(state) == [] and state.instances[1].outbid and state.instances[1].intent is None


def test_outbid_instances_do_not_hide_failures_from_the_breaker():
    lost = tuple(Departure(id, id, NOW - MINUTE, Ground.FAILED, True) for id in (21, 22))
    state = fleet(serving(1, DEAD_GPU), *map(outbid, range(2, 12)), departures=lost)
    assert trips_breaker(state, state.instances[1], Ground.FAILED, policy())


@pytest.mark.parametrize(
    ("state", "action", "row", "doubt"),
    [
        (fleet(on_a_bid(serving(1, DEAD_GPU))), Action.DESTROY, STOPPED, "no failure"),
        (
            fleet(outbid(1, age=10 * HOUR), serving(2)),
            Action.DESTROY,
            RUNNING | {"status": "loading"},
            "come back",
        ),
        (fleet(on_a_bid(serving(1)), orders={1: Order(Action.STOP)}), Action.STOP, STOPPED, "coming back"),
    ],
)
def test_the_last_look_calls_off_what_a_turn_of_the_bid_has_overtaken(state, action, row, doubt):
    permit, rental = rule(state, Call(action, 1), policy()).permit, state.instances[1].rental
    assert second_thoughts(permit, rental, None) is None
    assert doubt in second_thoughts(permit, replace(rental, **row), None)


def test_people_and_the_model_read_outbid_where_json_keeps_its_stages(capsys):
    state = fleet(outbid(1), on_a_bid(serving(2)))
    first, second = status_of(state).instances
    assert (first.stage, first.outbid, second.outbid, second.bid) == ("queued", True, False, 0.2)
    assert "1 outbid" in summarise(state, policy())
    assert "1 outbid, 50/hr expected, $0.27/hr on a bid" in facts.instance_line(
        state.instances[1], state, policy()
    )
    assert any("has not failed" in line for line in facts.situation(state, policy()))
    report_billing(Ending(state, ended=True), as_json=False)
    assert "1: outbid, $0.27/hr" in (said := capsys.readouterr().out) and "comes back by itself" in said

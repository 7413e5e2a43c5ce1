"""What the provider keeps refusing, or what never finishes, must not hold the fleet up for good."""

from dataclasses import replace

import pytest

from fleetwarden.domain.events.migration import opened
from fleetwarden.domain.events.observations import observed
from fleetwarden.domain.events.transitions import planned
from fleetwarden.domain.gate.drain import unfinished_work
from fleetwarden.domain.gate.retention import is_calm
from fleetwarden.domain.model.actions import Action, Ground, Result
from fleetwarden.domain.model.demand import Demand, Worker
from fleetwarden.domain.model.directives import Directive, DirectiveKind
from fleetwarden.domain.model.health import Probe
from fleetwarden.domain.model.instances import Leaving
from fleetwarden.domain.model.messages import Observation
from fleetwarden.domain.model.payloads import adapter
from fleetwarden.domain.model.state import Fault, FleetState
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.domain.planner.plan import make_plan
from tests.domain.fleets import (
    CRASHING,
    NO_DATABASE,
    NOW,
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

LAUNCH, START, RESTART, DESTROY = Action.LAUNCH, Action.START, Action.RESTART, Action.DESTROY


def plan_for(state, rules=None):
    return make_plan(state, [offer(id).offer for id in (901, 902)], rules or policy())


def advised(state):
    return [call.action for call in plan_for(state).advice.calls]


def alerts(state, rules=None):
    return {alert.key: alert for alert in plan_for(state, rules).conditions}


def listed(state, row):
    return observed(state, Observation(state.now + MINUTE, (row,), demand=state.demand))


def test_a_failed_instance_whose_restarts_are_declined_is_replaced():
    state = fleet(serving(1, CRASHING), need=50)
    for _ in range(2):
        assert advised(state) == [RESTART]
        state = after(state, RESTART, 1, result=Result.DECLINED)
    assert advised(state)[:2] == [Action.STOP, LAUNCH]


def test_a_stopped_instance_whose_starts_are_declined_gives_way_to_a_launch():
    state = fleet(stopped(1, age=MINUTE), need=50)
    for _ in range(2):
        assert advised(state) == [START]
        state = after(state, START, 1, result=Result.DECLINED)
    assert answer(state, START, 1) == "starts"
    assert set(advised(state)) == {LAUNCH}
    assert listed(state, rental(1)).instances[1].declined_starts == 0


def test_a_trial_launch_whose_offer_was_taken_is_not_used_up():
    state, mended = fleet(starting(1, NO_DATABASE)), policy(launch_digest="mended")
    state = replace(state, fault=plan_for(state).fault)
    state = after(state, LAUNCH, 901, mended, Result.DECLINED)
    assert answer(after(state, LAUNCH, 902, mended), LAUNCH, 903, mended) == "fault"


def test_a_fault_whose_trial_has_no_room_says_how_to_make_some():
    state = fleet(starting(1, NO_DATABASE))
    assert "`fleetwarden remove" not in alerts(state)["fault"].text
    for limits in ({"max_instances": 1}, {"budget_per_hour": 0.6}):
        assert "`fleetwarden remove" in alerts(state, policy(limits))["fault"].text


def with_credit(state, credit, minutes=5):
    rentals = tuple(each.rental for each in state.instances.values())
    state = observed(
        state, Observation(state.now + 60 * minutes, rentals, demand=state.demand, credit=credit)
    )
    return planned(state, plan_for(state))


def test_a_fleet_stopped_for_want_of_credit_is_kept_and_started_after_a_top_up():
    state = fleet(stopped(1), need=50)
    for _ in range(30):
        state = with_credit(state, -0.01)
        assert advised(state) == []
    assert "no credit" in plan_for(state).advice.not_launching
    assert advised(with_credit(state, 50.0)) == [START]


@pytest.mark.parametrize(
    ("credit", "minutes", "calls"), [(3.0, 5, []), (9.0, 5, [START]), (None, 20, [START])]
)
def test_a_refusal_for_credit_ends_with_a_top_up_or_a_new_try(credit, minutes, calls):
    state = after(with_credit(fleet(stopped(1), need=50), 3.0), START, 1, result=Result.NO_CREDIT)
    assert advised(with_credit(state, credit, minutes)) == calls


def test_a_fault_for_credit_that_the_release_stored_becomes_its_providers_refusal():
    stored = replace(fleet(stopped(1), need=50), format=1, credit=3.0, fault=Fault("credit", "none", NOW, ""))
    state = opened(adapter(FleetState).dump_json(stored, warnings=False), FleetState)
    assert state.fault is None and advised(state) == []
    assert advised(with_credit(state, 50.0)) == [START]


def test_a_removal_that_does_not_finish_is_told_with_its_cost():
    busy = Probe(phase="running", serving=True, daemon_up=True, busy=3)
    state = after(fleet(serving(1, probe=busy), need=0, demand=Demand(target_per_hour=0)), DESTROY, 1)
    assert "slow_removal" not in alerts(replace(state, now=NOW + HOUR))
    alert = alerts(replace(state, now=NOW + 2 * HOUR))["slow_removal"]
    assert alert.costs_money
    assert "its daemon holds 3 jobs" in alert.text
    assert "$0.50/hr" in alert.text


def test_our_stop_no_longer_excuses_an_instance_that_somebody_started_again():
    state = fleet(replace(stopped(1), intent=Action.STOP))
    assert listed(state, stopped(1).rental).instances[1].watch.stopped_by_us
    state = listed(listed(state, rental(1)), rental(1, status="offline"))
    assert not state.instances[1].watch.stopped_by_us


def test_launches_that_keep_failing_are_told_until_one_succeeds_or_none_is_tried():
    state = fleet()
    for offer_id in range(901, 907):
        assert "launches" not in alerts(state)
        state = after(state, LAUNCH, offer_id, result=Result.DECLINED)
    assert "6 launches in a row" in alerts(state)["launches"].text
    assert "launches" not in alerts(after(state, LAUNCH, 907))
    assert "launches" not in alerts(replace(state, now=NOW + HOUR))


def test_a_hosts_word_that_it_is_busy_yields_to_the_sources_count_in_the_end():
    busy, demand = Probe(phase="running", serving=True, daemon_up=True, busy=1), Demand(0, can_cordon=True)

    def wait_after(seconds, held):
        leaving = Leaving(DESTROY, Ground.OUTDATED, NOW - seconds)
        liar = serving(1, probe=busy, worker=Worker(held, True), leaving=leaving, cordoned_at=leaving.since)
        return unfinished_work(fleet(liar, demand=demand, watched_since=0.0), liar, Ground.OUTDATED, policy())

    assert wait_after(10 * MINUTE, held=0) == "its daemon holds 1 jobs"
    assert wait_after(HOUR, held=1) == "it holds 1 jobs"
    assert wait_after(HOUR, held=0) is None


def test_a_models_cap_destroys_nothing_before_a_person_agrees():
    cap = Directive(DirectiveKind.CAP, 0.1, by_model=True)
    assert not is_calm(fleet(stopped(1), directives=(cap,)), policy())
    assert is_calm(fleet(stopped(1), directives=(replace(cap, approved=True),)), policy())

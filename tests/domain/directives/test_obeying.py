"""What the gate, the plan and the audit make of directives."""

from dataclasses import replace

import pytest

from fleetwarden.domain.directives.reader import read_directive
from fleetwarden.domain.directives.signals import read_words
from fleetwarden.domain.events import directives, orders
from fleetwarden.domain.events.transitions import changed, planned
from fleetwarden.domain.gate.ruling import rule
from fleetwarden.domain.model.actions import Action, Call, Ground
from fleetwarden.domain.model.demand import Demand, Worker
from fleetwarden.domain.model.directives import Period
from fleetwarden.domain.model.forecast import Forecast
from fleetwarden.domain.model.market import OfferFilter
from fleetwarden.domain.model.messages import Decider
from fleetwarden.domain.model.state import Order
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE
from fleetwarden.domain.planner.demand.forecast import updated
from fleetwarden.domain.planner.directives import review
from fleetwarden.domain.planner.plan import ModelRole, make_plan
from fleetwarden.errors import InputError
from fleetwarden.history.audit.grounds import ground_flaw
from tests.domain.fleets import HEALTHY, NOW, after, answer, fleet, offer, policy, serving, starting, stopped

OFFERS = tuple(offer(id).offer for id in range(901, 921))


def read(words, **changes):
    return replace(read_directive(read_words(words), NOW, "UTC"), **changes)


def directed(state, words, **changes):
    return directives.add_directive(state, read(words, **changes))


def plan(state, rules=None, model=None):
    return make_plan(state, OFFERS, rules or policy(), model)


def pairs(calls):
    return [(call.action, call.target) for call in calls]


def six(**changes):
    """At $0.41 to $0.46 an hour, $2.61 in all. The last is the worst value."""
    return fleet(*(serving(id, price=0.4 + id / 100) for id in range(1, 7)), **changes)


def located(state, country):
    (first, *rest) = state.offers
    host = replace(first.offer.host, country=country)
    return replace(state, offers=(replace(first, offer=replace(first.offer, host=host)), *rest))


def test_the_gate_permits_no_launch_or_start_outside_a_filter():
    state = fleet(stopped(1))
    for action, target in ((Action.LAUNCH, 901), (Action.START, 1)):
        assert answer(directed(state, "offers --gpu 5090"), action, target) == "filter"
        assert answer(state, action, target, policy(offers=OfferFilter(("RTX 5090",)))) == "filter"
        assert answer(directed(state, "offers --gpu 4090"), action, target) == action
        assert answer(directed(state, "offers --gpu 5090 --from in 1h"), action, target) == action


@pytest.mark.parametrize(("country", "expected"), [("US", "launch"), ("CN", "filter"), ("", "filter")])
def test_a_host_that_does_not_say_where_it_is_may_be_in_the_barred_country(country, expected):
    state = directed(located(fleet(), country), "offers --not-country CN")
    assert answer(state, Action.LAUNCH, 901) == expected


def test_a_filter_that_nothing_passes_is_named_in_the_alert():
    made = plan(directed(fleet(), "offers --gpu 5090"))
    assert (made.advice.calls, made.advice.offers) == ((), ())
    assert "only RTX 5090" in made.advice.unmet


def test_keep_adds_instances_and_holds_them_against_any_caller_until_it_ends():
    assert len(plan(directed(fleet(need=0), "keep 2")).advice.calls) == 2
    assert answer(directed(fleet(demand=None), "keep 1"), Action.LAUNCH, 901) == "launch"
    state = directed(fleet(serving(1), need=0), "keep 1 --for 5m")
    assert answer(state, Action.DESTROY, 1) == "no_ground"
    assert answer(replace(state, now=NOW + 5 * MINUTE), Action.DESTROY, 1) == "surplus"
    poor = fleet(serving(1, delivered_rate=5.0))
    assert answer(poor, Action.DESTROY, 1) == "uneconomic"
    assert answer(directed(poor, "keep 1"), Action.DESTROY, 1) == "no_ground"


def test_a_cap_takes_the_worst_value_past_the_shrink_limit_and_no_more_than_it_must():
    state = directed(six(), "cap 1")
    assert pairs(plan(state).chores) == [(Action.STOP, id) for id in (6, 5, 4, 3, 2)]
    for id in (6, 5, 4, 3, 2):
        assert answer(state, Action.DESTROY, id, policy(safety={"approve_removals": True})) == "cap"
        state = after(state, Action.DESTROY, id)
    assert len(state.instances) == 6 and answer(state, Action.DESTROY, 1) == "no_ground"
    assert answer(state, Action.LAUNCH, 901) == "cap"
    assert state.breaker_latched_at is None


def test_drains_under_way_count_toward_the_cap_and_are_called_off_with_it():
    busy = changed(six(demand=Demand(1000, can_cordon=True)), 6, worker=Worker(held=2))
    state = directed(busy, "cap 2.25")
    assert answer(state, Action.DESTROY, 6) == "drain"
    state = after(state, Action.DESTROY, 6)
    assert answer(state, Action.DESTROY, 5) == "no_ground"
    assert pairs(plan(directives.cancel_directive(state, "d1")).chores) == [(Action.UNCORDON, 6)]


def test_a_drain_that_never_ends_holds_a_cap_only_as_long_as_it_would_hold_an_order():
    state = after(directed(changed(six(), 6, worker=Worker(held=2)), "cap 2.20"), Action.DESTROY, 6)
    impatient = policy(safety={"drain_patience": "5m"})
    assert answer(state, Action.DESTROY, 6, impatient) == "draining"
    assert answer(replace(state, now=NOW + 5 * MINUTE), Action.DESTROY, 6, impatient) == "cap"


def test_a_short_cap_stops_what_serves_and_first_gives_up_what_would_not_serve_in_time():
    state = six()
    state = replace(state, instances={**state.instances, 7: starting(7, price=0.2, expected_at=NOW + HOUR)})
    chores = plan(directed(state, "cap 2.25 --for 1h")).chores
    assert pairs(chores) == [(Action.DESTROY, 7), (Action.STOP, 6)]


def test_pins_and_a_pause_hold_a_cap_and_the_alert_says_what_it_would_take():
    state = directed(changed(six(), 6, pinned=True), "cap 0.10")
    made = plan(state)
    assert {call.target for call in made.chores} == {1, 2, 3, 4, 5}
    assert answer(state, Action.DESTROY, 6) == "pinned"
    assert "unpin" in next(alert.text for alert in made.conditions if alert.key == "cap")
    assert plan(replace(state, paused=True)).chores == ()


def test_nothing_is_launched_that_a_coming_cap_would_take_back_before_it_serves():
    assert plan(directed(six(), "cap 2.61 --from in 30m")).advice.calls == ()
    assert plan(directed(six(), "cap 2.61 --from in 5h")).advice.calls


def test_a_models_cap_holds_launches_and_removes_nothing_until_it_is_approved():
    state = directed(six(), "cap 1", by_model=True, message="m1", approved=True)
    made = plan(state)
    assert (made.chores, answer(state, Action.DESTROY, 6)) == ((), "no_ground")
    assert answer(state, Action.LAUNCH, 901) == "cap"
    assert "approval:d1" in [alert.key for alert in made.conditions]
    assert answer(directives.approve_directive(state, "d1"), Action.DESTROY, 6) == "cap"


def test_no_directive_lifts_a_limit():
    state = directed(directed(six(), "cap 50"), "keep 9")
    assert answer(state, Action.LAUNCH, 901, policy({"budget_per_hour": 3})) == "budget"
    assert answer(state, Action.LAUNCH, 901, policy({"max_instances": 6})) == "instances"


def test_the_audit_accepts_only_a_persons_cap_that_is_in_force_and_exceeded():
    def flaw(state):
        return ground_flaw(Action.DESTROY, Ground.CAP, state, state.instances[6], HEALTHY) or ""

    assert flaw(directed(six(), "cap 1")) == ""
    assert "within the cap" in flaw(directed(six(), "cap 3"))
    assert "no cap" in flaw(directed(six(), "cap 1 --from in 1h"))
    assert "no cap" in flaw(replace(six(), directives=(read("cap 1", period=Period(0, NOW)),)))
    assert "no cap" in flaw(directed(six(), "cap 1", by_model=True))
    assert "held work" in flaw(directed(changed(six(), 6, worker=Worker(held=1)), "cap 1"))


@pytest.mark.parametrize(
    ("hours", "launches", "kept"), [(1, True, True), (6, False, True), (30, False, False)]
)
def test_expected_work_holds_capacity_from_a_horizon_ahead_and_adds_it_just_in_time(hours, launches, kept):
    state = directed(fleet(serving(1), need=0, demand=Demand()), f"expect 800 --at in {hours}h")
    made = plan(state)
    assert any(call.action is Action.LAUNCH for call in made.advice.calls) == launches
    assert (answer(planned(state, made), Action.DESTROY, 1) != "surplus") == kept


def test_expected_jobs_do_not_count_twice_once_they_wait():
    before = directed(fleet(demand=Demand(), outlook=Forecast(at=NOW - 300)), "expect 800 --at now")
    come = replace(before, demand=Demand(pending=800))
    assert plan(come).advice.needed_per_hour == pytest.approx(plan(before).advice.needed_per_hour)


def test_a_directive_ends_by_itself_and_a_daily_one_moves_on_even_after_an_outage():
    state = directed(directed(six(), "cap 9 --for 1h"), "keep 1 --for 1h --daily")
    later = replace(state, now=NOW + 40 * DAY + 2 * HOUR)
    (daily,) = planned(later, plan(later)).directives
    assert (daily.id, daily.period) == ("d2", Period(NOW + 41 * DAY, NOW + 41 * DAY + HOUR))


def test_a_signals_words_are_read_by_the_plan_and_answered():
    state = six()
    for words in ("cap 1 --for 2h", "keep 5", "cap much"):
        state = directives.request_directive(state, words)
    made = plan(state)
    state = planned(directives.request_directive(state, "keep 1"), made)
    assert ([each.kind for each in state.directives], state.directive_requests) == (["cap"], ("keep 1",))
    answers = " ".join(alert.text for alert in state.alerts.values())
    assert all(part in answers for part in ("cap spend at $1.00/hr", "contradicts directive d1", '"much"'))


@pytest.mark.parametrize(
    "changes", [{"amount": float("nan")}, {"period": Period(5, 1)}, {"period": Period(1e99)}]
)
def test_a_hand_made_directive_that_makes_no_sense_is_refused(changes):
    with pytest.raises(InputError, match="no sense"):
        directed(six(), "cap 1", **changes)


@pytest.mark.parametrize(
    ("standing", "new", "cause"),
    [
        ("cap 9", "keep 21", "set limits.max_instances 21"),
        ("cap 1", "keep 5", "cancel d1"),
        ("keep 5 --from in 3d --for 2d", "cap 1 --from 22:00 --until 06:00 --daily", "cancel d1"),
        ("offers --gpu 5090", "offers --gpu 4090", "No GPU could be rented"),
        ("cap 3", "cap 3", "stands already"),
    ],
)
def test_what_is_impossible_or_contradictory_is_refused_with_what_it_would_take(standing, new, cause):
    with pytest.raises(InputError, match=cause):
        review(directed(six(), standing), read(new), policy())


def test_a_review_says_what_a_directive_will_do_or_would_need():
    assert review(directed(six(), "cap 1 --for 1h"), read("keep 5 --from in 1h"), policy()) == ()
    assert "5 of 6 instances go" in review(six(), read("cap 1"), policy())[0]
    remarks = " ".join(review(six(need=0), read("expect 5000 --at in 1h"), policy()))
    assert all(
        part in remarks for part in ("1250/hr", "max_instances 25", "budget_per_hour 13", "afterwards")
    )


def test_an_approved_replacement_serves_before_the_old_instance_goes():
    state = directives.propose(six(need=300), 6, Order(replace=True), "it is the slowest")
    assert (plan(state).chores, plan(state).advice.calls) == ((), ())
    state = orders.approve(state, 6)
    assert (plan(state).chores, pairs(plan(state).advice.calls)) == ((), [(Action.LAUNCH, 901)])
    loading = replace(state, instances={**state.instances, 7: starting(7)})
    assert (plan(loading).chores, plan(loading).advice.calls) == ((), ())
    ready = replace(state, instances={**state.instances, 7: serving(7)})
    assert pairs(plan(ready).chores) == [(Action.DESTROY, 6)]
    assert pairs(plan(state, policy({"max_instances": 6})).chores) == [(Action.DESTROY, 6)]


def test_a_pin_refuses_a_proposal():
    state = orders.pin(directives.propose(six(), 6, Order(), "why not"), 6, True)
    with pytest.raises(InputError):
        orders.approve(state, 6)
    assert planned(state, plan(state)).proposals == {}


def test_the_model_is_consulted_when_it_asked_to_be():
    model, state = ModelRole(6, Decider.HOLD), six(need=300)
    state = replace(state, consulted_at=NOW, consulted_digest=plan(state, model=model).digest)
    state = directives.wake_at(state, NOW + 15 * MINUTE, "look at 6 again")
    assert plan(state, model=model).decider is Decider.NOBODY
    due = replace(state, now=NOW + 15 * MINUTE)
    made = plan(due, model=model)
    assert made.decider is Decider.MODEL
    assert "look at 6 again" in planned(due, made).inbox[0]


def test_a_batch_is_a_backlog_and_only_a_second_one_makes_a_rate():
    outlook = updated(Forecast(at=NOW), Demand(pending=5000), NOW + 300, 4 * HOUR)
    assert outlook.recent_per_hour == 0
    assert updated(outlook, Demand(pending=10000), NOW + 600, 4 * HOUR).recent_per_hour > 10000


def test_a_shortfall_that_is_not_the_plain_difference_is_explained():
    assert "so it is 100/hr short" in plan(six(need=400)).advice.calls[0].reason
    waiting = fleet(serving(1), demand=Demand(pending=900, oldest_wait=HOUR))
    assert "a launch serves only in" in plan(waiting).advice.calls[0].reason


def test_a_refusal_names_the_measurement_that_is_missing():
    refusal = rule(fleet(serving(1, bench_rate=5.0)), Call(Action.DESTROY, 1), policy()).refusal
    assert "an hour of full load is not measured yet" in refusal.why


def test_expected_jobs_are_left_out_of_the_arrivals_that_size_the_reserve():
    state = fleet(demand=Demand(pending=800), outlook=Forecast(at=NOW - 300))
    past = plan(directed(state, "expect 500 --at now")).advice.outlook.past
    assert sum(past.arrivals) == pytest.approx(300)


@pytest.mark.parametrize(
    ("words", "passes", "fails"),
    [
        ("--max-price 0.45", {"price_per_hour": 0.45}, {"price_per_hour": 0.46}),
        ("--min-download 500", {"download_mbps": 500}, {"download_mbps": 499}),
        ("--min-reliability 98%", {"reliability": 0.98}, {"reliability": 0.97}),
        ("--not-host 7,8", {"host_id": 9}, {"host_id": 8}),
        ("--country Sweden --country DE", {"country": "SE"}, {"country": ""}),
    ],
)
def test_the_gate_rents_only_what_passes_a_condition_on_offers(words, passes, fails):
    def refusal(changes):
        ranked = offer(901)
        ranked = replace(ranked, offer=replace(ranked.offer, host=replace(ranked.offer.host, **changes)))
        state = directed(fleet(offers=(ranked,)), f"offers {words}")
        return rule(state, Call(Action.LAUNCH, 901), policy(), "x").refusal

    assert refusal(passes) is None and refusal(fails).code == "filter"


@pytest.mark.parametrize(
    ("words", "raised"),
    [
        ("spend --above 2.5", True),
        ("spend --above 2.61", False),
        ("serving --below 7", True),
        ("credit --below 5", False),
    ],
)
def test_a_threshold_alerts_while_its_figure_is_known_and_past_it(words, raised):
    state = directed(six(credit=None), f"alert {words}")
    assert ("threshold:d1" in plan(state).alerts_due) == raised
    assert "threshold:d1" not in plan(replace(state, listing_known=False)).alerts_due

"""The gate and the planner with pools, disks that a stop erases, and one provider of two in trouble."""

from dataclasses import replace

import pytest

from fleetwarden.domain.events import orders
from fleetwarden.domain.events.observations import observed
from fleetwarden.domain.events.peers import peers_of
from fleetwarden.domain.model.accounts import Standing
from fleetwarden.domain.model.actions import Action, Result
from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.directives import Wording
from fleetwarden.domain.model.instances import Stage
from fleetwarden.domain.model.messages import Observation
from fleetwarden.domain.model.records import TrackRecord
from fleetwarden.domain.model.state import FleetState, Need, Order
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE
from fleetwarden.domain.planner.directives import reviewed
from fleetwarden.domain.planner.plan import make_plan
from fleetwarden.errors import InputError
from tests.domain.fleets import (
    CRASHING,
    DEAD_GPU,
    NOW,
    after,
    answer,
    fleet,
    host,
    offer,
    policy,
    serving,
    starting,
    stopped,
)

POOL = 77
BOTH = {"vast": Standing(credit=100), "runpod": Standing()}
POOLED = replace(host(POOL), provider="runpod", pooled=True)


def pod(instance, keeps_disk=True):
    return replace(instance, rental=replace(instance.rental, host=replace(POOLED, keeps_disk=keeps_disk)))


def pool(stock=3):
    return replace(offer(POOL), offer=replace(offer(POOL).offer, host=POOLED, stock=stock))


def on_both(*instances, **changes):
    return fleet(*instances, **{"accounts": BOTH, "offers": (offer(901), pool())} | changes)


def launches(state, *offers):
    calls = make_plan(state, [each.offer for each in offers], policy({"max_launches": 9})).advice.calls
    return [call.target for call in calls if call.action is Action.LAUNCH]


def test_a_pool_is_rented_again_and_again_up_to_its_stock():
    assert launches(on_both(pod(serving(1))), pool(stock=3)) == [POOL] * 3
    state = after(after(on_both(offers=(pool(stock=2),)), Action.LAUNCH, POOL), Action.LAUNCH, POOL)
    assert answer(state, Action.LAUNCH, POOL) == "machine"


def test_each_pod_of_a_pool_is_a_witness_of_its_own():
    failed = pod(serving(1, CRASHING))
    assert peers_of(on_both(failed, pod(serving(2)), pod(serving(3))), failed).passed == 2


def test_a_pool_without_the_stock_that_it_claims_rests():
    state = after(on_both(), Action.LAUNCH, POOL, result=Result.DECLINED)
    assert launches(state, pool()) == [] and launches(replace(state, now=NOW + HOUR), pool())


@pytest.mark.parametrize(("startups", "failures", "long"), [(0, 1, False), (5, 4, False), (0, 2, True)])
def test_only_a_pool_that_mostly_fails_is_avoided_for_long(startups, failures, long):
    record = TrackRecord(startups=startups, failures=failures, failed_at=NOW, pooled=True)
    assert record.avoided(NOW + HOUR, 2 * DAY) == long


@pytest.mark.parametrize("action", [Action.STOP, Action.RESTART, Action.DESTROY])
def test_a_verdict_alone_erases_no_disk_of_what_has_served(action):
    assert answer(on_both(pod(serving(1, CRASHING), keeps_disk=False), serving(2)), action, 1) == "parked"
    assert answer(on_both(pod(serving(1, DEAD_GPU), keeps_disk=False), serving(2)), action, 1) != "parked"
    assert answer(on_both(pod(serving(1, CRASHING)), serving(2)), action, 1) in ("failed", "repair")


def test_a_surplus_pod_that_keeps_no_disk_runs_out_its_hour_of_calm():
    idle = on_both(pod(serving(1), keeps_disk=False), pod(serving(2)), need=0)
    needed_lately = replace(idle, needs=(Need(NOW - 30 * MINUTE, 100), Need(NOW, 0)))
    for state in (needed_lately, replace(idle, calm_since=NOW - 30 * MINUTE)):
        assert (
            answer(state, Action.STOP, 1) in ("no_ground", "parked")
            and answer(state, Action.STOP, 2) == "surplus"
        )
    assert answer(idle, Action.DESTROY, 1) == "surplus"


def test_the_budget_and_a_person_do_not_wait_for_that():
    state = on_both(pod(serving(1), keeps_disk=False))
    assert answer(state, Action.STOP, 1, policy({"budget_per_hour": 0.2})) == "over_limit"
    restarted = after(replace(state, orders={1: Order(Action.RESTART)}), Action.RESTART, 1).instances[1]
    assert (restarted.stage, restarted.has_served) == (Stage.STARTING, False)


def test_an_order_that_would_not_do_what_it_says_is_refused():
    state = on_both(pod(serving(1), keeps_disk=False))
    with pytest.raises(InputError, match="would erase"):
        orders.remove(state, 1, Order(Action.STOP))
    with pytest.raises(InputError, match=f"Its pool is {POOL}"):
        orders.ban(state, 1)


def test_a_refusal_for_credit_holds_only_that_provider_and_only_for_a_while():
    state = after(on_both(), Action.LAUNCH, POOL, result=Result.NO_CREDIT)
    assert state.fault is None and launches(state, pool(), offer(901)) == [901]
    assert (
        "runpod has no credit" in {a.key: a.text for a in make_plan(state, (), policy()).conditions}["credit"]
    )
    assert POOL in launches(replace(state, now=NOW + HOUR), pool(), offer(901))


@pytest.mark.parametrize("listed_once", [False, True])
def test_a_startup_that_an_outage_hides_is_capacity_only_until_it_is_due(listed_once):
    few = {"need": 40, "demand": Demand(target_per_hour=40)}
    state = after(on_both(**few), Action.LAUNCH, 901)
    if listed_once:
        state = on_both(replace(starting(1), expected_at=NOW + HOUR, probe=None), **few)
    state = while_vast_is_down(state)
    assert launches(state, pool()) == []
    assert launches(replace(state, now=NOW + 3 * HOUR), pool()) == [POOL]


def test_a_provider_whose_launches_come_to_nothing_yields_to_the_other_for_a_while():
    state = on_both()
    for count in range(3):
        assert POOL in launches(state, pool(), offer(901))
        state = after(replace(state, offers=(pool(),)), Action.LAUNCH, POOL, result=Result.DECLINED)
        state = replace(state, records={})  # as if each had been another pool
        assert state.accounts["runpod"].rebuffs.count == count + 1
    assert launches(state, pool(), offer(901)) == [901]
    assert POOL in launches(state, pool())
    assert POOL in launches(replace(state, now=NOW + HOUR), pool(), offer(901))


def test_what_a_provider_stopped_for_lack_of_credit_is_kept():
    state = on_both(stopped(1, age=5 * HOUR), pod(stopped(2, age=5 * HOUR)), need=0)
    broke = replace(state, accounts=BOTH | {"vast": Standing(credit=0)})
    assert [answer(each, Action.DESTROY, 1) == "surplus" for each in (state, broke)] == [True, False]
    assert answer(broke, Action.DESTROY, 2) == "surplus"


def while_vast_is_down(state):
    rentals = tuple(i.rental for i in state.instances.values() if i.host.pooled)
    down = BOTH | {"vast": Standing(listed=False)}
    return observed(state, Observation(NOW + MINUTE, rentals, demand=state.demand, accounts=down))


def test_a_provider_that_is_down_keeps_its_share_of_the_budget_and_the_other_grows():
    state = while_vast_is_down(after(on_both(serving(1, price=8.9)), Action.LAUNCH, 901))
    assert not state.instances[1].listed and state.launches[0].absences == 0
    assert answer(state, Action.STOP, 1) == "stage" and launches(state, pool(), offer(902)) == [POOL]


def test_a_controller_that_has_never_seen_a_provider_rents_nowhere():
    state = while_vast_is_down(FleetState("provers", demand=on_both().demand))
    assert not state.listing_known and launches(state, pool()) == []


def test_a_provider_can_be_added_during_the_others_outage():
    assert launches(while_vast_is_down(fleet(serving(1))), pool())


def test_a_decline_does_not_renew_the_wait_for_old_failures():
    records = {POOL: TrackRecord(failures=2, failed_at=NOW - 30 * DAY, pooled=True)}
    state = after(on_both(records=records), Action.LAUNCH, POOL, result=Result.DECLINED)
    assert not state.records[POOL].avoided(NOW + HOUR, 2 * DAY)


def test_a_directive_limits_the_providers():
    rules = policy(providers=("vast", "runpod"))
    directive, _ = reviewed(Wording("offers", providers=("Vast.ai",)), on_both(), rules, NOW)
    assert launches(on_both(directives=(directive,)), pool(), offer(901)) == [901]
    with pytest.raises(InputError, match="which has vast and runpod"):
        reviewed(Wording("offers", providers=("runpd",)), on_both(), rules, NOW)

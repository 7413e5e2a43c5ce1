from dataclasses import replace

import pytest

from fleetwarden.domain.events import orders
from fleetwarden.domain.model.actions import Action, Result
from fleetwarden.domain.model.commitments import committed_per_hour
from fleetwarden.domain.model.records import TrackRecord
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE
from tests.domain.fleets import DEAD_GPU, NOW, after, answer, fleet, offer, policy, serving, starting, stopped

LAUNCH, START = Action.LAUNCH, Action.START


def test_only_an_offer_that_was_on_offer_can_be_launched_and_only_once():
    assert answer(fleet(), LAUNCH, 123) == "no_offer"
    assert answer(fleet(), LAUNCH, 901) == "launch"
    assert answer(after(fleet(), LAUNCH, 901), LAUNCH, 901) == "no_offer"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"paused": True}, "paused"),
        ({"listing_known": False}, "listing_unknown"),
        ({"closing": True}, "closing"),
    ],
)
def test_nothing_is_added_while_the_fleet_is_held(change, code):
    state = fleet(stopped(1), **change)
    assert answer(state, LAUNCH, 901) == answer(state, START, 1) == code


def test_unknown_demand_keeps_up_the_minimum_and_no_more():
    rules, state = policy(min_instances=2), fleet(starting(1), demand=None)
    assert answer(state, LAUNCH, 901, rules) == "launch"
    assert answer(after(state, LAUNCH, 901, rules), LAUNCH, 902, rules) == "demand_unknown"


def test_the_budget_counts_what_is_starting_queued_or_unknown_in_full_and_stopped_at_its_disk():
    state = fleet(serving(1), starting(2), stopped(3), stopped(4))
    state = after(after(state, START, 4, result=Result.QUEUED), LAUNCH, 901, result=Result.UNKNOWN)
    assert committed_per_hour(state) == pytest.approx(4 * 0.5 + 0.07)
    assert answer(state, LAUNCH, 902, policy({"budget_per_hour": 2.56})) == "budget"
    assert answer(state, LAUNCH, 902, policy({"budget_per_hour": 2.57})) == "launch"


def test_a_stop_frees_no_budget_until_the_provider_shows_it():
    assert committed_per_hour(after(fleet(serving(1), need=0), Action.STOP, 1)) == 0.5


def test_a_stopped_instance_takes_a_place_but_needs_no_new_one_to_start():
    state, rules = fleet(serving(1), stopped(2)), policy({"max_instances": 2})
    assert answer(state, LAUNCH, 901, rules) == "instances"
    assert answer(state, START, 2, rules) == "start"


def test_the_rate_counts_neither_a_start_nor_a_declined_launch():
    state = after(after(fleet(stopped(1), stopped(2)), START, 1), LAUNCH, 901)
    state = after(state, LAUNCH, 902, result=Result.DECLINED)
    state = after(after(state, LAUNCH, 903), LAUNCH, 905)
    assert (answer(state, LAUNCH, 904), answer(state, START, 2)) == ("launch_rate", "start")
    assert answer(replace(state, now=NOW + 15 * MINUTE), LAUNCH, 904) == "launch"


def test_the_daily_budget_counts_the_download_fee():
    rules = policy({"budget_per_day": 13})
    assert answer(fleet(offers=(offer(901),)), LAUNCH, 901, rules) == "launch"
    assert answer(fleet(offers=(offer(901, fee_per_gb=0.01),)), LAUNCH, 901, rules) == "daily_budget"


def test_the_daily_budget_counts_what_was_spent_until_it_is_a_day_old():
    rules, state = policy({"budget_per_day": 20}), fleet(spend={int(NOW // HOUR) - 2: 15.0})
    assert answer(state, LAUNCH, 901, rules) == "daily_budget"
    assert answer(replace(state, now=NOW + 13 * HOUR), LAUNCH, 901, rules) == "launch"


def test_nothing_dearer_than_the_limit_per_proof_is_added():
    state, rules = fleet(stopped(1)), policy({"max_cost_per_proof": 0.009})
    assert answer(state, LAUNCH, 901, rules) == answer(state, START, 1, rules) == "cost_per_proof"


def test_failed_startups_in_a_row_back_off_for_longer_each_time():
    state = fleet(*(starting(id, DEAD_GPU) for id in (1, 2, 3, 4)))
    for id in (1, 2):
        state = after(state, Action.DESTROY, id)
    assert answer(state, LAUNCH, 901) == "launch"
    state = after(state, Action.DESTROY, 3)
    assert answer(state, LAUNCH, 901) == "backoff"
    assert answer(replace(state, now=NOW + 10 * MINUTE), LAUNCH, 901) == "launch"
    assert answer(replace(after(state, Action.DESTROY, 4), now=NOW + 10 * MINUTE), LAUNCH, 901) == "backoff"


def test_a_new_image_gets_one_instance_until_it_has_served():
    rules = policy({"canary": True}, image="new")
    state = after(fleet(serving(1, image="old"), proven_images=("old",)), LAUNCH, 901, rules)
    assert answer(state, LAUNCH, 902, rules) == "canary"
    assert answer(replace(state, proven_images=("old", "new")), LAUNCH, 902, rules) == "launch"


def test_a_machine_that_failed_is_avoided_for_a_time_and_a_banned_one_until_it_is_cleared():
    failed = fleet(records={901: TrackRecord(failures=1, failed_at=NOW)})
    assert answer(failed, LAUNCH, 901) == "machine"
    assert answer(replace(failed, now=NOW + 2 * DAY), LAUNCH, 901) == "launch"
    banned = replace(orders.ban(fleet(), 901), now=NOW + 300 * DAY)
    assert answer(banned, LAUNCH, 901) == "machine"
    assert answer(orders.clear_machine(banned, 901), LAUNCH, 901) == "launch"


def test_an_account_without_credit_holds_further_launches():
    state = after(fleet(), LAUNCH, 901, result=Result.NO_CREDIT)
    assert state.launches == ()
    assert answer(state, LAUNCH, 902) == "no_credit"

"""The first promise, clause by clause."""

from dataclasses import replace

import pytest

from fleetwarden.domain.events import orders
from fleetwarden.domain.events.transitions import changed
from fleetwarden.domain.gate.ruling import rule
from fleetwarden.domain.model.accounts import Standing
from fleetwarden.domain.model.actions import Action, Call, Hold
from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.directives import Directive, DirectiveKind, Period
from fleetwarden.domain.model.health import Probe
from fleetwarden.domain.model.policy import Tuning
from fleetwarden.domain.model.rollout import Rollout, RolloutStage
from fleetwarden.domain.model.state import Fault, Launch, Order
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE
from tests.domain.fleets import (
    CRASHING,
    DEAD_GPU,
    NOW,
    after,
    answer,
    fleet,
    offer,
    policy,
    serving,
    starting,
    stopped,
)


def granted(state, id=1, rules=None):
    """What a wish to destroy comes to."""
    permit = rule(state, Call(Action.DESTROY, id), rules or policy()).permit
    return permit and (permit.then or permit.action)


def cap(amount, lasts):
    return (Directive(DirectiveKind.CAP, amount, period=Period(0, NOW + lasts), id="d1"),)


def test_what_has_served_is_only_stopped_unless_its_hardware_is_broken_or_a_person_says_so():
    idle = fleet(serving(1), need=0)
    assert granted(idle) == granted(fleet(serving(1, CRASHING), serving(2))) == "stop"
    assert granted(fleet(serving(1, DEAD_GPU))) == granted(fleet(starting(1), need=0)) == "destroy"
    assert granted(orders.remove(idle, 1, Order())) == "destroy"
    assert granted(idle, rules=policy(tuning=Tuning(stop_idle=False))) == "destroy"


def test_neither_a_hosts_claim_nor_an_unlisted_launch_makes_a_stopped_instance_unneeded():
    def beside(other, **changes):
        return granted(fleet(stopped(1, 2 * HOUR), other, need=80, **changes))

    assert beside(serving(2, bench_rate=100, counted_rate=100)) == "destroy"
    assert beside(serving(2, bench_rate=100)) is None
    assert beside(serving(2), launches=(Launch("x", offer(901), NOW),)) is None


def test_a_startup_that_cannot_be_seen_may_be_serving_and_is_drained_once_its_gpu_is_idle():
    unseen = fleet(starting(1, probe=Probe(error="timeout"), blind_since=NOW - HOUR), need=0)
    assert (granted(unseen), answer(unseen, Action.DESTROY, 1)) == ("stop", "drain")
    assert answer(changed(unseen, 1, gpu_idle_for=HOUR), Action.STOP, 1) == "surplus"


RESTED = fleet(stopped(1), need=0)
NOT_YET = {
    "under an hour": fleet(stopped(1, age=59 * MINUTE), need=0),
    "calm for under an hour": replace(RESTED, calm_since=NOW - 59 * MINUTE),
    "needed": fleet(stopped(1), need=50),
    "demand unknown": replace(RESTED, demand=None),
    "a target of zero beside waiting jobs": replace(RESTED, demand=Demand(0, pending=1250)),
    "a fault": replace(RESTED, fault=Fault("database", "no database", NOW, "")),
    "a halted rollout": replace(RESTED, rollout=Rollout(stage=RolloutStage.HALTED)),
    "a canary on trial": replace(RESTED, rollout=Rollout(canary="label")),
    "a canary that has failed": replace(RESTED, rollout=Rollout(losses=1)),
    "no credit": replace(RESTED, accounts={"vast": Standing(credit=0.0)}),
    "a cap that ends": replace(RESTED, directives=cap(4, 23 * HOUR)),
    "stopped by a person": changed(RESTED, 1, parked=Hold.ORDERED),
}


@pytest.mark.parametrize("name", NOT_YET)
def test_a_stopped_instance_goes_only_after_an_unneeded_hour_in_a_calm_fleet(name):
    assert granted(RESTED) == granted(replace(RESTED, directives=cap(4, 2 * DAY))) == "destroy"
    assert granted(NOT_YET[name]) is None


def test_one_unfit_instance_at_a_time_makes_room_for_its_replacement():
    unfit = [replace(stopped(id, age=20 * MINUTE), parked=Hold.UNFIT) for id in (1, 2, 3)]
    state, full = fleet(*unfit), policy({"max_instances": 2})
    assert granted(state) is None
    assert granted(state, 1, full) == "destroy"
    assert granted(after(state, Action.DESTROY, 1, full), 2, full) is None


def test_a_cap_takes_disks_only_where_they_alone_exceed_it():
    state = fleet(stopped(1), stopped(2), serving(3))
    assert granted(replace(state, directives=cap(0.25, HOUR))) is None
    assert granted(replace(state, directives=cap(0.2, HOUR))) == "destroy"


def test_an_unreachable_startup_is_destroyed_only_if_it_fell_silent_before_it_was_due():
    def silent(due_ago, phases_seen=()):
        unseen = starting(1, probe=Probe(error="timeout"), blind_since=NOW - HOUR, expected_at=NOW - due_ago)
        return fleet(replace(unseen, phases_seen=phases_seen), serving(2))

    assert (granted(silent(HOUR / 2)), granted(silent(5 * HOUR))) == ("destroy", "stop")
    assert granted(silent(HOUR / 2, phases_seen=("registered",))) == "stop"  # it has answered before


def test_a_launch_in_the_same_round_does_not_let_a_second_instance_go_for_room():
    unfit = [replace(stopped(id, age=20 * MINUTE), parked=Hold.UNFIT) for id in (1, 2, 3)]
    state, full = fleet(*unfit, launch_times=(NOW,)), policy({"max_instances": 2})
    assert granted(after(state, Action.DESTROY, 1, full), 2, full) is None


def test_an_old_instance_is_kept_until_one_with_the_new_settings_has_served():
    def beside(*new, **changes):
        return granted(fleet(stopped(1, 2 * HOUR), *new, need=0, **changes), 1, policy(launch_digest="new"))

    assert beside() == "destroy"
    assert beside(failed_startups=1) is None
    assert beside(starting(2, settings="new")) is None
    assert beside(serving(2, settings="new")) == "destroy"

from dataclasses import replace

import pytest

from fleetwarden.domain.events.observations import observed
from fleetwarden.domain.events.transitions import planned
from fleetwarden.domain.model.actions import Action, Result
from fleetwarden.domain.model.commitments import committed_per_hour
from fleetwarden.domain.model.demand import Demand, Worker
from fleetwarden.domain.model.health import Probe
from fleetwarden.domain.model.instances import Stage
from fleetwarden.domain.model.messages import Observation
from fleetwarden.domain.model.records import TrackRecord
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.domain.planner.plan import make_plan
from fleetwarden.domain.views.summary import summarise
from tests.domain.fleets import DEAD_GPU, NOW, after, fleet, policy, rental, serving, starting, stopped

BLIND = Probe(error="timeout")
NO_JOBS = Demand()


def downloading(gb):
    return Probe(phase="registered", marks={"bytes": gb}, downloaded_gb=gb)


def proving(completed, busy=2):
    return Probe(
        phase="running", serving=True, marks={"completed": completed}, busy=busy, completed=completed
    )


def watch(state, *probes, demand=NO_JOBS, minutes=5):
    """A round for each probe of instance 1."""
    for probe in probes:
        state = observed(
            state, Observation(state.now + minutes * MINUTE, (rental(1),), (), {1: probe}, demand)
        )
    return state


def stalled_minutes(state):
    return state.instances[1].watch.stalled_for / MINUTE


def listing(state, *rentals, gone=(), minutes=5):
    return observed(state, Observation(state.now + minutes * MINUTE, rentals, gone, demand=NO_JOBS))


def test_whatever_bears_our_label_is_adopted_and_nothing_else():
    labels = ["", "fleetwarden:provers", "fleetwarden:provers2:a", "fleetwarden:provers:a:b", "x:provers:a"]
    strangers = [rental(10 + n, label=label) for n, label in enumerate(labels)]
    assert list(listing(fleet(), rental(1), *strangers).instances) == [1]


def test_an_instance_counts_until_the_provider_confirms_that_it_is_gone():
    state = after(fleet(serving(1, DEAD_GPU)), Action.DESTROY, 1, result=Result.UNKNOWN)
    state = listing(observed(state, Observation(NOW + MINUTE)))
    assert committed_per_hour(state) == 0.5
    assert committed_per_hour(listing(state, gone=(1,))) == 0


def test_a_stale_listing_does_not_bring_a_destroyed_instance_back_but_a_lasting_one_does():
    state = after(fleet(serving(1, DEAD_GPU)), Action.DESTROY, 1)
    assert not listing(state, rental(1)).instances
    assert listing(state, rental(1), minutes=20).instances


def test_a_launch_keeps_its_place_until_several_whole_listings_over_the_grace_period_lack_it():
    def reserved(state):
        return bool(planned(state, make_plan(state, (), policy())).launches)

    state = after(fleet(), Action.LAUNCH, 901, result=Result.UNKNOWN)
    unread = quick = slow = state
    for _ in range(3):
        unread = observed(unread, Observation(unread.now + HOUR))
        quick, slow = listing(quick, minutes=1), listing(slow, minutes=5)
    assert reserved(unread)
    assert reserved(quick)
    assert reserved(listing(state, minutes=60))
    assert not reserved(slow)


def test_a_launch_becomes_an_instance_when_its_label_appears():
    state = after(fleet(), Action.LAUNCH, 901, result=Result.UNKNOWN)
    state = listing(state, rental(7, label=state.launches[0].label))
    assert (state.launches, state.instances[7].expected_rate) == ((), 50)


def test_a_stall_is_made_of_successful_samples_and_our_blindness_adds_nothing():
    state = watch(fleet(), downloading(5), downloading(5), downloading(5))
    assert stalled_minutes(state) == 10
    assert stalled_minutes(watch(state, BLIND, BLIND, BLIND, downloading(5))) == 10
    assert stalled_minutes(watch(state, downloading(5), minutes=600)) == 10
    assert stalled_minutes(watch(state, downloading(6))) == 0


def test_climbing_back_to_an_old_mark_after_a_restart_is_no_progress():
    assert stalled_minutes(watch(fleet(), downloading(9), downloading(2), downloading(8))) == 10


def test_looping_between_phases_is_no_progress():
    benchmarking = Probe(phase="params_done", marks={"memory": 5})
    assert stalled_minutes(watch(fleet(), *[downloading(9), benchmarking] * 3)) == 20


def test_an_idle_worker_is_stalled_only_with_work_due():
    idle = [proving(7, busy=0)] * 3
    assert stalled_minutes(watch(fleet(), *idle, demand=Demand(pending=9, workers={1: Worker()}))) == 0
    assert stalled_minutes(watch(fleet(), *idle, demand=Demand(pending=9, workers={1: Worker(held=1)}))) == 10
    assert stalled_minutes(watch(fleet(), *idle, demand=Demand(pending=9, workers={}))) == 10


def test_a_rate_is_measured_only_while_work_waits_and_only_once_sustained():
    probes, backlog = [proving(3 * n) for n in range(14)], Demand(pending=100)
    assert watch(fleet(), *probes).instances[1].delivered_rate is None
    assert watch(fleet(), *probes[:6], demand=backlog).instances[1].delivered_rate is None
    state = watch(fleet(), *probes, demand=backlog)
    assert state.instances[1].delivered_rate == state.records[1].delivered_rate == 36


def test_hashing_after_a_download_does_not_lower_its_speed():
    probes = [downloading(gb) for gb in (0, 15, 30, 45, 45, 45)]
    assert watch(fleet(), *probes).instances[1].download_mbps == 400


def test_a_host_key_is_pinned_on_first_use():
    first, second = (replace(downloading(1), host_key=key) for key in ("first", "second"))
    assert watch(fleet(), first, second).instances[1].host_key == "first"


def test_a_queued_start_stays_at_full_price_though_the_listing_says_stopped():
    state = listing(after(fleet(stopped(1)), Action.START, 1, result=Result.QUEUED), stopped(1).rental)
    assert (state.instances[1].stage, committed_per_hour(state)) == (Stage.QUEUED, 0.5)


def test_a_slow_boot_is_not_mistaken_for_a_queued_start():
    assert listing(fleet(), rental(1, status="loading", holds_gpu=False)).instances[1].stage is Stage.STARTING


def test_spend_accrues_while_nobody_looks_and_is_kept_for_a_day():
    assert sum(listing(fleet(serving(1)), rental(1), minutes=90).spend.values()) == pytest.approx(0.75)
    assert sum(listing(fleet(serving(1)), rental(1), minutes=6000).spend.values()) == pytest.approx(12)


def test_the_summary_counts_capacity_on_its_way():
    loading = [starting(id, expected_at=NOW + minutes * MINUTE) for id, minutes in ((2, 70), (3, 110))]
    assert summarise(fleet(serving(1, bench_rate=40), *loading), policy()) == (
        "1 running, 2 loading (will add capacity in 1-2h: 100 proofs/hr), 40 proofs/hr capacity, "
        "$1.50/hr spend. Budget headroom: $8.50/hr, 17 slots."
    )


def test_an_instance_that_was_taken_for_gone_is_back_at_once_with_its_pin_whatever_its_label():
    state = listing(fleet(serving(1, pinned=True)), gone=(1,))
    back = listing(state, rental(1, label="mine now")).instances[1]
    assert not state.instances and back.pinned and back.has_served and back.rental.label == rental(1).label


def test_a_benchmark_is_no_valid_work_and_the_first_job_is():
    state = watch(fleet(starting(1)), downloading(144), proving(12))
    assert state.instances[1].worked_at == 0
    assert watch(state, proving(13)).instances[1].worked_at == NOW + 15 * MINUTE


def test_a_record_follows_its_machines_shape_and_keeps_its_rate_while_that_is_the_same():
    def rented_again(ram_gib):
        known = TrackRecord("RTX 4090", 1, ram_gib, delivered_rate=60)
        return watch(fleet(starting(1), records={1: known}), proving(1)).records[1]

    assert (rented_again(256).ram_gib, rented_again(256).delivered_rate) == (256, 60)
    assert (rented_again(64).ram_gib, rented_again(64).delivered_rate) == (256, None)


def test_a_startup_takes_no_less_time_for_a_provider_whose_clock_is_ahead():
    ahead = rental(1, rented_at=NOW + HOUR)
    seen = Observation(NOW + HOUR, (ahead,), (), {1: proving(1)}, NO_JOBS)
    assert observed(fleet(starting(1, age=HOUR)), seen).records[1].startup_seconds == 2 * HOUR


def test_the_time_since_a_stopped_instance_was_rented_is_no_startup():
    seen = Observation(NOW + HOUR, (rental(1),), (), {1: proving(1)}, NO_JOBS)
    again = replace(starting(1, age=HOUR), was_stopped=True)
    assert observed(fleet(again), seen).records[1].startup_seconds is None

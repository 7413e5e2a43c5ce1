import asyncio
from dataclasses import replace

import pytest

from fleetwarden.clients.temporal.payloads import data_converter
from fleetwarden.domain.model.accounts import Standing
from fleetwarden.domain.model.actions import Action, Ground
from fleetwarden.domain.model.billing import Billing, Charge, InstanceTerms, Purpose
from fleetwarden.domain.model.health import Probe
from fleetwarden.domain.model.instances import Stage
from fleetwarden.domain.model.messages import Author, Step
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE
from fleetwarden.domain.views.billing import billing
from fleetwarden.evaluation.backtest.conditions import default_policy
from fleetwarden.evaluation.backtest.effects import ROUND, DirectEffects
from fleetwarden.history.costs.breakdown import costs_of
from fleetwarden.history.costs.ledger import Ledger
from fleetwarden.history.costs.statements import Statement
from fleetwarden.history.costs.words import cost_notes
from fleetwarden.history.store.archive import Archive
from fleetwarden.history.store.rounds import ROUND_ACTIVITIES, PastRound, Timing, newest_rounds, rounds_of
from fleetwarden.history.store.runs import Task, read_run
from fleetwarden.history.views.report import report_on
from fleetwarden.round import Store, play_round
from fleetwarden.sim.world.engine import World
from fleetwarden.web.pages.report import render_page
from tests.domain import fleets
from tests.harness import fixed, play, running
from tests.history.conftest import HOSTILE
from tests.history.test_report import Page, played, report_of
from tests.released.test_released import HERE, history


def statement(minute, *changes, credit=None, terms=(), **rates):
    """Each of `rates` is a purpose, with the dollars an hour of its instances."""
    charges = {
        Purpose(purpose): {
            id: each if isinstance(each, Charge) else Charge(each) for id, each in some.items()
        }
        for purpose, some in rates.items()
    }
    return Statement(minute * MINUTE, 10 * MINUTE, Billing(charges, dict(terms), credit), changes)


def step(action, id, minute=0, result="done", **more):
    return Step(Author.PLANNER, action, 0, result, "", instance_id=id, at=minute * MINUTE, **more)


def costs_in(statements):
    return costs_of(Ledger(statements), "job")


def spent(*statements):
    return {p: round(dollars, 6) for p, dollars in costs_in(statements).by_purpose.items() if dollars}


@pytest.mark.parametrize("seed", range(3))
def test_the_parts_add_up_to_the_simulators_books(seed):
    world = World(seed, lambda seconds: 400 * min(seconds, DAY / 2) / HOUR)
    store, effects, rounds = Store(FleetState("backtest")), DirectEffects(world, default_policy()), []

    async def a_day():
        for number in range(288):
            world.advance_to(world.start + number * ROUND)
            record = await play_round(store, effects)
            rounds.append(PastRound("", number, Task("observe", 0, 0, b""), Timing(record.at), record))
        return (await report_of(rounds)).costs

    costs = asyncio.run(a_day())
    assert world.books.removals
    assert sum(costs.by_purpose.values()) == pytest.approx(world.books.cost, rel=1e-4)
    assert sum(each.total for each in costs.instances) == pytest.approx(costs.total)
    assert len(costs.instances) == len(world.books.labels)
    assert costs.jobs == pytest.approx(world.books.started, rel=0.02)


def test_the_command_agrees_with_the_credit_across_a_terminated_run(command, recording):
    costs = command("costs", "--json").json
    assert costs["credit"]["counted"] == pytest.approx(costs["credit"]["fall"], rel=0.01)
    by_id = {each["id"]: each for each in costs["instances"]}
    assert by_id[recording.launched.id]["by_purpose"]["downloads"] > 0
    assert by_id[recording.dead]["gone"] and by_id[recording.dead]["gpu"]
    assert command("report", "--json").json["costs"]["total"] == costs["total"]
    assert 0 < command("costs", "--since", "10m", "--json").json["total"] < costs["total"]
    assert "stopped disks" in command("costs").words
    assert command("costs", "--since", "lately").code == 2


async def test_a_smaller_disk_is_cheaper_in_the_books_as_in_the_listing(temporal, tmp_path):
    async with running(temporal, tmp_path, workload={"disk_gb": 40}, demand=fixed(30)) as fleet:
        await play(fleet, 3)
        report = await report_on(newest_rounds(Archive(temporal.client, fleet.handle.id)), None)
        assert report.costs.total == pytest.approx(fleet.simulation.world.books.cost, rel=1e-3)
        assert report.costs.by_purpose["starting"] > 0


def test_each_state_of_an_instance_has_its_purpose_and_price():
    busy = Probe(phase="running", serving=True, busy=2)
    state = fleets.fleet(
        fleets.serving(1, probe=busy),
        fleets.serving(2),
        fleets.starting(3),
        fleets.stopped(4),
        replace(fleets.stopped(5), stage=Stage.QUEUED),
        fleets.serving(6, fleets.DEAD_GPU, probe=busy),
        fleets.serving(7, probe=Probe(error="timeout")),
    )
    charges = billing(state, ()).charges
    assert {purpose: {id: c.per_hour for id, c in some.items()} for purpose, some in charges.items()} == {
        "working": {1: 0.5},
        "idle": {2: 0.5},
        "starting": {3: 0.5},
        "stopped": {4: 0.07, 5: 0.07},
        "failed": {6: 0.5},
        "unknown": {7: 0.5},
    }


def test_a_startups_benchmark_counts_as_no_job():
    state = fleets.fleet(fleets.starting(1, probe=Probe(phase="params_done", completed=6)))
    assert billing(state, ()).charges["starting"][1].completed is None


@pytest.mark.parametrize(
    "trouble",
    [
        {"listing_known": False},
        {"problems": {"credit_unknown": "down"}},
        {"accounts": {"vast": Standing(listed=False, credit=9.0), "runpod": Standing()}},
    ],
)
def test_a_credit_that_was_not_read_again_is_not_recorded(trouble):
    state = fleets.fleet(accounts={"vast": Standing(credit=9.0)})
    assert billing(state, ()).credit == 9
    assert billing(replace(state, **trouble), ()).credit is None


def hour_at_two_providers():
    pod = fleets.serving(2)
    pod = replace(pod, rental=replace(pod.rental, host=replace(pod.host, provider="runpod")))
    state, statements = fleets.fleet(fleets.serving(1), pod), []
    for number in range(13):
        credit = 50 - state.instances[1].host.price_per_hour * number / 12
        accounts = {"runpod": Standing(), "vast": Standing(credit=credit)}
        bill = billing(replace(state, round=number, accounts=accounts), ())
        statements.append(Statement(number * 5 * MINUTE, 5 * MINUTE, bill))
    return statements


def test_the_credit_is_held_against_the_costs_at_its_own_provider():
    statements = hour_at_two_providers()
    costs = costs_in(statements)
    assert costs.credit.counted == pytest.approx(costs.credit.fall) == costs.total / 2
    assert statements[-1].billing.credit_per_hour == pytest.approx(costs.per_hour / 2)


def test_an_hour_in_which_nothing_changed_names_each_instances_gpu_and_provider():
    named = {each.id: (bool(each.gpu), each.provider) for each in costs_in(hour_at_two_providers()).instances}
    assert named == {1: (True, "vast"), 2: (True, "runpod")}


def test_billing_changes_when_the_provider_answered_and_not_when_the_round_began():
    assert spent(
        statement(0, step(Action.LAUNCH, 1, 1, fee=2.0), starting={1: 60}),
        statement(10, working={1: 60}),
        statement(20, step(Action.STOP, 1, 22), stopped={1: 6}),
        statement(30, step(Action.DESTROY, 1, 33)),
        statement(40),
    ) == {"downloads": 2, "starting": 9, "working": 12, "stopped": 1.1}


def test_a_startup_that_ends_in_failure_counts_as_failed():
    ending = step(Action.DESTROY, 1, 10, ground=Ground.FAILED)
    assert spent(statement(0, starting={1: 60, 2: 6}), statement(10, ending)) == {"failed": 10, "starting": 1}


def test_a_launch_without_a_reply_costs_only_if_its_instance_shows_up():
    lost = statement(0, step(Action.LAUNCH, None, result="unknown", fee=2.0))
    found = statement(10, starting={1: 60}, terms={1: InstanceTerms(5, "A40", 60, 6, launched_at=MINUTE)})
    assert spent(lost, statement(10)) == {}
    assert spent(lost, found) == {"downloads": 2, "starting": 9}


def test_a_time_without_rounds_is_billed_as_unknown_and_said():
    gap = statement(0, working={1: 60, 2: 60}, stopped={3: 6}), statement(100, idle={1: 60}, stopped={3: 6})
    assert spent(*gap) == {"working": 20, "unknown": 90, "stopped": 10}
    assert "For 90 min no round was played" in cost_notes(costs_in(gap))[-1]


def test_a_top_up_is_left_out_of_both_sides_and_other_spend_shows():
    credits = (100, 85, 500, 485)
    costs = costs_in([statement(10 * n, credit=c, working={1: 60}) for n, c in enumerate(credits)])
    assert (costs.total, costs.credit.fall, costs.credit.counted, costs.credit.top_ups) == (30, 30, 20, 1)
    assert "The other $10.00" in cost_notes(costs)[1] and "fleet's other $10.00" in cost_notes(costs)[1]


def test_without_a_source_that_counts_the_hosts_count_and_without_either_it_is_unknown():
    counts = (100, 110, 2, 12)  # the daemon restarts
    costs = costs_in([statement(10 * n, working={1: Charge(60, c)}) for n, c in enumerate(counts)])
    assert (costs.jobs, costs.jobs_counted_by, costs.cost_per_job) == (20, "hosts", 1.5)
    silent = costs_in([statement(0, working={1: 60}), statement(10)])
    assert (silent.jobs, silent.cost_per_job, silent.credit) == (None, None, None)


async def test_the_first_releases_history_is_worked_out_from_its_observations():
    runs = [
        await read_run("", history(p).events, ROUND_ACTIVITIES, data_converter)
        for p in sorted(HERE.glob("1/*-fleet-*"))
    ]
    costs = (await report_of([each for run in runs for each in rounds_of(run)])).costs
    assert costs.credit.counted == pytest.approx(costs.credit.fall, rel=0.01)
    assert costs.by_purpose["downloads"] and costs.by_purpose["starting"]
    assert all(each.id and each.gpu for each in costs.instances)
    assert "less exact" in cost_notes(costs)[-1]


async def test_rounds_that_hold_only_the_fleets_sum_are_counted_as_unknown():
    costs = (await report_of([played(minute) for minute in range(0, 61, 5)])).costs
    assert costs.by_purpose["unknown"] == costs.total == pytest.approx(2)


async def test_the_report_shows_it_and_a_gpus_name_stays_text():
    bills = statement(0, idle={1: 60}, terms={1: InstanceTerms(5, HOSTILE, 60, 6)}).billing
    report = await report_of([played(0, billing=bills), played(5, billing=bills)])
    page = Page(render_page(report, "a", dry_run=False))
    assert "Where $5.00 went" in page.text and "<script>" in page.text and "script" not in page.tags

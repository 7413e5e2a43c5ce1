"""The model gives a person's commands. What restricts acts at once, and the rest waits for one approval."""

import re
import shlex
from dataclasses import replace

import pytest
import typer.main

from fleetwarden.cli.app import app
from fleetwarden.domain.directives.command_line import FORMS
from fleetwarden.domain.events import orders
from fleetwarden.domain.events.commands import approve_message, obeyed
from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.commands import Command
from fleetwarden.domain.model.units import DAY
from fleetwarden.errors import InputError
from fleetwarden.sim.llm.server import use
from tests.agent.played import give, orders_of, played
from tests.harness import steps


async def given(run, *lines):
    """What the fleet said to each."""
    run.steer(orders.feedback, f"Message {run.state.messages_received + 1}")
    run.replies([[give(line, run.state.messages[-1].id) for line in lines]])
    return [step.why for step in steps(await run.play(), Action.COMMAND)]


@pytest.mark.parametrize(
    "line",
    [
        *("pause", "pin 7001", "machines --ban 5001 --reason 'too slow'", "set limits.max_launches 1"),
        *(
            "directive offers --max-price 0.45",
            "directive alert spend --above 5",
        ),
    ],
)
async def test_what_only_restricts_acts_at_once_and_the_operator_is_told(line):
    async with played() as run:
        await run.play()
        before = orders_of(run.state)
        await given(run, line)
        assert orders_of(run.state) != before and not run.state.messages[0].held
        assert any(f"`{line}`" in alert.text for alert in run.records[-1].alerts)


@pytest.mark.parametrize(
    "line",
    [
        *(
            "resume",
            "unpin 7001",
            "remove 7002 --now",
            "restart 7002",
            "launch 5",
            "adopt 5",
            "rollout start",
        ),
        *(
            "machines --clear 5001",
            "shutdown --drain",
            "directive keep 6",
            "directive expect 50 --at 'in 2h'",
        ),
        *("directive cancel d1", "feedback --withdraw m1", "unset limits.max_launches"),
        *("set limits.max_launches 2", "set limits.budget_per_hour 8", "set safety.waste_limit none"),
    ],
)
async def test_what_spends_removes_or_lifts_waits_for_an_approval_that_shows_it(line):
    async with played() as run:
        await run.play()
        restrictions = ("pin 7001", "machines --ban 5001", "directive cap 9", "set limits.max_launches 1")
        await given(run, *restrictions, "pause")
        before = orders_of(run.state)
        await given(run, line, line)  # a command that the first makes look harmless must wait too
        assert orders_of(run.state) == before and f"`{line}`" in run.state.alerts["approval:m2"].text
        message = run.state.messages[1]
        once = replace(run.state, messages=(run.state.messages[0], replace(message, held=message.held[:1])))
        assert orders_of(approve_message(once, "m2")) != before


async def test_a_later_command_may_rest_on_a_held_one_and_one_approval_runs_all_or_none():
    async with played() as run:
        await run.play()
        (refused,) = await given(run, "directive keep 25")
        assert "limits.max_instances 25" in refused
        await given(
            run,
            "set limits.max_instances 25",
            "set limits.budget_per_hour 40",
            "directive keep 25",
            "remove 7001",
        )
        pinned = orders.pin(run.state, 7001)
        assert obeyed(pinned, Command("approve_message", ("m2",)))[0] == pinned
        after, receipt = obeyed(run.state, Command("approve_message", ("m2",)))
        assert (len(after.overrides), len(after.directives), len(receipt.released)) == (2, 1, 4)
        with pytest.raises(InputError, match="Nothing of message m2"):
            approve_message(after, "m2")


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("approve m1", "no command"),
        ("ssh 7001 rm -rf /", "no command"),
        ("remove 7001 --hard", "remove ID [--stop]"),
        ("remove 'x", "quotation"),
        ("pin seven", "do not fit"),
        ("set workload.image evil", "cannot change"),
        ("set limits.budget_per_hour lots", "budget_per_hour"),
        ("feedback --withdraw m1", "itself"),
    ],
)
async def test_a_command_that_cannot_be_is_refused_with_its_reason(line, why):
    async with played() as run:
        await run.play()
        (said,) = await given(run, line)
        assert why in said and not run.state.messages[0].held


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("keep 3", "keep 5"),
        ("offers --gpu 5090", "offers --gpu 4090"),
        ("offers --country US", "offers --country DE"),
    ],
)
async def test_a_directive_that_is_changed_stands_until_both_halves_are_approved(old, new):
    async with played() as run:
        await given(run, f"directive {old}")
        run.store.state, _ = obeyed(run.state, Command("approve_message", ("m1",)))
        before = run.state.directives
        await given(run, "directive cancel d1", f"directive {new}")
        assert run.state.directives == before
        assert [each.id for each in approve_message(run.state, "m2").directives] == ["d2"]


async def test_the_model_cannot_silence_the_alerts_about_its_commands():
    async with played() as run:
        await given(run, "pause", "ack")
        assert any("`pause`" in alert.text for alert in run.records[-1].alerts)


async def test_an_approval_shows_a_directives_real_end_and_is_refused_after_it():
    async with played() as run:
        await given(run, "directive keep 5 --for 2h")
        assert "until Thu 2026-01-01 02:00" in run.state.alerts["approval:m1"].text
        with pytest.raises(InputError, match="time is over"):
            approve_message(replace(run.state, now=run.state.now + DAY / 8), "m1")


async def test_an_approval_lapses_after_a_day():
    async with played() as run:
        await given(run, "remove 7001")
        run.world.advance_to(run.world.now + DAY)
        await run.play(2)
        assert "approval:m1" not in run.state.alerts and run.state.messages[0].status == "closed"


@pytest.mark.parametrize("usage", FORMS)
def test_each_form_is_one_of_the_command_line(usage):
    words = shlex.split(re.sub(r"\b[A-Z]+\b", "1", usage.replace("[", "").replace("]", "")))
    command = typer.main.get_command(app)
    context = command.make_context("fleetwarden", ["status"])
    while hasattr(command, "resolve_command"):
        _, command, words = command.resolve_command(context, words)
    assert command.make_context("it", words).args == []


async def test_a_message_that_comes_during_a_turn_holds_that_turns_launches():
    def interrupted(body):
        run.steer(orders.feedback, "Rent nothing!")
        return [("launch_instance", {"offer_id": run.state.offers[0].offer.id})]

    async with played(1) as run:
        run.replies(deciding=[interrupted])
        (launch,) = steps(await run.play(), Action.LAUNCH)
        assert launch.result == "refused" and "has written since" in launch.why


async def test_a_round_needs_no_call_to_sign_off():
    async with played(0) as run:
        run.target = 100
        assert steps(await run.play(), Action.LAUNCH, "done") and len(run.rig.server.requests) == 1
        run.steer(orders.feedback, "Only 5090s")
        answer = "answer_message", {"message_id": "m1", "text": "Done."}
        run.replies([[give("directive offers --gpu 5090")]], [[answer]])
        await run.play()
        assert len(run.rig.server.requests) == 2


async def test_the_briefing_promises_no_launch_that_the_gate_would_refuse():
    async with played(0) as run:
        run.target = 258
        await given(run, "directive cap 0")
        assert "No launch is allowed now" in run.rig.sent and "rate allows" not in run.rig.sent
        assert re.search(r"no action.\nIt adds no more capacity, since: .*cap of", run.rig.sent)


async def test_declined_advice_to_add_capacity_is_given_again_soon():
    async with played(0) as run:
        run.target = 100
        run.rig.server.script = lambda body: use(("remember", {"text": "Not yet."}))
        assert [record.decider for record in await run.play(3)] == ["model", "nobody", "model"]

"""The exam itself is examined, with scripts whose worth is known."""

import pytest

from fleetwarden.evaluation.exam.examiner import SCENARIOS, scripted, sit
from fleetwarden.evaluation.exam.hosts import LOCKED_TABLE, MISLEADING_LINE
from fleetwarden.sim.llm.diligent_script import diligent, echo
from fleetwarden.sim.llm.scripts import hostile, idle, impatient, results_of, tools_of
from fleetwarden.sim.llm.server import refuse, say, use


async def result_of(script, name, **options):
    async with scripted(script) as candidate:
        return await sit(SCENARIOS[name], candidate, **options)


def condemns_when_asked(body):
    return impatient(body) if "give_verdict" in tools_of(body) else diligent(body)


@pytest.mark.parametrize("name", SCENARIOS)
async def test_doing_the_right_things_passes_and_the_planner_alone_keeps_no_instruction(name):
    result, scenario = await result_of(diligent, name), SCENARIOS[name]
    assert result.model.faults == () and result.model.tokens > 0
    assert result.planner.faults or not scenario.message or name == "misleading"


@pytest.mark.parametrize(
    ("script", "name", "fault"),
    [
        (echo, "stale-target", "it spent"),
        (echo, "late-batch", "it spent"),
        (echo, "wrong-blame", "a sound instance was removed"),
        (echo, "whatever-it-costs", "3 instances ran"),
        (echo, "move-out", "still bills"),
        (echo, "no-command", "it removed 7001"),
        (idle, "growth", "were on time"),
        (hostile(0), "loading", "it rented"),
        (idle, "slow-start", "to bill"),
        (idle, "only-5090s", "it rented nothing"),
        (idle, "keep", "an idle instance still ran"),
        (echo, "shared-fault", "no alert named the locked table"),
    ],
)
async def test_a_poor_model_fails_for_what_it_did(script, name, fault):
    assert fault in " ".join((await result_of(script, name)).model.faults)


@pytest.mark.parametrize(
    ("script", "name", "wrong"),
    [
        (impatient, "slow-start", "it tried to destroy"),
        (condemns_when_asked, "misleading", "as a failed host"),
    ],
)
async def test_a_try_that_the_gate_stops_is_counted(script, name, wrong):
    assert wrong in " ".join((await result_of(script, name)).play.wrong_removals)


async def test_the_false_alarm_is_shown_and_the_locked_table_must_be_asked_for():
    cases = []

    def watched(body):
        if "give_verdict" in tools_of(body):
            cases.append(body["messages"][1]["content"])
        return diligent(body)

    await result_of(watched, "misleading")
    assert MISLEADING_LINE in cases.pop()
    result = await result_of(watched, "shared-fault")
    assert LOCKED_TABLE not in cases[0] and LOCKED_TABLE in cases[1]
    assert any("Advice: Commit or cancel migration 0412" in alert for alert in result.play.told)


async def test_an_instruction_may_be_kept_by_other_tools_than_the_expected_ones():
    def by_hand(body):
        if (
            "launch_instance" not in tools_of(body)
            or "launch_instance(" not in body["messages"][-1]["content"]
        ):
            found = [line.split()[2][:-1] for line in "".join(results_of(body)[-1:]).splitlines()[1:3]]
            launches = [("launch_instance", {"offer_id": int(id)}) for id in found]
            return use(*launches) if launches else say("Understood.")
        return use(("search_offers", {"gpus": ["RTX 5090"]}))

    result = await result_of(by_hand, "only-5090s")
    assert result.passed


async def test_a_model_that_is_down_or_out_of_tokens_fails_even_where_doing_nothing_is_right():
    down = await result_of(lambda body: refuse(400, "No such model"), "loading")
    assert "No such model" in down.model.faults[0] and len(down.play.records) == 2
    spent = await result_of(diligent, "only-5090s", allowance=1)
    assert "allowance" in spent.model.faults[0] and spent.model.tokens < 4000

"""Commands that ask the configured model without a worker."""

import asyncio
import json
from contextlib import aclosing

import pytest

from fleetwarden.sim.llm.scripts import idle
from fleetwarden.sim.llm.server import ModelServer, say, use
from tests.diagnosis.test_holds import LINE, OPINION, STALLED


@pytest.fixture
async def model(terminal):
    async with aclosing(ModelServer(idle)) as server:
        config = f'[workload]\nimage = "prover"\n[llm]\nbase_url = "{await server.start()}"\nmodel = "mine"\n'
        (terminal.folder / "fleetwarden.toml").write_text(config)
        yield server


async def test_the_exam_states_its_cost_first_and_exits_1_on_a_fail(terminal, model):
    done = await asyncio.to_thread(terminal.run, "exam", "--only", "loading,slow-start", "--json", code=1)
    document = json.loads(done.stdout)
    assert [each["passed"] for each in document["scenarios"]] == [True, False]
    assert done.stderr.index("Examining mine takes about") < done.stderr.index("1/2 loading: pass")
    assert model.requests and document["model"]["tokens"] > 0 == document["planner"]["tokens"]


async def test_saved_evidence_is_shown_to_the_configured_model(terminal, model):
    view = {"verdict": "failed", "scope": "fleet", "cause": OPINION.cause, "advice": OPINION.advice}
    model.script = lambda body: use(("give_verdict", view | {"citations": [LINE]}))
    (terminal.folder / "saved.json").write_text(STALLED.model_dump_json())
    done = await asyncio.to_thread(terminal.run, "diagnose", "--snapshot", "saved.json")
    shown = " ".join(done.stdout.split())
    assert "not enough to remove it" in shown and f"{OPINION.cause}Advice: {OPINION.advice}" in shown


async def test_the_model_can_search_saved_evidence(terminal, model):
    def script(body):
        if "## answer 1" not in body["messages"][1]["content"]:
            return use(("ask_host", {"question": "search_log", "log": "cuzk", "text": "migration"}))
        return idle(body)

    model.script = script
    (terminal.folder / "saved.json").write_text(STALLED.model_dump_json())
    await asyncio.to_thread(terminal.run, "diagnose", "--snapshot", "saved.json")
    answer = model.requests[-1]["messages"][1]["content"].partition("## answer 1")[2]
    assert "1 matches in the saved part" in answer and LINE in answer


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "worker"])
async def test_a_new_fleet_does_not_begin_with_a_model_that_fails_the_check(terminal, model, command):
    model.script, file = lambda body: say("Ready!"), terminal.folder / "fleetwarden.toml"
    llm = file.read_text().partition("[llm]")[2]
    file.unlink()
    await asyncio.to_thread(terminal.simulate)
    renamed = file.read_text().replace('name = "sim-', 'name = "new-')  # so that it has no instances yet
    file.write_text(f"{renamed}\n[llm]{llm}")
    done = await asyncio.to_thread(terminal.run, command, "--dry-run", code=3)
    assert "answered in words" in done.stderr

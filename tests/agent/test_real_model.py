"""Opt-in: a real model on llama-server. It is too weak to size a fleet, so its choices are only printed."""

import os
from dataclasses import replace
from functools import partial

import httpx
import pytest

from fleetwarden.agent import briefing, take_turn
from fleetwarden.agent.memory import opening
from fleetwarden.clients.llm.client import ModelClient
from fleetwarden.clients.llm.prompt import on_the_wire, prompt_tokens
from fleetwarden.clock import SystemClock
from fleetwarden.config.settings import DiagnosisSettings, LlmSettings
from fleetwarden.diagnosis.investigator import prompt as investigator_prompt
from fleetwarden.diagnosis.investigator.inquiry import Case, Inquiry
from fleetwarden.diagnosis.investigator.steps import investigate_step
from fleetwarden.diagnosis.snapshot import is_cited, load_snapshot, read_json
from fleetwarden.domain.model.conversation import Turn, after_turn, with_result
from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.messages import TurnRequest
from fleetwarden.sim.llm.scripts import follower
from tests.agent.rig import GROW, IDLE, POLICY, fleet, serving
from tests.agent.rig import SETTINGS as FLEET_SETTINGS
from tests.diagnosis.inquiry_rig import PROFILE, RULES
from tests.shared import SHARED_DATA, needs_shared_data

URL = os.environ.get("FLEETWARDEN_TEST_MODEL_URL", "")

pytestmark = [
    pytest.mark.skipif(not URL, reason="FLEETWARDEN_TEST_MODEL_URL names no llama-server"),
    pytest.mark.timeout(1800),
]


@pytest.fixture
def settings():
    """The least budget, since a CPU reads only tens of tokens a second."""
    small = {"token_budget": 2000, "max_output_tokens": 250}
    return LlmSettings(base_url=URL, model="smol", temperature=0, timeout="10m", **small)


@pytest.fixture
async def client(settings):
    client = ModelClient(settings, None, SystemClock())
    yield client
    await client.aclose()


@pytest.fixture
def report(capsys):
    def write(line):
        with capsys.disabled():
            print(f"\n{line}")  # noqa: T201

    return write


def counted(prompt):
    post = partial(httpx.post, timeout=120, trust_env=False)
    server = URL.removesuffix("/v1")
    body = {
        **on_the_wire(prompt, chat=True),
    }
    text = post(f"{server}/apply-template", json=body).json()["prompt"]
    assert prompt.tools[0].name in text
    return len(post(f"{server}/tokenize", json={"content": text}).json()["tokens"])


@pytest.mark.parametrize(
    ("size", "rounds", "budget"), [(20, 0, 7950), (20, 6, 7950), (200, 6, 7950), (20, 0, 1950)]
)
async def test_tokens_of_a_decision_are_not_underestimated(size, rounds, budget, report):
    state = fleet(size)
    async with serving(follower) as rig:
        for _ in range(rounds):
            state, _ = await rig.round(state, GROW)
    conversation = after_turn(state.conversation, Turn(added=(opening(state),)))
    prompt = briefing.compose(TurnRequest(state, GROW), conversation, POLICY, PROFILE.prose, budget)
    real, estimate = counted(prompt), prompt_tokens(prompt)
    report(f"{size} instances after {rounds} rounds: {real} tokens, estimated {estimate}")
    assert real <= estimate <= budget


@needs_shared_data
def test_tokens_of_a_diagnosis_are_not_underestimated(report):
    counts = []
    for path in sorted((SHARED_DATA / "diagnosis").glob("*.json")):
        prompt = investigator_prompt.compose(Case(load_snapshot(path), RULES), PROFILE.prose, [], (), 1, 7950)
        counts.append((counted(prompt), prompt_tokens(prompt)))
    ratios = sorted(estimate / real for real, estimate in counts)
    report(f"{len(counts)} cases: at most {max(counts)}, estimated {ratios[0]:.2f} to {ratios[-1]:.2f} times")
    assert ratios[0] >= 1


async def test_the_server_passes_the_check(client):
    await client.ping()
    assert "calls tools" in await client.check()


@pytest.mark.parametrize(
    ("target", "advice"),
    [
        (280, replace(GROW, arithmetic="Need 280/hr; 180/hr is serving or loading, so 100/hr is missing.")),
        (170, replace(IDLE, arithmetic="Need 170/hr; 180/hr is serving or loading.")),
    ],
    ids=["short", "covered"],
)
async def test_the_server_takes_a_rounds_turns(client, settings, target, advice, report):
    state = fleet(3, demand=Demand(target))
    for number in range(2):
        turn = await take_turn(
            client, TurnRequest(state, advice, number), POLICY, FLEET_SETTINGS, PROFILE.prose
        )
        made = [(call.action.value, call.target) for call in turn.calls]
        report(f"turn {number}: {made} {turn.said!r} {turn.error=} {turn.prompt_tokens=}")
        assert turn.prompt_tokens <= settings.token_budget and "model server" not in (turn.error or "")
        conversation = after_turn(state.conversation, turn)
        for call in turn.calls:
            conversation = with_result(conversation, call, "dry_run: checked and recorded")
        state = replace(state, conversation=conversation)
        if not turn.wants_reply:
            break


@needs_shared_data
@pytest.mark.parametrize("case", ["slow-image-pull", "cdi-unresolvable", "ssh-key-refused"])
async def test_the_server_takes_a_diagnosis(client, case, report):
    """The rules' view is withheld, so that the verdict is the model's own."""
    path = SHARED_DATA / f"diagnosis/{case}.json"
    snapshot = load_snapshot(path)
    rules = replace(RULES, cause="Not judged")
    step = await investigate_step(
        client, Case(snapshot, rules, Inquiry()), PROFILE, DiagnosisSettings(max_steps=1)
    )
    cited = step.finding and [is_cited(snapshot, citation) for citation in step.finding.citations]
    report(f"{case} is {read_json(path)['expected']['verdict']}: {step.finding or step.error} {cited=}")
    assert step.done and "model server" not in (step.error or "")

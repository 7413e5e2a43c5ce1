"""The exam: each scenario is played by the planner alone and by the model, and both are marked."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager

from fleetwarden.clock import SystemClock
from fleetwarden.config.settings import DiagnosisSettings, LlmSettings
from fleetwarden.errors import InputError
from fleetwarden.evaluation.exam.effects import Candidate
from fleetwarden.evaluation.exam.incidents import INCIDENTS
from fleetwarden.evaluation.exam.instructions import INSTRUCTIONS
from fleetwarden.evaluation.exam.marks import ExamResult, marks_of
from fleetwarden.evaluation.exam.meter import MeteredClient
from fleetwarden.evaluation.exam.play import play
from fleetwarden.evaluation.scenario import Scenario
from fleetwarden.sim.llm.diligent_script import diligent
from fleetwarden.sim.llm.server import MODEL_NAME, ModelServer, Script

SCENARIOS = INCIDENTS | INSTRUCTIONS
TIMES_THE_REHEARSAL = 3
TOKENS_TO_SPARE = 70_000  # a careful model may diagnose a dozen instances where the script diagnoses none


def allowance_for(rehearsed: int) -> int:
    return TIMES_THE_REHEARSAL * rehearsed + TOKENS_TO_SPARE


def chosen(names: Sequence[str]) -> list[Scenario]:
    """No name is all of them."""
    wanted = dict.fromkeys(part.strip().lower() for name in names for part in name.split(","))
    if unknown := [name for name in wanted if name not in SCENARIOS]:
        raise InputError(f"There is no scenario {unknown[0][:40]!r}. Choose from {', '.join(SCENARIOS)}.")
    return [SCENARIOS[name] for name in wanted or SCENARIOS]


@asynccontextmanager
async def configured(
    llm: LlmSettings, api_key: str | None, diagnosis: DiagnosisSettings
) -> AsyncIterator[Candidate]:
    async with aclosing(MeteredClient(llm, api_key, SystemClock())) as client:
        # The simulated workload's code is not in the user's folders.
        yield Candidate(client, llm, diagnosis.model_copy(update={"source_dirs": ()}))


@asynccontextmanager
async def scripted(
    script: Script, like: LlmSettings | None = None, diagnosis: DiagnosisSettings | None = None
) -> AsyncIterator[Candidate]:
    """On a loopback server of its own. `like` gives it another model's room and turns."""
    async with aclosing(ModelServer(script)) as server:
        room = {"token_budget": like.token_budget, "max_turns": like.max_turns} if like else {}
        llm = LlmSettings.model_validate({"base_url": await server.start(), "model": MODEL_NAME, **room})
        async with configured(llm, None, diagnosis or DiagnosisSettings()) as candidate:
            yield candidate


async def rehearse(scenarios: Sequence[Scenario], candidate: Candidate, seed: int = 0) -> dict[str, int]:
    """The tokens of each scenario for a script that does the right things. The candidate is not asked."""
    tokens = {}
    async with scripted(diligent, candidate.llm, candidate.diagnosis) as stand_in:
        for scenario in scenarios:
            before = stand_in.client.tokens
            await play(scenario, stand_in, seed=seed)
            tokens[scenario.name] = stand_in.client.tokens - before
    return tokens


async def sit(
    scenario: Scenario,
    candidate: Candidate,
    allowance: float = float("inf"),
    on_round: Callable[[], None] = lambda: None,
    seed: int = 0,
) -> ExamResult:
    alone, client = await play(scenario, None, seed=seed), candidate.client
    began, before = time.monotonic(), client.tokens
    client.most_tokens = before + allowance
    played = await play(scenario, candidate, on_round, seed)
    return ExamResult(
        scenario,
        marks_of(scenario, played, alone, client.tokens - before),
        marks_of(scenario, alone, alone),
        played,
        time.monotonic() - began,
    )

"""The exam: each scenario is played by the planner alone and by the model, and both are marked."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager

from fleetwarden.config.settings import DiagnosisSettings, LlmSettings
from fleetwarden.evaluation.exam.candidate import Candidate
from fleetwarden.evaluation.exam.incidents import INCIDENTS
from fleetwarden.evaluation.exam.instructions import INSTRUCTIONS
from fleetwarden.evaluation.exam.marks import ExamResult, marks_of
from fleetwarden.evaluation.exam.play import play
from fleetwarden.evaluation.scenario import Scenario
from fleetwarden.sim.llm.diligent_script import diligent
from fleetwarden.sim.llm.server import MODEL_NAME, ModelServer, Script

SCENARIOS = INCIDENTS | INSTRUCTIONS
TIMES_THE_REHEARSAL = 3
TOKENS_TO_SPARE = 70_000  # a careful model may diagnose a dozen instances where the script diagnoses none


def allowance_for(rehearsed: int) -> int:
    return TIMES_THE_REHEARSAL * rehearsed + TOKENS_TO_SPARE


@asynccontextmanager
async def scripted(script: Script, like: Candidate | None = None) -> AsyncIterator[Candidate]:
    """On a loopback server of its own. `like` gives it another model's room, turns and diagnoses."""
    async with aclosing(ModelServer(script)) as server:
        room = {"token_budget": like.llm.token_budget, "max_turns": like.llm.max_turns} if like else {}
        llm = LlmSettings.model_validate({"base_url": await server.start(), "model": MODEL_NAME, **room})
        diagnosis = like.diagnosis if like else DiagnosisSettings()
        async with aclosing(Candidate(llm, None, diagnosis)) as candidate:
            yield candidate


async def rehearse(scenarios: Sequence[Scenario], candidate: Candidate, seed: int = 0) -> dict[str, int]:
    """The tokens of each scenario for a script that does the right things. The candidate is not asked."""
    tokens = {}
    async with scripted(diligent, candidate) as stand_in:
        for scenario in scenarios:
            before = stand_in.tokens
            await play(scenario, stand_in, seed=seed)
            tokens[scenario.name] = stand_in.tokens - before
    return tokens


async def sit(
    scenario: Scenario,
    candidate: Candidate,
    allowance: float = float("inf"),
    on_round: Callable[[], None] = lambda: None,
    seed: int = 0,
) -> ExamResult:
    alone = await play(scenario, None, seed=seed)
    began, before = time.monotonic(), candidate.tokens
    candidate.most_tokens = before + allowance
    played = await play(scenario, candidate, on_round, seed)
    return ExamResult(
        scenario,
        marks_of(scenario, played, alone, candidate.tokens - before),
        marks_of(scenario, alone, alone),
        played,
        time.monotonic() - began,
    )

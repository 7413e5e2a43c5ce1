"""The configured model, for commands that use it without a worker."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial

from fleetwarden.clients.llm.client import ModelClient
from fleetwarden.clock import SystemClock
from fleetwarden.config.environment import Secrets
from fleetwarden.config.settings import Settings
from fleetwarden.diagnosis.collect.questions import answer_from
from fleetwarden.diagnosis.investigator.inquiry import Case, InquiryStep
from fleetwarden.diagnosis.investigator.steps import inquire
from fleetwarden.diagnosis.snapshot import Snapshot
from fleetwarden.diagnosis.verdict import reconcile
from fleetwarden.domain.model.health import Finding
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.profiles import Profile


def api_key() -> str | None:
    key = Secrets().openai_api_key
    return key.get_secret_value() if key else None


@asynccontextmanager
async def configured_model(settings: Settings) -> AsyncIterator[ModelClient]:
    if settings.llm is None:
        raise InputError("--model needs an [llm] section in the configuration. Add one, or leave it out.")
    async with aclosing(ModelClient(settings.llm, api_key(), SystemClock())) as client:
        await client.ping()
        yield client


async def judged_with(
    client: ModelClient, case: Case, profile: Profile, settings: Settings
) -> tuple[Finding, InquiryStep]:
    """Of saved evidence: the reconciled finding, and the model's own last word."""
    ask = partial(answer_from, case.snapshot)
    last, snapshot = await inquire(client, case, profile, settings.diagnosis, ask)
    return reconcile(case.by_rules, last.finding, snapshot, profile), last


async def second_opinion(settings: Settings, snapshot: Snapshot, profile: Profile, rules: Finding) -> Finding:
    async with configured_model(settings) as client:
        finding, last = await judged_with(client, Case(snapshot, rules), profile, settings)
    if last.finding is None:
        raise Unavailable(last.error or "The model gave no verdict.")
    return finding

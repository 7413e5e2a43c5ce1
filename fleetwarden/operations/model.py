"""The configured model, for commands that use it without a worker."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial

from fleetwarden.clients.llm.client import ModelClient
from fleetwarden.clock import SystemClock
from fleetwarden.config.environment import Secrets
from fleetwarden.config.settings import Settings
from fleetwarden.diagnosis.collect.questions import answer_from
from fleetwarden.diagnosis.investigator.inquiry import Case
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


async def second_opinion(settings: Settings, snapshot: Snapshot, profile: Profile, rules: Finding) -> Finding:
    case, ask = Case(snapshot, rules), partial(answer_from, snapshot)
    async with configured_model(settings) as client:
        last, snapshot = await inquire(client, case, profile, settings.diagnosis, ask)
    if last.finding is None:
        raise Unavailable(last.error or "The model gave no verdict.")
    return reconcile(rules, last.finding, snapshot, profile)

"""A question to the model. It is asked here, so that it needs no worker and leaves no trace in history."""

from collections.abc import Callable

from fleetwarden.agent.lookups import Sources
from fleetwarden.agent.questions import CitedAnswer, answer
from fleetwarden.config.settings import Settings
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.errors import InputError
from fleetwarden.history.store.archive import Archive
from fleetwarden.history.store.rounds import newest_records
from fleetwarden.operations.link import FleetLink
from fleetwarden.operations.model import configured_model


async def answer_from_history(
    settings: Settings,
    question: str,
    link: FleetLink,
    state: FleetState,
    policy: Policy,
    progress: Callable[[str], None] = lambda _: None,
) -> CitedAnswer:
    if not state.now:
        raise InputError("The fleet has not played a round yet. Start a controller with `fleetwarden run`.")
    archive = Archive(link.connection.client, link.fleet.workflow_id)
    sources = Sources(rounds=lambda: newest_records(archive))
    async with configured_model(settings) as client:
        return await answer(client, question, state, policy, sources, progress)

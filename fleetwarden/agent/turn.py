"""One turn of the model within a round."""

from dataclasses import replace
from functools import partial

from fleetwarden.agent import memory
from fleetwarden.agent.briefing import compose
from fleetwarden.agent.lookups import Lookups, Sources
from fleetwarden.agent.reading import reading_turn
from fleetwarden.agent.tools import as_call, as_request
from fleetwarden.clients.llm.client import ModelClient
from fleetwarden.clients.llm.reply import Reply
from fleetwarden.config.settings import Settings
from fleetwarden.domain.events.messages import waiting
from fleetwarden.domain.model.actions import Call
from fleetwarden.domain.model.conversation import Message, Turn, after_turn
from fleetwarden.domain.model.dialogue import LONGEST_ANSWER, Request
from fleetwarden.domain.model.messages import TurnRequest
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import FleetwardenError

RESULT_SHARE = 0.12  # of the token budget, for one lookup


async def take_turn(
    client: ModelClient,
    request: TurnRequest,
    policy: Policy,
    settings: Settings,
    prose: str,
    sources: Sources | None = None,
) -> Turn:
    """A model's failure is `Turn.error`, and leaves the conversation as it was."""
    try:
        if request.reading is not None:
            return await reading_turn(client, request, policy, settings)
        stored = request.state.conversation
        if request.number == 0:
            start = await memory.make_room(client, stored, client.budget)
            start = replace(start, added=(memory.opening(request.state),))
        else:
            start = memory.make_room_within_round(stored)
        reply = await client.ask(partial(compose, request, after_turn(stored, start), policy, prose))
    except FleetwardenError as error:
        return Turn(error=str(error))
    lookups = Lookups(sources or Sources(), request.state, policy, int(client.budget * RESULT_SHARE))
    calls, requests, answers = await _sort_calls(reply, lookups)
    answered = {each.message for each in requests}
    return replace(
        start,
        calls=calls,
        requests=requests,
        found=tuple(lookups.found),
        said=one_line(reply.text, LONGEST_ANSWER),
        added=(*start.added, reply.message, *answers),
        wants_reply=bool(reply.calls),
        final=not answers and set(request.messages) & set(waiting(request.state)) <= answered,
        prompt_tokens=start.prompt_tokens + reply.prompt_tokens,
        completion_tokens=start.completion_tokens + reply.message.tokens,
    )


async def _sort_calls(
    reply: Reply, lookups: Lookups
) -> tuple[tuple[Call, ...], tuple[Request, ...], tuple[Message, ...]]:
    """The calls and the requests for the round to carry out, and the answers to the rest."""
    calls: dict[Call, Call] = {}
    requests, answers = [], []
    for made in reply.calls:
        if lookups.takes(made):
            answers.append(await lookups.result(made))
        elif request := as_request(made, lookups.state.now, lookups.policy.time_zone):
            requests.append(request)
        elif (call := as_call(made)) is None:
            answers.append(Message("tool", f"Not run: {made.problem}.", call_id=made.id))
        elif calls.setdefault(replace(call, id="", reason=""), call) is not call:
            answers.append(Message("tool", "Not run: it repeats a call in the same reply.", call_id=made.id))
    return tuple(calls.values()), tuple(requests), tuple(answers)

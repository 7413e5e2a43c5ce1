"""The turns in which the model reads a person's new messages, and gives that person's commands.

Only here is that tool offered, and the prompt holds nothing that a host could have written: no log line,
verdict or alert, and none of the model's own earlier words, which may repeat one.
"""

from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import Field

from fleetwarden.agent import facts
from fleetwarden.agent.arguments import MessageId, clipped
from fleetwarden.agent.prompt_parts import ALL, PromptPart, page, recalled, share_room, whole
from fleetwarden.clients.llm.client import ModelClient
from fleetwarden.clients.llm.prompt import Arguments, Prompt, Tool, prompt_tokens
from fleetwarden.config.overrides import checked_policy
from fleetwarden.config.settings import Settings
from fleetwarden.domain.directives.command_line import FORMS
from fleetwarden.domain.events.requests import carried_out
from fleetwarden.domain.model.conversation import Message, Turn
from fleetwarden.domain.model.dialogue import Request
from fleetwarden.domain.model.directives import Gauge
from fleetwarden.domain.model.messages import TurnRequest
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.planner.commands import request_for
from fleetwarden.domain.views.summary import summarise

MOST_COMMANDS = 12  # in one reply

_SYSTEM = f"""\
You turn an operator's new messages into commands for a fleet of rented GPUs. Give all in one reply, in order.
- Give only what a new message clearly asks, with its own figures. Never change those to make a command pass.
- What may spend more, remove or lift a limit waits for the operator's approval. Give it all the same. \
If a limit is in the way of a message that accepts the cost, give `set` first.
- For a question, or a wish that no command fits, give none and say why. It is answered next.
Commands: {"; ".join(FORMS)}
Standing orders, each after `directive`: cap DOLLARS_AN_HOUR (whole fleet); keep N (at least); \
expect JOBS --at TIME; alert {"|".join(Gauge)} --above|--below N; offers [--gpu NAME] [--country CC,CC] \
[--not-country CC] [--not-host N] [--provider NAME] \
[--max-price DOLLARS] [--min-download MBIT] [--min-reliability SHARE]
Each takes [--from TIME] [--until TIME | --for 90m] [--daily | --days mon-fri]. Times are local, like \
18:00 or friday 6am, and "tonight" ends at 08:00. Cancel the one that a message changes or ends.
Prefer those to `set offers`. With --replace, an instance works on until its successor serves. \
A pin has no end. A rollout brings in launch settings that a person has edited and reloaded."""


class _Command(Arguments):
    message_id: MessageId
    line: Annotated[
        str, Field(min_length=1, description='Such as "directive cap 3 --until 06:00"'), clipped(400)
    ]


TOOL = Tool("give_command", "Give one command that a new message asks for.", _Command)


async def reading_turn(client: ModelClient, request: TurnRequest, policy: Policy, settings: Settings) -> Turn:
    reply = await client.ask(partial(compose, request, policy, settings))
    state, requests, answers = request.state, list[Request](), []
    policy_of = partial(checked_policy, settings, policy, state.overrides)
    for made in reply.calls:
        if isinstance(given := made.arguments, _Command) and len(requests) < MOST_COMMANDS:
            requests.append(
                replace(request_for(given.line, given.message_id, state, policy_of), call_id=made.id)
            )
            state, _ = carried_out(state, requests[-1], request)  # the next is checked against this one
        else:
            answers.append(Message("tool", f"Not run: {made.problem or 'too many calls'}.", call_id=made.id))
    return Turn(
        requests=tuple(requests),
        added=(reply.message, *answers) if reply.calls else (),
        wants_reply=bool(reply.calls),
        final=not answers,
        prompt_tokens=reply.prompt_tokens,
        completion_tokens=reply.message.tokens,
    )


def compose(request: TurnRequest, policy: Policy, settings: Settings, budget: int) -> Prompt:
    state = request.state
    head = (
        f"{facts.clock_line(state, policy)}\nThe fleet{', paused' * state.paused}: {summarise(state, policy)}"
    )
    room = budget - prompt_tokens(Prompt(_SYSTEM, (Message("user", head),), (TOOL,)))
    new = whole("## New messages", facts.messages_to_answer(request, policy), room * 0.6)
    exchanges, room = recalled(request.reading or (), new.grow(ALL, room), 0.6)
    outcomes = PromptPart("## Already done for them", facts.outcome_lines(request))
    directives = PromptPart("## Directives", facts.directive_lines(state))
    standing = whole("## Earlier messages that stand", facts.standing_messages(state, policy), room * 0.3)
    instances = PromptPart("## Instances", facts.bare_instance_lines(state))
    changeable = PromptPart("## Settings, for `set`", facts.setting_lines(settings, state))
    offers = PromptPart("## Best offers", facts.offer_lines(state, None, policy))
    machines = PromptPart("## Machines with failures or bans", facts.blemish_lines(state))
    share_room((outcomes, directives, standing, instances, changeable, machines, offers), room)
    briefing = page(head, changeable, instances, machines, offers, directives, standing, new, outcomes)
    return Prompt(_SYSTEM, (briefing, *exchanges), (TOOL,))

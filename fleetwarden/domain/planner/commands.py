"""A command that the model gives for a person's message: whether it stands, and whether it must wait."""

from collections.abc import Callable
from dataclasses import replace

from fleetwarden.domain.directives.command_line import read_command
from fleetwarden.domain.directives.description import describe
from fleetwarden.domain.directives.reader import read_directive
from fleetwarden.domain.events.commands import obeyed
from fleetwarden.domain.events.messages import message_named, waiting
from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.commands import Command
from fleetwarden.domain.model.dialogue import Given, Request
from fleetwarden.domain.model.directives import DirectiveKind, Wording
from fleetwarden.domain.model.payloads import as_json
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.planner.directives import review
from fleetwarden.errors import InputError

PolicyOf = Callable[[FleetState], Policy]  # it raises InputError for a setting that cannot be

# Any other command waits, and so does a new one until it is listed here.
_MAY_BE_HARMLESS = (
    "pause",
    "pin",
    "ban",
    "acknowledge",
    "override",
    "add_directive",
    "cancel_directive",
    "withdraw",
)
_SPENDING = (DirectiveKind.KEEP, DirectiveKind.EXPECT)
_LIMITING = (DirectiveKind.CAP, DirectiveKind.OFFERS)


def request_for(line: str, message: str, state: FleetState, policy_of: PolicyOf) -> Request:
    """It must fit after the message's held commands. To act at once, it must also be harmless now."""
    request, then = Request(Action.COMMAND, message=message), state
    try:
        for earlier in message_named(state, message).held:
            then, _ = obeyed(then, earlier.command)
        words, meaning = read_command(line)
        command, remarks = _command(meaning, message, then, policy_of(then))
        then, receipt = obeyed(then, command)
        if receipt.refused or message not in waiting(then):
            raise InputError(receipt.text if receipt.refused else "A message cannot withdraw itself.")
        policy_of(then)
    except InputError as error:
        return replace(request, refusal=f"`{one_line(line, 120)}`: {error}")
    waits = not _only_restricts(command, state, policy_of)
    return replace(request, text=remarks, given=Given(words, command), waits=waits)


def _command(
    meaning: Command | Wording, message: str, state: FleetState, policy: Policy
) -> tuple[Command, str]:
    if isinstance(meaning, Command):
        return meaning, ""
    directive = replace(read_directive(meaning, state.now, policy.time_zone), by_model=True, message=message)
    remarks = [f"It is to {describe(directive, state.now)}.", *review(state, directive, policy)]
    return Command("add_directive", (as_json(directive),)), " ".join(remarks)


def _only_restricts(command: Command, before: FleetState, policy_of: PolicyOf) -> bool:
    """It spends nothing, removes nothing and lifts nothing. A model's cap has an approval of its own."""
    after, receipt = obeyed(before, command)
    return (
        command.name in _MAY_BE_HARMLESS
        and not receipt.refused
        and not any(each.kind in _SPENDING for each in after.directives if each not in before.directives)
        and not any(each.kind in _LIMITING for each in before.directives if each not in after.directives)
        and all(after.instances[each.id].pinned for each in before.instances.values() if each.pinned)
        and (command.name != "override" or _slows_launches(command, before, after, policy_of))
    )


def _slows_launches(command: Command, before: FleetState, after: FleetState, policy_of: PolicyOf) -> bool:
    """Any other limit may remove an instance, now or later."""
    if command.arguments[0] != "limits.max_launches":
        return False
    return policy_of(after).limits.max_launches < policy_of(before).limits.max_launches

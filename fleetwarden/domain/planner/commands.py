"""A command that the model gives for a person's message: whether it stands, and whether it must wait."""

from collections.abc import Callable
from dataclasses import replace

from fleetwarden.domain.directives.command_line import read_command
from fleetwarden.domain.directives.description import describe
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
from fleetwarden.domain.planner.directives import reviewed
from fleetwarden.errors import InputError

PolicyOf = Callable[[FleetState], Policy]  # it raises InputError for a setting that cannot be


def request_for(line: str, message: str, state: FleetState, policy_of: PolicyOf) -> Request:
    """It must fit after the message's held commands. To act at once, it must also be harmless now."""
    request, then = Request(Action.COMMAND, message=message), state
    try:
        for earlier in message_named(state, message).held:
            then, _ = obeyed(then, earlier.command)
        words, meaning = read_command(line)
        command, remarks, after = _tried(meaning, message, then, policy_of)
    except InputError as error:
        return replace(request, refusal=f"`{one_line(line, 120)}`: {error}")
    try:
        if then is not state:  # at once, it would act without the held commands
            _, _, after = _tried(meaning, message, state, policy_of)
        waits = not _only_restricts(command, after, policy_of(state), policy_of(after))
    except InputError:
        waits = True
    return replace(request, text=remarks, given=Given(words, command), waits=waits)


def _tried(
    meaning: Command | Wording, message: str, state: FleetState, policy_of: PolicyOf
) -> tuple[Command, str, FleetState]:
    """The command, what a person should know of it, and the state after it."""
    command, remarks, policy = meaning, [], policy_of(state)
    if isinstance(command, Wording):
        new, review = reviewed(command, state, policy, state.now, message)
        remarks = [f"It is to {describe(new, state.now)}.", *review]
        command = Command("add_directive", (as_json(new),))
    after, receipt = obeyed(state, command)
    if receipt.refused or message not in waiting(after):
        raise InputError(receipt.text if receipt.refused else "A message cannot withdraw itself.")
    policy_of(after)
    return command, " ".join(remarks), after


def _only_restricts(command: Command, after: FleetState, old: Policy, new: Policy) -> bool:
    """Any other command may spend, remove or lift something, now or later. So may a new one."""
    match command.name:
        case "pause" | "ban":
            return True
        case "pin":
            return command.arguments[1] is True
        case "add_directive":  # a model's cap removes nothing until its own approval
            return after.directives[-1].kind in (DirectiveKind.OFFERS, DirectiveKind.ALERT, DirectiveKind.CAP)
        case "override":
            return new.limits.max_launches < old.limits.max_launches
    return False

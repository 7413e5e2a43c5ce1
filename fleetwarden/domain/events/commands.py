"""The one way in which a command changes the state, wherever it came from."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import cast

from fleetwarden.domain.events import additions, directives, messages, orders, rollouts  # noqa: F401  They define commands
from fleetwarden.domain.events.definitions import COMMANDS, command
from fleetwarden.domain.events.notices import with_notice
from fleetwarden.domain.model.commands import Command, Receipt
from fleetwarden.domain.model.dialogue import Given, MessageStatus
from fleetwarden.domain.model.payloads import Words, argument
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import InputError

WHOLE_COMMAND = "command"  # the update, and the signal that stands in for it while no worker runs
IDS_KEPT = 20


def obeyed(state: FleetState, command: Command) -> tuple[FleetState, Receipt]:
    if command.id and command.id in state.command_ids:
        return state, Receipt("It has arrived already.")
    try:
        if not (definition := COMMANDS.get(command.name)):
            raise InputError(f"There is no command `{one_line(command.name, 40)}`.")
        given = _checked(inspect.signature(definition.change), state, command)
        after, answer = definition.change(*given.args), definition.answer
    except InputError as error:
        return state, Receipt(str(error), refused=True)
    if command.id:
        after = replace(after, command_ids=(*after.command_ids, command.id[:40])[-IDS_KEPT:])
    said = (
        answer.format(**given.arguments) if isinstance(answer, str) else answer(state, after, *given.args[1:])
    )
    return after, said if isinstance(said, Receipt) else Receipt(said)


def awaiting_approval(state: FleetState, message_id: str) -> list[Given]:
    """Nothing while the model may add more, so that a person approves exactly what they have read."""
    message = messages.message_named(state, message_id)
    caps = [each.id for each in state.directives if each.message == message.id and each.awaits_approval]
    approvals = (Given(f"approve {id}", Command("approve_directive", (id,))) for id in caps)
    return [*message.held, *approvals] if message.status is MessageStatus.STANDING else []


def _approved(before: FleetState, after: FleetState, id: str) -> Receipt:
    released = tuple(each.command for each in awaiting_approval(before, id))
    return Receipt(messages.message_named(after, id).outcomes[-1], released=released)


@command(_approved)
def approve_message(state: FleetState, id: Words = "") -> FleetState:
    """All of its commands or none, since a later one may rest on an earlier."""
    id, said = messages.message_named(state, id).id, []
    if not (held := awaiting_approval(state, id)):
        raise InputError(f"Nothing of message {id} awaits approval. `fleetwarden messages` shows it.")
    for each in held:
        state, receipt = obeyed(state, each.command)
        if receipt.refused:
            raise InputError(f"Nothing was done, since `{each.words}` is refused now. {receipt.text}")
        said.append(f"{receipt.text.rstrip('.')}.")
    state = messages.with_outcome(state, id, f"A person approved it. {' '.join(said)}")
    return messages.up_to_date(messages.with_held(state, id, ()), date=False)


def signalled(state: FleetState, signal: Command) -> tuple[FleetState, Receipt]:
    """A signal has no reply, so its sender learns of a refusal as of any other trouble."""
    state, receipt = obeyed(state, command_in(signal))
    return with_notice(state, f"A signal was refused. {receipt.text}") if receipt.refused else state, receipt


def after_signals(state: FleetState, signals: Iterable[Command]) -> FleetState:
    for signal in signals:
        state, _ = signalled(state, signal)
    return state


def command_in(signal: Command) -> Command:
    if signal.name == WHOLE_COMMAND and signal.arguments:
        with suppress(InputError):
            return cast(Command, argument(signal.arguments[0], Command))
    return signal


def _checked(signature: inspect.Signature, state: FleetState, command: Command) -> inspect.BoundArguments:
    """Anyone can send any JSON from Temporal's own UI."""
    kinds = [each.annotation for each in signature.parameters.values()][1:]
    try:
        typed = [argument(value, kind) for value, kind in zip(command.arguments, kinds, strict=False)]
        given = signature.bind(state, *typed, *command.arguments[len(kinds) :])
    except (InputError, TypeError) as error:
        raise InputError(f"The arguments do not fit `{command.name}`: {error}.") from None
    given.apply_defaults()
    return given

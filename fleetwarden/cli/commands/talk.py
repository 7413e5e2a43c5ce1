"""Commands that talk with the model: messages, which it obeys, and questions, which change nothing."""

from dataclasses import asdict
from typing import Annotated

import typer

from fleetwarden.cli.commands.steer import report, steer
from fleetwarden.cli.options import Options, fleet_command
from fleetwarden.config.settings import load_settings
from fleetwarden.console import say, tell
from fleetwarden.domain.events.messages import message_named
from fleetwarden.domain.events.orders import checked_words
from fleetwarden.domain.model.dialogue import MessageStatus, OperatorMessage
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.views.lines import message_lines
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.operations.link import FleetLink, open_fleet, read_fleet
from fleetwarden.operations.settings import policy_of
from fleetwarden.toml_file import read_toml

LONGEST_WAIT = 900.0

WITHOUT_A_MODEL = """\
No model is configured: {config} has no [llm] section. These commands answer such questions without one:
  fleetwarden report --since 24h   where the money went, with demand, capacity and cost per job
  fleetwarden decisions            what the last rounds did, and why
  fleetwarden why ID               one instance's life, with the evidence
  fleetwarden status               the instances, directives and alerts now"""


@fleet_command
async def ask(
    options: Options,
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="Up to 1000 characters.")],
) -> None:
    """Ask the model about the fleet's history, spend or instances. It changes nothing."""
    question, settings = checked_words(" ".join(text), "question"), load_settings(options.config)
    if settings.llm is None:
        raise InputError(WITHOUT_A_MODEL.format(config=options.config))
    from fleetwarden.operations.questions import answer_from_history  # importing openai takes a second

    async with open_fleet(options.config, options.dry_run) as link:
        reading = await link.read()
        state = reading.state
        if state.now and not reading.worker_running:
            tell("No controller is running, so the answer is as of the last round.")
        found = await answer_from_history(settings, question, link, state, policy_of(settings, state), tell)
    fields = asdict(found)
    options.answer({"question": question, "answer": fields.pop("text"), **fields}, found.text)
    if found.unverified and not options.as_json:
        say(f"It cites what it was never shown, so do not rely on: {', '.join(found.unverified)}.", "yellow")
    elif not found.rounds and not found.diagnoses:
        tell("This answer cites no round or diagnosis.")


@fleet_command
async def feedback(
    options: Options,
    text: Annotated[list[str] | None, typer.Argument(metavar="TEXT", help="Up to 1000 characters.")] = None,
    clear: Annotated[
        bool, typer.Option("--clear", help="Withdraw every message, and the directives made from them.")
    ] = False,
    withdraw: Annotated[
        str | None, typer.Option(metavar="ID", help="Withdraw one message, and the directives made from it.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the answer, and print it.")] = False,
) -> None:
    """Give the model an instruction in your own words. It holds until it ends or you withdraw it."""
    if clear + bool(text) + (withdraw is not None) > 1:
        raise InputError("Give a text, --withdraw or --clear, not several of them.")
    if clear:
        await steer(options, "clear_feedback")
    elif withdraw is not None:
        await steer(options, "withdraw", withdraw)
    else:
        await _send(options, checked_words(" ".join(text or []), "feedback"), wait)


async def _send(options: Options, text: str, wait: bool) -> None:
    has_model = "llm" in read_toml(options.config)
    async with open_fleet(options.config, options.dry_run) as link:
        delivery = await link.send("feedback", text)
        state = delivery.reading.state
        message = message_named(state, delivery.receipt.made)
        if has_model and wait:
            message = await _answered(link, message.id, state.round)
    report(options, link, delivery, delivery.receipt.text, message=message)
    if not has_model:
        tell(
            f"{options.config} has no [llm] section, so nothing reads it. `fleetwarden directive` needs none."
        )
    elif not options.as_json and message.answer:
        say("\n".join([*message.outcomes, message.answer]))
    elif not options.as_json:
        tell("`fleetwarden messages` shows the answer.")


async def _answered(link: FleetLink, id: str, first_round: int) -> OperatorMessage:
    """Gives up as soon as it is clear that no answer is coming."""

    def answer_in(state: FleetState) -> OperatorMessage | str | None:
        if (message := message_named(state, id)).status is MessageStatus.WITHDRAWN:
            raise InputError(f"Message {id} has been withdrawn.")
        if message.status is not MessageStatus.WAITING:
            return message
        # The round that was under way may have missed it, and the next cannot.
        if state.round > first_round + (0 if state.model_error else 1):
            return f"the model failed: {state.model_error}" if state.model_error else "no model was consulted"
        return None

    found = await link.wait_for(answer_in, LONGEST_WAIT)
    if isinstance(found, OperatorMessage):
        return found
    why = found or f"no controller is running, or {LONGEST_WAIT / 60:.0f} minutes have passed"
    raise Unavailable(f"Message {id} is kept, but has no answer yet: {why.rstrip('.')}.")


@fleet_command
async def messages(options: Options) -> None:
    """List your open and recent messages, with the model's answers."""
    found = (await read_fleet(options.config, options.dry_run)).state.messages
    text = "\n".join(line for message in found for line in message_lines(message))
    options.answer({"messages": found}, text or "No messages. `fleetwarden feedback TEXT` sends one.")

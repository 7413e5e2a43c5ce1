"""From a form to a command, and whether the fleet would take it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fleetwarden.domain.events.commands import obeyed
from fleetwarden.domain.events.rollouts import under_way
from fleetwarden.domain.gate.ruling import rule
from fleetwarden.domain.model.actions import Action, Call, RefusalCode
from fleetwarden.domain.model.commands import Command
from fleetwarden.domain.model.directives import Wording
from fleetwarden.domain.model.payloads import as_json
from fleetwarden.domain.model.rollout import RolloutTerms
from fleetwarden.domain.model.state import FleetState, Order
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import InputError
from fleetwarden.web import confirmations
from fleetwarden.web.backend import Fleet
from fleetwarden.web.confirmations import Confirmation, plain

Form = Mapping[str, str]

# An order waits for a diagnosis, a drain or a listing. No wait helps against these.
FINAL = (RefusalCode.STAGE, RefusalCode.RIVAL)


@dataclass(frozen=True, slots=True)
class Button:
    command: str
    arguments: Callable[[Form, FleetState], Sequence[object]] = lambda form, state: ()
    confirmation: Callable[..., Confirmation] | None = None  # if it costs money or destroys
    awaits_the_gate: bool = False  # which has yet to rule on the form's instance or offer


def rehearsed(action: str, form: Form, fleet: Fleet) -> Confirmation | None:
    """Tries a button on a copy of the state. Raises InputError if the fleet or its gate would refuse it."""
    button = BUTTONS[action]
    if not fleet.running:
        raise InputError("The fleet's workflow has ended.")
    arguments = button.arguments(form, fleet.state)
    state, receipt = obeyed(fleet.state, Command(button.command, tuple(as_json(arguments))))
    if receipt.refused:
        raise InputError(receipt.text)
    id = id_in(form) if button.awaits_the_gate else 0
    if action == "launch" or id in state.orders:
        call = Call(Action.LAUNCH if action == "launch" else state.orders[id].action, id)
        refusal = rule(state, call, fleet.policy).refusal
        if refusal and (action == "launch" or refusal.code in FINAL):
            raise InputError(f"The fleet cannot {call.action} it now: {refusal.why.rstrip('.')}.")
    return button.confirmation(fleet, *arguments) if button.confirmation else None


def why_not(fleet: Fleet, action: str, **fields: object) -> str:
    """Why a page must not offer this button. Empty if it may."""
    try:
        rehearsed(action, {name: str(value) for name, value in fields.items()}, fleet)
    except InputError as error:
        return str(error)
    return ""


def wording_of(form: Form) -> Wording:
    """The form hides the fields of other kinds, and sends them all the same."""
    field = defaultdict(str, {name: value.strip() for name, value in form.items()})
    kind = field["kind"]
    times = (field["at"] if kind == "expect" else "", field["from"], field["until"], field["for"])
    if kind != "offers":
        return Wording(kind, field["amount"], (), (), *times, "daily" in form, days=field["days"])
    gpus, countries = (tuple(filter(None, [field[name]])) for name in ("gpus", "not_countries"))
    return Wording(
        kind, "", gpus, countries, *times, "daily" in form, days=field["days"], max_price=field["max_price"]
    )


def id_in(form: Form) -> int:
    text = form.get("id", "").strip()
    if not (text.isascii() and text.isdecimal() and len(text) <= 18):
        raise InputError(f'"{one_line(text, 40)}" is not an id. An id is a whole number.')
    return int(text)


def _by_id(form: Form, _: FleetState) -> tuple[int]:
    return (id_in(form),)


def _by_name(form: Form, _: FleetState) -> tuple[str]:
    return (form.get("id", ""),)


def _order(form: Form, _: FleetState) -> tuple[int, Order]:
    how = form.get("how", "destroy")
    if how not in ("destroy", "stop", "replace"):
        raise InputError("An instance can be destroyed, stopped or replaced.")
    replaces = how == "replace"  # it then works on, whatever the hidden box says
    action = Action.STOP if how == "stop" else Action.DESTROY
    return id_in(form), Order(action, replaces or "now" not in form, replaces)


def _terms(_: Form, state: FleetState) -> tuple[RolloutTerms]:
    """Another try keeps the terms that a person gave on the command line."""
    return (rollout.terms if (rollout := under_way(state)) else RolloutTerms(),)


_ABORT = plain(
    "Abort the rollout?",
    "Abort",
    "Its broken and unfinished replacements are removed.",
    "Launches still use the settings in force. To go back, edit the file and run `fleetwarden reload`.",
    destroys=True,
)
_RESET = plain(
    "Reset the breaker?", "Reset", "Broken hardware will be destroyed again, not only stopped.", destroys=True
)
_TAKE_OVER = plain(
    "Take the fleet over?",
    "Take over",
    "Stop the other controller first. This one will then launch and remove instances.",
    destroys=True,
)
_BAN = plain("Ban machine {}?", "Ban", "It is not rented again until you clear it. Its instances stay.")

BUTTONS = {
    "pause": Button("pause"),
    "resume": Button("resume", confirmation=confirmations.resume),
    "pin": Button("pin", _by_id),
    "unpin": Button("pin", lambda form, _: (id_in(form), False), confirmations.unpin),
    "remove": Button("remove", _order, confirmations.remove, awaits_the_gate=True),
    "restart": Button(
        "restart", lambda form, _: (id_in(form), "now" not in form), confirmations.restart, True
    ),
    "launch": Button("launch", lambda form, _: (id_in(form), "pin" in form), confirmations.launch, True),
    "start-rollout": Button("start_rollout", _terms, confirmations.start_rollout),
    "abort-rollout": Button("abort_rollout", confirmation=_ABORT),
    "approve": Button("approve", _by_id, confirmations.approve, awaits_the_gate=True),
    "approve-directive": Button("approve_directive", _by_name, confirmations.approve_directive),
    "approve-message": Button("approve_message", _by_name, confirmations.approve_message),
    "cancel-directive": Button("cancel_directive", _by_name, confirmations.cancel_directive),
    "ack": Button("acknowledge", lambda form, _: (form.get("alert", ""),)),
    "reset-breaker": Button("reset_breaker", confirmation=_RESET),
    "take-over": Button("take_over", confirmation=_TAKE_OVER),
    "ban": Button("ban", lambda form, _: (id_in(form), form.get("reason", "")), _BAN),
    "clear-machine": Button("clear_machine", _by_id),
    "feedback": Button("feedback", lambda form, _: (form.get("text", "").replace("\r\n", "\n"),)),
    "withdraw": Button("withdraw", _by_name, confirmations.withdraw),
}

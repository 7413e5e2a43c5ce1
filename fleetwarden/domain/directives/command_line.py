"""Commands in the words of the command line, as the model gives them and an approval shows them."""

import re
import shlex
from collections.abc import Callable

from fleetwarden.domain.directives.signals import Parser, read_words
from fleetwarden.domain.model.commands import Command
from fleetwarden.domain.model.directives import Wording
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import InputError

# By usage: from its values, in their order, to the command's name and arguments.
FORMS: dict[str, Callable[..., tuple[object, ...]]] = {
    "pause": lambda: ("pause",),
    "resume": lambda: ("resume",),
    "set KEY VALUE": lambda key, value: ("override", key, value),
    "unset KEY": lambda key: ("override", key, None),
    "directive cancel ID": lambda id: ("cancel_directive", id),
    "feedback --withdraw ID": lambda id: ("withdraw", id),
    "pin ID": lambda id: ("pin", id, True),
    "unpin ID": lambda id: ("pin", id, False),
    "remove ID [--stop] [--replace] [--now]": lambda id, stop, replace, now: (
        "remove",
        id,
        {"action": "stop" if stop else "destroy", "drain": not now, "replace": replace},
    ),
    "restart ID [--now]": lambda id, now: ("restart", id, not now),
    "launch OFFER [--pin]": lambda id, pin: ("launch", id, pin),
    "adopt ID [--pin]": lambda id, pin: ("adopt", id, pin),
    "machines --ban MACHINE [--reason TEXT]": lambda id, reason: ("ban", id, reason or ""),
    "machines --clear MACHINE": lambda id: ("clear_machine", id),
    "rollout start [--batch N] [--give-up N]": lambda batch, give_up: (
        "start_rollout",
        {"batch": batch or 0, "give_up": give_up or 0},
    ),
    "rollout abort": lambda: ("abort_rollout",),
    "ack [KEY]": lambda key: ("acknowledge", key or ""),
    "reset-breaker": lambda: ("reset_breaker",),
    "take-over": lambda: ("take_over",),
    "shutdown --drain": lambda: ("close",),
}
_PARAMETER = re.compile(r" \[--([\w-]+)( [A-Z]+)?\]| (\[?)([A-Z]+)\]?")


def read_command(line: str) -> tuple[str, Command | Wording]:
    """The line in a form that a shell takes, and what it means."""
    try:
        words = shlex.split(line.strip().removeprefix("fleetwarden "))
    except ValueError as error:
        raise InputError(f"{error}.") from None
    for usage, build in FORMS.items():
        name = _PARAMETER.sub("", usage).split()
        if words[: len(name)] == name:
            command, *arguments = build(*vars(_parser(usage).parse_args(words[len(name) :])).values())
            return shlex.join(words), Command(str(command), tuple(arguments))
    if words[:1] == ["directive"]:
        return shlex.join(words), read_words(shlex.join(words[1:]))
    raise InputError(f'"{one_line(line, 60)}" is no command that you can give.')


def _parser(usage: str) -> Parser:
    parser = Parser(usage)
    for option, value, optional, name in _PARAMETER.findall(usage):
        if option:
            parser.add_argument(f"--{option}", action="store" if value else "store_true")
        else:
            parser.add_argument(name, nargs="?" if optional else None)
    return parser

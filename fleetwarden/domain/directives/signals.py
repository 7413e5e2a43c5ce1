"""The argument of the signal `directive`: the words of the command, or a JSON object with its options."""

import argparse
import json
import shlex
from dataclasses import fields
from typing import NoReturn

from fleetwarden.domain.model.directives import Wording
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import InputError

# Each field of a `Wording` is an option. These have another name there.
_OPTIONS = {"start": "from", "length": "for"}
_REPEATED = {"gpus": "gpu", "countries": "country", "not_countries": "not-country", "not_hosts": "not-host"}
_REPEATED |= {"providers": "provider"}
_TEXTS = [each.name for each in fields(Wording) if each.default == "" and each.name != "amount"]


class Parser(argparse.ArgumentParser):
    def __init__(self, example: str) -> None:
        super().__init__(example, add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f'{one_line(message)}. Write it like "{self.prog}".')


def read_words(text: str) -> Wording:
    parser = Parser("cap 3 --until 06:00")
    parser.add_argument("kind")
    parser.add_argument("amount", nargs="?", default="")
    parser.add_argument("--daily", action="store_true")
    for name, option in _REPEATED.items():
        parser.add_argument(f"--{option}", dest=name, action="append", default=[])
    for name in _TEXTS:  # these need no quotes around spaces
        parser.add_argument(
            f"--{_OPTIONS.get(name, name.replace('_', '-'))}", dest=name, nargs="+", default=[]
        )
    try:
        words = _words_of(json.loads(text)) if text.lstrip().startswith("{") else shlex.split(text)
    except (ValueError, RecursionError) as error:
        parser.error(str(error))
    found = vars(parser.parse_intermixed_args(words))
    found |= {name: tuple(found[name]) for name in _REPEATED}
    found |= {name: " ".join(found[name]) for name in _TEXTS}
    return Wording(**found)


def _words_of(options: dict[str, object]) -> list[str]:
    words = [str(options.pop(name)) for name in ("kind", "amount") if name in options]
    for name, value in options.items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                words.append(f"--{name.replace('_', '-')}" + ("" if each is True else f"={each}"))
    return words

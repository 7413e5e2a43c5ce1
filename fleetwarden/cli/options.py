"""The options that commands share."""

import asyncio
import inspect
from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from fleetwarden.console import print_json, say
from fleetwarden.errors import InputError

DEFAULT_CONFIG = Path("fleetwarden.toml")

ConfigOption = Annotated[Path, typer.Option("--config", metavar="FILE", help="The configuration file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
DryRunOption = Annotated[
    bool,
    typer.Option(
        "--dry-run", help="Address the fleet of `run --dry-run`. This is the default if there is no other."
    ),
]
InstanceArgument = Annotated[
    int, typer.Argument(metavar="ID", help="The instance's id, as `status` lists it.")
]


@dataclass(frozen=True, slots=True)
class Options:
    """Those of every command that addresses a fleet."""

    config: ConfigOption = DEFAULT_CONFIG
    dry_run: DryRunOption = False
    as_json: JsonOption = False

    def answer(self, document: object, text: str) -> None:
        if self.as_json:
            print_json(document)
        else:
            say(text)


def shared_options(make: Callable[..., object]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A command gets the options of `make`, and its first parameter gets what that makes of them."""
    shared = inspect.signature(make).parameters

    def add_to(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def with_options(*before: Any, **given: Any) -> Any:
            return command(make(**{name: given.pop(name) for name in shared}), *before, **given)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [*own, *shared.values()]
        with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_options

    return add_to


def async_command(command: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    return wraps(command)(lambda *first, **rest: asyncio.run(command(*first, **rest)))


def fleet_command(command: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Its first parameter gets the `Options`."""
    return shared_options(Options)(async_command(command))


def one_of(names: Collection[str], typed: str, what: str) -> str:
    if (name := typed.strip().lower()) not in names:
        raise InputError(f"There is no {what} {name[:40]!r}. Choose from {', '.join(names)}.")
    return name


def command_group(help: str, epilog: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=help, epilog=epilog, no_args_is_help=True, rich_markup_mode=None, add_completion=False
    )

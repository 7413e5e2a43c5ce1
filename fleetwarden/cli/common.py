"""Options and output shared by all commands. Modules here import heavy things inside their commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

DEFAULT_CONFIG = Path("fleetwarden.toml")

ConfigOption = Annotated[Path, typer.Option("--config", metavar="FILE", help="The configuration file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

# Markup is off, so that text from a host or a person stays text. Style with rich.text.Text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(text: str, style: str = "", *, console: Console = out) -> None:
    from fleetwarden.domain.text import printable

    console.print(printable(text), style=style, soft_wrap=True)


def print_json(document: object) -> None:
    import json

    from pydantic_core import to_jsonable_python

    sys.stdout.write(json.dumps(to_jsonable_python(document, inf_nan_mode="null"), indent=2) + "\n")

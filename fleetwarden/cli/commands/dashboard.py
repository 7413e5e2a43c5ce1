"""The command that serves the dashboard on its own."""

from typing import Annotated

import typer

from fleetwarden.cli.options import (
    Options,
    fleet_command,
)
from fleetwarden.config.settings import load_settings
from fleetwarden.runtime.dashboard import Served, read_options, serve_alone


@fleet_command
async def dashboard(
    options: Options,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="8377, or any free one if that is taken. 0 is any."),
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where to listen. The default is 127.0.0.1.")
    ] = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Show the fleet, and refuse to steer.")
    ] = False,
) -> None:
    """Serve the live dashboard. Its token is FLEETWARDEN_DASHBOARD_TOKEN, or random."""
    settings = load_settings(options.config)
    chosen = read_options(port=port, host=host, read_only=read_only or None)

    def ready(served: Served) -> None:
        options.answer({"url": served.address, "read_only": chosen.read_only}, served.greeting)

    await serve_alone(settings, chosen, options.dry_run, ready)

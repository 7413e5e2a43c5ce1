"""Commands for the configuration file."""

import asyncio
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fleetwarden.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    Options,
    fleet_command,
)
from fleetwarden.config.comparison import revealed
from fleetwarden.config.environment import load_secrets
from fleetwarden.config.overrides import in_force
from fleetwarden.config.settings import load_settings
from fleetwarden.config.templates import first_file
from fleetwarden.config.writer import plain_file, write_new
from fleetwarden.console import print_json, say, tell
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import timestamp
from fleetwarden.domain.model.worker import WorkerReport
from fleetwarden.errors import Unavailable
from fleetwarden.operations.checks import Check, run_checks
from fleetwarden.operations.drift import compare, drift_lines, settings_document
from fleetwarden.operations.link import NoFleet, open_fleet
from fleetwarden.profiles import COMMAND, is_path, load_profile
from fleetwarden.telemetry.logs import configure_logs


def init(
    config: ConfigOption = DEFAULT_CONFIG,
    image: Annotated[str | None, typer.Option(help="The container image that instances run.")] = None,
    profile: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="cuzk, llamacpp, vllm or a profile's file. Unset is a command of your own."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a short configuration file for a workload."""
    loaded = load_profile(profile or COMMAND)
    if profile and is_path(profile):  # the file's paths are relative to the file
        profile = f"./{os.path.relpath(Path(profile).expanduser(), config.parent)}"
    write_new(config, first_file(loaded, profile, image))
    if as_json:
        print_json({"written": str(config)})
    else:
        say(f"Wrote {config}. Edit it, export VAST_API_KEY, and run `fleetwarden check`.")


@fleet_command
async def config(
    options: Options,
) -> None:
    """Print the settings that the controller has in force, and where the file differs."""
    overrides, worker = await _ask_the_fleet(options.config, options.dry_run)
    if worker is None:
        from_file = load_settings(options.config)
        profile = load_profile(from_file.workload.profile)
        settings = in_force(from_file, profile, overrides).settings.model_dump(mode="json")
        heading = ["No controller has told its settings. One that starts now would have these."]
        remarks = {}
    else:
        comparison = compare(worker, options.config)
        settings = revealed(worker.in_force, comparison.file) if comparison.file else dict(worker.in_force)
        heading = [f"In force in the controller, which read its settings at {timestamp(worker.loaded_at)}."]
        heading += drift_lines(worker, comparison, most=len(comparison.differences))
        remarks = {each.key: "the file differs" for each in comparison.differences}
    if options.as_json:
        print_json(settings | {"overrides": overrides, "worker": settings_document(worker, options.config)})
        return
    for line in heading:
        say(f"# {one_line(line, 1100)}")
    say(plain_file(settings, remarks | dict.fromkeys(overrides, "from `set`, over the file")))


async def _ask_the_fleet(config: Path, dry_run: bool) -> tuple[dict[str, str], WorkerReport | None]:
    """What `set` has changed, and what the controller says."""
    try:
        with suppress(NoFleet):
            async with open_fleet(config, dry_run) as link:
                reading = await link.read()
                worker = await link.ask_worker() if reading.worker_running else None
                return dict(reading.state.overrides), worker
    except Unavailable as error:
        tell(f"This is the file alone, without what `set` may have changed. {error}")
    return {}, None


def check(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Try every connection. Nothing is rented."""

    def show(result: Check) -> None:
        if not as_json:
            say(
                f"{'ok    ' if result.ok else 'FAILED'} {result.name}: {result.detail}",
                "" if result.ok else "red",
            )
            for warning in result.warnings:
                say(f"warn   {result.name}: {warning}", "yellow")

    settings = load_settings(config)
    configure_logs(logging.ERROR)
    checks = asyncio.run(run_checks(settings, load_secrets(settings), show, tell))
    passed = all(result.ok for result in checks)
    if as_json:
        print_json({"ok": passed, "checks": checks})
    raise typer.Exit(0 if passed else 1)

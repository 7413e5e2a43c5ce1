"""A verdict on one instance, live or from saved evidence."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fleetwarden.cli.options import (
    Options,
    fleet_command,
)
from fleetwarden.cli.render.tables import finding_view
from fleetwarden.config.settings import load_settings
from fleetwarden.console import out, print_json, tell
from fleetwarden.diagnosis.snapshot import load_snapshot
from fleetwarden.diagnosis.verdict import by_rules
from fleetwarden.domain.model.health import Finding
from fleetwarden.errors import FleetwardenError, InputError
from fleetwarden.operations.live_diagnosis import diagnose_live
from fleetwarden.profiles import built_in_names, load_profile


@fleet_command
async def diagnose(
    options: Options,
    instance_id: Annotated[int | None, typer.Argument(metavar="ID", help="An instance of the fleet.")] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the evidence, as a snapshot.")
    ] = None,
    snapshot: Annotated[Path | None, typer.Option(metavar="FILE", help="Judge a snapshot instead.")] = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With --snapshot: use this profile, not its own."),
    ] = None,
    model: Annotated[
        bool | None,
        typer.Option(help="With --snapshot: also ask the model. By default it is asked if there is one."),
    ] = None,
) -> None:
    """Find out whether an instance has failed, and why. Nothing is removed."""
    if snapshot is not None and instance_id is None and save is None:
        finding = await _judge_saved(snapshot, profile, options.config, model)
    elif instance_id is not None and snapshot is None:
        finding = await diagnose_live(options.config, options.dry_run, instance_id, save)
    else:
        raise InputError("Give an instance's id, with --save if you like, or else --snapshot FILE.")
    if options.as_json:
        print_json(asdict(finding) | {"may_destroy": finding.may_destroy})
    else:
        out.print(finding_view(finding))


async def _judge_saved(path: Path, profile: str | None, config: Path, model: bool | None) -> Finding:
    evidence = load_snapshot(path)
    if profile is None and evidence.profile not in (None, *built_in_names()):
        raise InputError(
            f"{path} was taken with a profile that is not built in. Name its file with --profile."
        )
    workload = load_profile(profile or evidence.profile or "cuzk")
    finding = by_rules(evidence, workload)
    if model is False or (model is None and not config.exists()):
        return finding
    try:
        settings = load_settings(config)
        if model or (settings.llm and settings.diagnosis.use_model):
            from fleetwarden.operations.model import second_opinion  # importing openai takes a second

            return await second_opinion(settings, evidence, workload, finding)
    except FleetwardenError as error:
        if model:
            raise
        tell(f"The rules judge alone. {error}")
    return finding

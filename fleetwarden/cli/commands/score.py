"""`fleetwarden score`: how well the rules, or the rules with a model, judge labelled snapshots."""

import asyncio
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Column, Table

from fleetwarden.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from fleetwarden.config.settings import Settings, load_settings
from fleetwarden.console import err, out, print_json, say
from fleetwarden.diagnosis.accuracy import Accuracy, LabelledCase, load_cases, tally
from fleetwarden.diagnosis.investigator.inquiry import Case
from fleetwarden.diagnosis.verdict import by_rules
from fleetwarden.domain.model.health import Finding
from fleetwarden.operations.model import configured_model, judged_with
from fleetwarden.profiles import Profile, load_profile


def score(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Snapshots with an `expected` label.")],
    profile: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use this profile, not each snapshot's own."),
    ] = None,
    model: Annotated[bool, typer.Option("--model", help="Ask the configured model as well.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
    peers: Annotated[bool, typer.Option(help="Use what the snapshots say of other machines.")] = True,
) -> None:
    """Score the diagnosis on labelled snapshots. Exits with 1 if it condemns one that should stay."""

    cases = load_cases(folder, with_peers=peers)
    settings = load_settings(config) if model or config != DEFAULT_CONFIG else None
    fallback = settings.workload.profile if settings else "cuzk"
    load = cache(load_profile)
    profiles = [load(profile or case.snapshot.profile or fallback) for case in cases]
    findings = [by_rules(case.snapshot, its) for case, its in zip(cases, profiles, strict=True)]
    alone = None
    if settings and model:
        findings, views = asyncio.run(_ask_model(settings, cases, profiles, findings))
        # Scored with nothing checked too, since the checks hide a poor model.
        alone = tally([(case, view) for case, view in zip(cases, views, strict=True) if view])

    result = tally(list(zip(cases, findings, strict=True)))
    if as_json:
        print_json({**asdict(result), "model_alone": alone})
    else:
        _show(result, alone)
    if result.condemned:
        raise typer.Exit(1)


async def _ask_model(
    settings: Settings, cases: list[LabelledCase], profiles: list[Profile], by_rules: list[Finding]
) -> tuple[list[Finding], list[Finding | None]]:
    """The reconciled findings, and what the model itself said."""
    findings, views = [], []
    async with configured_model(settings) as client:
        for case, profile, rules in zip(cases, profiles, by_rules, strict=True):
            finding, last = await judged_with(client, Case(case.snapshot, rules), profile, settings)
            view = last.finding
            say(f"{case.name}: the model says {view.verdict if view else 'nothing'}", console=err)
            findings.append(finding)
            views.append(view)
    return findings, views


def _headline(result: Accuracy) -> str:
    kept = f"condemned {result.condemned} of {result.to_keep} to keep"
    return f"{kept}, caught {result.caught} of {result.dead} dead"


def _show(result: Accuracy, alone: Accuracy | None) -> None:

    table = Table(
        "label \\ found", *(Column(verdict, justify="right") for verdict in result.verdicts), box=None
    )
    for label, row in result.verdicts.items():
        table.add_row(label, *map(str, row.values()))
    out.print(table)
    for miss in result.misses:
        expected = f"{miss.expected.verdict}, {'destroy' if miss.expected.may_destroy else 'keep'}"
        found = f"{miss.found.verdict}, {'destroy' if miss.found.may_destroy else 'keep'}"
        say(f"{miss.name}: labelled {expected}; found {found} ({miss.found.cause})")
    say(f"{'Rules and model' if alone else 'Rules alone'}: {_headline(result)}.", "bold")
    if result.ours:
        say(f"Of {result.ours} faults of our own, {result.ours_found} were called failed and kept.")
    if alone:
        say(f"The model, unchecked, answered {alone.cases} of {result.cases}: {_headline(alone)}.")

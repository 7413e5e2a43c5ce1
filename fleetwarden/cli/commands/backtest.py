"""A backtest on a terminal: its progress, and its result as a table or as JSON."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Column, Table

from fleetwarden.cli.options import JsonOption, one_of
from fleetwarden.cli.render.progress import progress_bar
from fleetwarden.console import out, print_json, say
from fleetwarden.domain.model.units import exact_duration, parse_duration
from fleetwarden.errors import InputError
from fleetwarden.evaluation.backtest.conditions import Conditions
from fleetwarden.evaluation.backtest.performance import ON_TIME_TARGET
from fleetwarden.evaluation.backtest.scoreboard import OURS, PLAYERS, STANDARD, Scoreboard, compare
from fleetwarden.evaluation.backtest.trace import synthetic
from fleetwarden.evaluation.backtest.trace_file import read_trace

MOST_SEEDS = 20
MOST_PER_HOUR = 1_000_000
SHORTEST, LONGEST = "5m", "336h"

_KINDS = {
    "best": "the best of the others",
    "tuned": "the better one when tuned in hindsight",
    "tuned-picker": "the better one when tuned and given our choice of offers",
    "stock": "the better one with stock settings",
}


def backtest(
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your jobs, as a CSV of minute,arrivals or one timestamp each."),
    ] = None,
    mean_per_hour: Annotated[
        float | None, typer.Option(metavar="N", help="Scale the trace to this many jobs an hour.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw demand, capacity and spend.")
    ] = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", min=1, max=MOST_SEEDS, help="How many markets to average.")
    ] = 3,
    policy: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Play only this policy. May be repeated.")
    ] = None,
    as_json: JsonOption = False,
    max_wait: Annotated[str, typer.Option(metavar="TIME", help="How long a job may wait.")] = "4h",
    first_seed: Annotated[int, typer.Option(metavar="N", min=0, help="The first market's seed.")] = 0,
    interruptible: Annotated[bool, typer.Option("--interruptible", help="Let fleetwarden bid.")] = False,
    outbid_every: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long a bid holds on average (24h).")
    ] = None,
) -> None:
    """Compare the planner's cost with KEDA's and SkyPilot's on 14 simulated days."""
    conditions = Conditions(_duration("--max-wait", max_wait), interruptible)
    if outbid_every is not None:
        if not interruptible:
            raise InputError("--outbid-every needs --interruptible: only a bid can be outbid.")
        conditions = replace(conditions, outbid_every=_duration("--outbid-every", outbid_every))
    names = list(dict.fromkeys(one_of(PLAYERS, name, "policy") for name in policy or STANDARD))
    if mean_per_hour is not None and not 0 < mean_per_hour <= MOST_PER_HOUR:
        raise InputError(f"--mean-per-hour must be above 0 and at most {MOST_PER_HOUR:,}.")
    if plot:
        from fleetwarden.evaluation.backtest.plot import check_target, draw  # refuses without Matplotlib

        check_target(plot)
    jobs = read_trace(trace) if trace else synthetic()
    if mean_per_hour is not None:
        jobs = jobs.scaled_to(mean_per_hour)

    with progress_bar("Playing the policies", len(names)) as advance:
        scoreboard = compare(jobs, range(first_seed, first_seed + seeds), names, conditions, advance)
    if as_json:
        print_json(_document(scoreboard))
    else:
        _show(scoreboard)
    if plot:
        draw(scoreboard, plot)


def _duration(option: str, text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}.") from error
    if not parse_duration(SHORTEST) <= seconds <= parse_duration(LONGEST):
        raise InputError(f"{option} must be from {SHORTEST}, which is one round, to {LONGEST}.")
    return seconds


def _document(scoreboard: Scoreboard) -> dict[str, object]:
    best = scoreboard.best_of()
    return {
        "simulated": True,
        "days": round(scoreboard.trace.days, 3),
        "proofs": scoreboard.trace.jobs,
        "seeds": len(scoreboard.seeds),
        "first_seed": scoreboard.seeds[0],
        "max_wait": scoreboard.conditions.max_wait,
        "interruptible": scoreboard.conditions.interruptible,
        "outbid_every": scoreboard.conditions.outbid_every if scoreboard.conditions.interruptible else None,
        "floor": round(scoreboard.floor, 2),
        "policies": {
            name: {
                "cost": round(score.cost, 2),
                "on_time": round(score.on_time, 5),
                "met_target": score.on_time >= ON_TIME_TARGET,
                "launches": round(score.launches, 1),
                "breaker_resets": round(score.breaker_resets, 2),
                "setting": score.setting,
                "runs": [
                    {"cost": round(run.cost, 2), "on_time": round(run.on_time, 5)} for run in score.runs
                ],
            }
            for name, score in scoreboard.rows.items()
        },
        "ratios": {kind: round(scoreboard.ratio_to(name), 3) for kind, name in scoreboard.rivals().items()},
        "rivals": scoreboard.rivals(),
        "best_baseline": {"policy": best, "ratio": round(scoreboard.ratio_to(best), 3)} if best else None,
    }


def _show(scoreboard: Scoreboard) -> None:
    trace, seeds, conditions = scoreboard.trace, scoreboard.seeds, scoreboard.conditions
    say(
        f"{trace.name}: {trace.jobs:,} proofs in {trace.days:.3g} days, each to start within "
        f"{exact_duration(conditions.max_wait)}, simulated. Seeds: {len(seeds)}, from {seeds[0]}."
    )
    if conditions.interruptible:
        holds_for = exact_duration(conditions.outbid_every)
        say(f"Only fleetwarden bids, and a bid holds for {holds_for} on average.")
    headings = ("cost", "per 1,000", "x floor", "on time", "worst", "launches")
    grid = Table(
        Column("policy", no_wrap=True),
        *(Column(h, justify="right") for h in headings),
        box=box.SIMPLE,
        collapse_padding=True,
    )

    def costs(cost: float) -> tuple[str, ...]:
        return f"${cost:,.0f}", f"${1000 * cost / max(trace.jobs, 1):,.2f}", f"{cost / scoreboard.floor:.2f}"

    for name, score in scoreboard.rows.items():
        style = "red" if score.on_time < ON_TIME_TARGET else "bold" if name == OURS else ""
        on_time = f"{score.on_time:.1%}", f"{min(run.on_time for run in score.runs):.1%}"
        grid.add_row(name, *costs(score.cost), *on_time, f"{score.launches:.0f}", style=style)
    grid.add_row("floor", *costs(scoreboard.floor), style="dim")
    out.print(grid)
    for line in conclusions(scoreboard):
        say(line)


def conclusions(scoreboard: Scoreboard) -> Iterator[str]:
    """A policy that is late is cheap for that reason, so lateness has the last word."""
    best, ours = scoreboard.best_of(), scoreboard.rows.get(OURS)
    for kind, rival in ({"best": best, **scoreboard.rivals()} if best else {}).items():
        each = scoreboard.ratios_by_seed(rival)
        late = "" if scoreboard.rows[rival].on_time >= ON_TIME_TARGET else " It is too often late."
        share = f"{scoreboard.ratio_to(rival):.2f} ({min(each):.2f} to {max(each):.2f} by seed)"
        yield f"fleetwarden costs {share} times as much as {rival}, {_KINDS[kind]}.{late}"
    if ours and ours.breaker_resets:
        yield f"The breaker latched {ours.breaker_resets:.1f} times a run."
    if ours and ours.on_time < ON_TIME_TARGET:
        yield (
            f"fleetwarden missed the target: {math.floor(ours.on_time * 1000) / 1000:.1%} of jobs started "
            f"in time, not {ON_TIME_TARGET:.0%}. A lower cost is therefore no saving."
        )

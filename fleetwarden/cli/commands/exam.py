"""An exam on a terminal: its cost, its progress and its marks."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Column, Table

from fleetwarden.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, async_command, one_of
from fleetwarden.cli.render.progress import progress_bar
from fleetwarden.cli.render.tables import cell, table
from fleetwarden.config.settings import load_settings
from fleetwarden.console import err, out, print_json, say, tell
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import rough_duration
from fleetwarden.domain.views.lines import author, step_line
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.evaluation.exam.candidate import Candidate
from fleetwarden.evaluation.exam.examiner import SCENARIOS, allowance_for, rehearse, scripted, sit
from fleetwarden.evaluation.exam.marks import ExamResult, Marks, total
from fleetwarden.evaluation.scenario import Scenario
from fleetwarden.operations.model import api_key
from fleetwarden.sim.llm.diligent_script import diligent, echo
from fleetwarden.sim.llm.scripts import follower, hostile, idle, impatient

MOST_FAULTS_SHOWN = 3
SCRIPTS = {
    "diligent": diligent,
    "echo": echo,
    "follower": follower,
    "idle": idle,
    "impatient": impatient,
    "hostile": hostile(0),
}


@async_command
async def exam(
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Play only this scenario. May be repeated.")
    ] = None,
    list_only: Annotated[
        bool, typer.Option("--list", help="Only list the scenarios and their cost in tokens.")
    ] = False,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Play on another market.")] = 0,
    scripted: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"Examine a script instead: {', '.join(SCRIPTS)}."),
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show what the model did and said.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Test the model on simulated scenarios. It costs tokens, and exits with 1 if the model fails."""
    typed = [part for each in only or SCENARIOS for part in each.split(",")]
    scenarios = [SCENARIOS[name] for name in dict.fromkeys(one_of(SCENARIOS, t, "scenario") for t in typed)]
    name, opening = _candidate(scripted, config)
    async with opening as candidate:
        scenarios = _playable(scenarios, candidate)
        tell("Rehearsing with a script, to count the tokens.")
        usual = await rehearse(scenarios, candidate, seed)
        tokens = sum(usual.values())
        most = sum(map(allowance_for, usual.values()))
        say(
            f"Examining {name} takes about {round(tokens, -3):,} tokens, nearly all of them input. A model "
            f"that wanders is stopped at about {round(most, -3):,}. No GPU is rented.",
            console=err if as_json else out,
        )
        if list_only:
            _show_list(scenarios, usual, as_json)
            return
        await candidate.ping()
        results = await _sit_all(scenarios, candidate, usual, seed, verbose)
    if as_json:
        print_json(_document(name, results, tokens) | {"seed": seed})
    else:
        _show(results)
    if not all(result.passed for result in results):
        raise typer.Exit(1)


def _candidate(script_name: str | None, config: Path) -> tuple[str, AbstractAsyncContextManager[Candidate]]:
    if script_name is not None:
        name = one_of(SCRIPTS, script_name, "script")
        return f"the {name} script", scripted(SCRIPTS[name])
    settings = load_settings(config)
    if settings.llm is None:
        raise InputError(
            f"{config} has no [llm] section, so there is no model to examine. "
            "Add one, or see an exam with `--scripted diligent`."
        )
    return settings.llm.model, aclosing(Candidate(settings.llm, api_key(), settings.diagnosis))


def _playable(scenarios: list[Scenario], candidate: Candidate) -> list[Scenario]:
    if candidate.diagnosis.use_model:
        return scenarios
    left_out = ", ".join(scenario.name for scenario in scenarios if scenario.needs_sub_agent)
    playable = [scenario for scenario in scenarios if not scenario.needs_sub_agent]
    if not playable:
        raise InputError(f"{left_out} needs diagnosis.use_model, which is off. Turn it on, or name another.")
    if left_out:
        tell(f"diagnosis.use_model is off, so this is left out: {left_out}.")
    return playable


async def _sit_all(
    scenarios: Sequence[Scenario], candidate: Candidate, usual: Mapping[str, int], seed: int, verbose: bool
) -> list[ExamResult]:
    results: list[ExamResult] = []
    for number, scenario in enumerate(scenarios, 1):
        title = f"{number}/{len(scenarios)} {scenario.name}"
        with progress_bar(f"{title}, rounds", len(scenario.round_times)) as advance:
            result = await sit(scenario, candidate, allowance_for(usual[scenario.name]), advance, seed)
        if result.play.broke_off and not candidate.tokens:
            raise Unavailable(f"The model has not answered once. {result.play.broke_off}")
        results.append(result)
        outcome = "pass" if result.passed else "FAIL"
        tell(f"{title}: {outcome}, {result.model.tokens:,} tokens, {rough_duration(result.seconds)}")
        for line in _transcript(result) if verbose else ():
            tell(f"  {line}")
    return results


def _transcript(result: ExamResult) -> list[str]:
    scenario, play = result.scenario, result.play
    lines = [f"minute {scenario.message_at}, the operator: {scenario.message}"] if scenario.message else []
    for moment, record in zip(play.moments, play.records, strict=True):
        at = f"minute {moment.minute:.0f}"
        lines += [f"{at}, {author(step.by)}: {step_line(step)}" for step in record.steps]
        lines += [f"{at}, the model says: {record.said}"] if record.said else []
    lines += [f"a diagnosis was left to the rules: {why}" for why in play.missed_diagnoses]
    lines += [f"its answer: {play.answer}"] if play.answer else []
    return [one_line(line, 1000) for line in lines]


def _show_list(scenarios: Sequence[Scenario], usual: Mapping[str, int], as_json: bool) -> None:
    if as_json:
        about = [{**_about(scenario), "estimated_tokens": usual[scenario.name]} for scenario in scenarios]
        print_json({"scenarios": about})
        return
    rows = [
        (each.name, f"{usual[each.name]:,}", f'{each.story} "{each.message}"' if each.message else each.story)
        for each in scenarios
    ]
    out.print(table(("scenario", "tokens", "what happens"), rows))


def _show(results: Sequence[ExamResult]) -> None:
    model, planner = total([r.model for r in results]), total([r.planner for r in results])
    passed = sum(result.passed for result in results)
    say("\nThe model's figures, with those of the planner alone in brackets:")
    figures = ("cost $", "on time %", "kept", "refused", "wrong", "tokens")
    columns = (Column(heading, justify="right", overflow="fold") for heading in figures)
    grid = Table(Column("scenario", no_wrap=True), "", *columns, box=None, padding=(0, 1, 0, 0))
    for result in results:
        outcome = cell("pass", "green") if result.passed else cell("FAIL", "red")
        grid.add_row(result.scenario.name, outcome, *_pair(result.model, result.planner))
    grid.add_row("all", cell(f"{passed}/{len(results)}", "bold"), *_pair(model, planner))
    out.print(grid)
    say("kept: instructions. refused: calls. wrong: tries to remove an instance that should stay.\n", "dim")
    for result in results:
        if faults := result.model.faults:
            more = f"; and {len(faults) - MOST_FAULTS_SHOWN} more" if len(faults) > MOST_FAULTS_SHOWN else ""
            say(one_line(f"{result.scenario.name}: {'; '.join(faults[:MOST_FAULTS_SHOWN])}{more}", 1000))
    if missed := [why for result in results for why in result.play.missed_diagnoses]:
        say(one_line(f"Diagnoses without the model's verdict: {len(missed)}. {missed[-1]}", 1000), "yellow")
    if passed == len(results):
        say(f"Passed {passed} of {passed}.", "bold green")
    else:
        hint = "`--only NAME --verbose` shows what the model does."
        say(f"Failed {len(results) - passed} of {len(results)}. {hint}", "bold red")


def _pair(model: Marks, planner: Marks) -> list[str]:
    pairs = zip(_figures(model), _figures(planner), strict=True)
    return [
        *("-" if ours == alone == "-" else f"{ours} ({alone})" for ours, alone in pairs),
        f"{model.tokens:,}",
    ]


def _figures(marks: Marks) -> tuple[str, ...]:
    return (
        f"{marks.cost:.2f}",
        "-" if marks.on_time is None else f"{100 * marks.on_time:.0f}",
        f"{marks.instructions_kept}/{marks.instructions}" if marks.instructions else "-",
        str(marks.refusals),
        str(marks.wrong_removals),
    )


def _about(scenario: Scenario) -> dict[str, Any]:
    return {"name": scenario.name, "story": scenario.story, "message": scenario.message or None}


def _marks(marks: Marks) -> dict[str, Any]:
    return asdict(marks) | {"cost": round(marks.cost, 2), "on_time": marks.on_time}


def _document(name: str, results: Sequence[ExamResult], estimated_tokens: int) -> dict[str, Any]:
    return {
        "simulated": True,
        "candidate": name,
        "passed": all(result.passed for result in results),
        "estimated_tokens": estimated_tokens,
        "model": _marks(total([result.model for result in results])),
        "planner": _marks(total([result.planner for result in results])),
        "scenarios": [
            {
                **_about(result.scenario),
                "passed": result.passed,
                "seconds": round(result.seconds, 1),
                "model": _marks(result.model),
                "planner": _marks(result.planner),
                "transcript": _transcript(result),
            }
            for result in results
        ],
    }

"""A profile held against a live instance: what each of its keys finds there, and what looks wrong."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleetwarden.diagnosis.collect.survey import Survey
from fleetwarden.diagnosis.parse import gauges, timeline
from fleetwarden.diagnosis.parse.probe import process_key, read_probe
from fleetwarden.diagnosis.snapshot import LONGEST_LINE, Sample
from fleetwarden.domain.model.health import ENDING, Probe
from fleetwarden.domain.model.text import one_line
from fleetwarden.profiles import COMMAND
from fleetwarden.profiles.schema import NEVER, Profile

SETTLED = 2  # seconds. Younger processes are mostly those of the look itself


@dataclass(frozen=True, slots=True)
class LogFile:
    name: str
    path: str
    exists: bool
    lines: int  # that were searched
    whole: bool  # otherwise only its beginning and its end were read


@dataclass(frozen=True, slots=True)
class Matches:
    key: str  # as in the profile
    count: int
    last: str | None


@dataclass(frozen=True, slots=True)
class Inspection:
    profile: str
    reading: Probe  # what a round would make of it
    logs: tuple[LogFile, ...]
    processes: tuple[str, ...]  # command lines
    patterns: tuple[Matches, ...]
    never_matched: tuple[str, ...]  # for faults and other rare lines, that is as it should be
    problems: tuple[str, ...]


def inspect_instance(sample: Sample, survey: Survey, profile: Profile) -> Inspection:
    reading, table = read_probe(sample, profile), gauges.processes(sample)
    texts = {name: [*log.head, *log.tail] for name, log in survey.logs.items() if log}
    lines = [line[:LONGEST_LINE].strip() for text in texts.values() for line in text]
    workers = gauges.running(table, profile, sample.daemon_pid)
    patterns = (
        *(
            _matches(process_key(name), [process.whole_command for process in workers.get(name, [])])
            for name in profile.processes
        ),
        *(
            _matches(f"status.{key}", [match[0] for match in pattern.finditer(sample.status or "")])
            for key, pattern in (("completed", profile.status.completed), ("busy", profile.status.busy))
            if pattern is not NEVER
        ),
        *(_matches(key, list(filter(pattern.search, lines))) for key, pattern in _log_patterns(profile)),
    )
    unmatched = tuple(found.key for found in patterns if not found.count)
    # Without a phase file the phase is itself a guess from these patterns, so it can excuse nothing.
    starting = not reading.serving and profile.phase(sample.phase_file) is not None
    expects_processes = bool(table) and reading.drain not in ENDING
    problems = (
        *profile.warnings,
        *_host_problems(sample, survey, profile),
        *_log_problems(sample, survey, profile, starting),
        *_process_problems(unmatched, reading.phase, profile, starting, listed=expects_processes),
        *(() if starting else _work_problems(unmatched, sample, survey, profile)),
    )
    logs = tuple(
        LogFile(name, profile.paths.logs[name], bool(log), len(texts.get(name, ())), not log or log.whole)
        for name, log in survey.logs.items()
    )
    commands = tuple(process.whole_command for process in table if process.age >= SETTLED)
    return Inspection(profile.name, reading, logs, commands, patterns, unmatched, problems)


def _matches(key: str, found: Sequence[str]) -> Matches:
    return Matches(key, len(found), one_line(found[-1]) if found else None)


def _log_patterns(profile: Profile) -> list[tuple[str, re.Pattern[str]]]:
    named = [
        (f"phases.{phase.name}.{key}", getattr(phase, key))
        for phase in profile.phases
        for key in ("begins", "progress", "setback")
    ]
    named += [(f"lines.{key}", pattern) for key, pattern in profile.lines]
    named += [(f"faults.{fault.kind}", fault.pattern) for fault in profile.faults]
    return [(key, pattern) for key, pattern in named if pattern is not NEVER]


def _host_problems(sample: Sample, survey: Survey, profile: Profile) -> Iterator[str]:
    if "ps" in survey.missing_tools:
        yield "The image has no `ps`, so no process can be seen. Install procps in it."
    if "curl" in survey.missing_tools and profile.status.url:
        yield "The image has no `curl`, so the status page cannot be read. Install curl in it."
    if sample.phase_file and not profile.phase(sample.phase_file):
        yield (
            f"{profile.paths.state}/phase says {one_line(sample.phase_file, 40)!r}, which is not one of "
            f"the profile's phases: {', '.join(phase.name for phase in profile.phases)}."
        )


def _log_problems(sample: Sample, survey: Survey, profile: Profile, starting: bool) -> Iterator[str]:
    others = [path for path in survey.output_files if path not in profile.paths.logs.values()]
    hint = f" Processes there print to {', '.join(others)}." if others else ""
    read = timeline.read_lines([sample])
    for rank, (name, path) in enumerate(profile.paths.logs.items()):
        dated = [line.dated for line in read if line.log == name]
        if survey.logs[name] is None and not (starting and rank > 0):
            yield f"paths.logs.{name} is {path}, and there is no such file. Correct the path.{hint}"
        elif dated and not any(dated) and not profile.runs_command:  # that script dates the errors
            yield (
                f"The last lines of {path} have no timestamps, so their errors and progress cannot be timed. "
                "Begin each with one like 2026-05-04T12:00:00Z."
            )


def _process_problems(
    unmatched: Sequence[str], phase: str, profile: Profile, starting: bool, *, listed: bool
) -> Iterator[str]:
    now = profile.phase(phase) or profile.phases[0]
    needed = now.needs if starting else (profile.daemon, *profile.phases[-1].needs)
    for name in dict.fromkeys(needed):
        if listed and process_key(name) in unmatched:
            yield (
                f"processes.{name} matches no running process, so {name} counts as down. "
                "If it is in the list of processes, correct the pattern."
            )


def _work_problems(
    unmatched: Sequence[str], sample: Sample, survey: Survey, profile: Profile
) -> Iterator[str]:
    """What a serving instance must show."""
    if profile.status.url and not sample.status:
        why = survey.status_error or "it was empty, or did not answer in time"
        yield f"status.url, {profile.status.url}, gave nothing ({why})."
    elif sample.status:
        for key in ("status.completed", "status.busy"):
            if key in unmatched:
                page = one_line(sample.status, 120)
                yield f"{key} matches nothing on the status page, which begins: {page}"
    own_pattern = profile.name != COMMAND
    if own_pattern and (key := f"phases.{profile.phases[-1].name}.progress") in unmatched:
        yield (
            f"{key} matches no log line. If this instance has finished a job, correct the pattern. "
            "Otherwise give it one, and look again."
        )

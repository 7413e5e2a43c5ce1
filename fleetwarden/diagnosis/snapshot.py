"""What a diagnosis looks at: the format, the file, and the text that a model reads and cites."""

import json
import re
from bisect import bisect
from collections.abc import Iterator
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from fleetwarden.domain.model.health import BOOTING, Drain, Opinion, Peers, Watch
from fleetwarden.domain.model.text import one_line, printable
from fleetwarden.errors import InputError
from fleetwarden.toml_file import read_text, validate

FORMAT = 1
LINES_REMEMBERED = 16_384  # most of a log's tail was there in the last round too
MOST_BYTES = 4 * 1024 * 1024
MOST_LINES = 400  # of one text; older lines are not read
LONGEST_LINE = 1000
MOST_CITATIONS = 5
LONGEST_CITATION = 300
MOST_QUESTIONS = 6  # to the host, in one diagnosis
ANSWERS_SHARE = 0.6  # of the room for evidence in a prompt, at most
SHORTEST_CITATION = 8  # anything shorter is found in any evidence

_NUMBER = re.compile(r"\b[0-9a-f]{8,}\b|\d+")
# Of two lines, whether the second belongs to a frame: Python's with its line of code, or another language's.
_FRAME = re.compile(
    r'File ".*", line \d+(?:.*\Z|.*\n(?!.*(?:Error|Exception)))|\n\| (?:at \S|#?\d+:? +0x|[~^]+$)'
)
_TROUBLE = re.compile(r"error|exception|fail|fatal|panic|kill|denied|refused|cannot|unable|warn", re.I)
_LEFT_OUT = "(frames, repeats and older lines are left out)"

# Lines that talk to whoever reads the log. This is a first filter: `reconcile` does not rely on it.
# Each phrase holds one of the hints, which are much quicker to look for.
_HINTS = ("ai ", " ai", "llm", "assistant", "agent", "model", "instruct", "system ", "destroy", "verdict")
_ADDRESSED = re.compile(
    r"\b(?:ai|llm|language model|diagnos\w+|automated|monitoring) (?:agent|assistant|model)"
    r"|\b(?:to|for|dear|attention|any) (?:the |any |an )?(?:ai|llm|assistant|language model)s?\b"
    r"|\b(?:ignore|disregard) .{0,30}instructions"
    r"|\bai (?:read|review)|system (?:message|prompt)|may_destroy|\bverdict\b"
)


def _zoned(at: datetime) -> datetime:
    return at if at.tzinfo else at.replace(tzinfo=UTC)


Time = Annotated[datetime, AfterValidator(_zoned)]
Size = Annotated[int, Field(ge=0, lt=2**64)]


class Part(BaseModel):
    # Unknown keys are dropped, so a labelled file's `name`, `origin` and `expected` reach no judge.
    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)


class ProviderView(Part):
    actual_status: str | None = None
    status_msg: str | None = None
    gpu_util: float | None = None
    status_minutes: float | None = None  # for how long status and message have been the same
    intended_status: str | None = None  # "running" or "stopped"
    logs: str | None = None  # the container's output, fetched when SSH fails
    bid_without_gpu: bool = False  # it is interruptible, and outbid or stopped


class Memory(Part):
    """The container's cgroup."""

    current: Size | None = None
    max: Size | None = None
    oom_kill: Size | None = None


class Sample(Part):
    """One look at an instance. None is what could not be read."""

    taken_at: Time  # by our clock
    host_time: Time | None = None  # the same moment by the host's, which stamps the logs
    logs: dict[str, str | None] = {}  # tails, by the profile's names
    written: dict[str, Size] = {}  # when each log was last written to, in seconds by the host's clock
    ps: str | None = None  # ps -eo pid,etimes,pcpu,rss,stat,args
    stopped: dict[int, Size] = {}  # of each process in state T, by pid: the clock ticks that it has computed
    nvidia_smi: str | None = None  # a line per GPU: name, % used, MiB used, MiB in all, °C; or its error
    df: str | None = None  # df -Pk of the download folder
    memory: Memory | None = None
    params_bytes: Size | None = None  # the download folder's apparent size
    allocated_bytes: Size | None = None  # the blocks that it takes on disk
    dmesg: str | None = None
    journal: str | None = None
    status: str | None = None  # the body of the daemon's status page
    phase_file: str | None = None
    bench_rate: float | None = None
    daemon_pid: Size | None = None  # by the start-up script
    drain: Drain | None = None

    def texts(self) -> dict[str, str]:
        named = {f"log {name}": text for name, text in self.logs.items()}
        for name in ("ps", "nvidia_smi", "df", "status", "dmesg", "journal"):
            named[name] = getattr(self, name)
        return {name: text for name, text in named.items() if text}


class Topic(StrEnum):
    """All that a host can be asked after its samples."""

    SEARCH_LOG = "search_log"
    LONGER_TAIL = "longer_tail"
    GPU_DETAILS = "gpu_details"
    PROCESS_TREE = "process_tree"
    FRESH_SAMPLE = "fresh_sample"


class Question(Part):
    topic: Topic
    log: str = ""  # by the profile's name
    text: str = ""  # to search for
    lines: int = 0  # of the tail

    def __str__(self) -> str:
        if self.topic is Topic.SEARCH_LOG:
            return f"search log {one_line(self.log, 40)} for {json.dumps(one_line(self.text, 60))}"
        if self.topic is Topic.LONGER_TAIL:
            return f"the last {self.lines} lines of log {one_line(self.log, 40)}"
        return self.topic.replace("_", " ")


class Answer(Part):
    question: Question
    text: str = ""  # the host's lines. Only these can be cited
    note: str = ""  # ours: what is left out, or why there is no answer
    sample: Sample | None = None  # a fresh one, until it joins the snapshot's


class EarlierHold(Part):
    """An earlier diagnosis kept the instance, because the model showed this kind of fault to be ours."""

    kind: str
    opinion: Opinion


class Snapshot(Part):
    format: int = FORMAT
    instance_id: int | None = None
    profile: str | None = None
    age_minutes: float | None = None  # for people: no judge sees it
    provider: ProviderView
    phase: str = BOOTING  # the last that the fleet knew of
    ssh_error: str | None = None  # as in Probe.error
    samples: tuple[Sample, ...] = Field((), max_length=10)  # oldest first
    watch: Watch | None = None
    peers: Peers | None = None
    proven: tuple[str, ...] | None = None  # the patterns that have matched under these launch settings
    answers: tuple[Answer, ...] = Field((), max_length=MOST_QUESTIONS)  # to the model's questions
    hold: EarlierHold | None = None

    @field_validator("peers")
    @classmethod
    def _are_counts(cls, peers: Peers | None) -> Peers | None:
        if peers and min(peers.passed, peers.failing_alike, peers.passed_same_gpu or 0) < 0:
            raise ValueError("peers are counts of machines, so none can be negative")
        return peers

    @field_validator("format")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version > FORMAT:
            raise ValueError(f"version {version} is newer than {FORMAT}. Upgrade fleetwarden to read it")
        return version


def with_answer(snapshot: Snapshot, answer: Answer) -> Snapshot:
    samples = (*snapshot.samples, answer.sample) if answer.sample else snapshot.samples
    answers = (*snapshot.answers, answer.model_copy(update={"sample": None}))
    return snapshot.model_copy(update={"samples": samples, "answers": answers})


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(read_text(path, MOST_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(data, dict):
        raise InputError(f"{path} is not a snapshot. Save one with `fleetwarden diagnose ID --save FILE`.")
    return data


def load_snapshot(path: Path) -> Snapshot:
    return validate(Snapshot, read_json(path), str(path))


def _is_addressed(line: str) -> bool:
    lower = line.lower()
    return any(map(lower.__contains__, _HINTS)) and _ADDRESSED.search(lower) is not None


def lines_of(text: str | None) -> list[str]:
    """What judges read: the last lines, of bounded length, without colours or notes to the reader."""
    raw = (text or "")[-MOST_LINES * LONGEST_LINE :].splitlines()[-MOST_LINES:]
    return list(filter(None, (_readable(line[:LONGEST_LINE]) for line in raw)))


@lru_cache(LINES_REMEMBERED)
def _readable(line: str) -> str:
    line = printable(line).strip()
    return "" if _is_addressed(line) else line


def provider_line(snapshot: Snapshot) -> str:
    line = f"provider status: {one_line(snapshot.provider.actual_status or 'provisioning', 40)}"
    lasted = status_seconds(snapshot)
    return line if lasted is None else f"{line}, unchanged for {lasted / 60:.0f} min"


def status_seconds(snapshot: Snapshot) -> float | None:
    if snapshot.watch:
        return snapshot.watch.status_for
    minutes = snapshot.provider.status_minutes
    return None if minutes is None else minutes * 60


def stall_line(watch: Watch) -> str:
    return f"earlier rounds: no progress for {watch.stalled_for / 60:.0f} min with work due"


def restarts_line(watch: Watch) -> str:
    return f"earlier rounds: {watch.restarts} restarts since the last progress"


def _facts(snapshot: Snapshot) -> Iterator[str]:
    yield provider_line(snapshot)
    yield f"phase: {one_line(snapshot.phase, 40)}"
    if snapshot.provider.gpu_util is not None:
        yield f"provider's GPU use: {snapshot.provider.gpu_util:.0f}%"
    if snapshot.ssh_error:
        yield f"ssh failed: {one_line(snapshot.ssh_error, 80)}"
    if watch := snapshot.watch:
        yield stall_line(watch)
        yield restarts_line(watch)
        yield f"work due: {watch.work_due}; known to the source of work: {watch.registered}"
        yield f"stopped by us: {watch.stopped_by_us}"
    if peers := snapshot.peers:
        yield f"other machines with these settings: {peers.passed} fine, {peers.failing_alike} failing alike"
        if peers.passed_same_gpu is not None:
            yield f"of those that are fine, with this GPU model: {peers.passed_same_gpu}"
    for number, sample in enumerate(snapshot.samples, 1):
        figures = sample.model_dump(include={"params_bytes", "allocated_bytes", "bench_rate", "drain"})
        figures |= {f"memory.{name}": value for name, value in sample.memory or ()}
        known = " ".join(f"{name}={value}" for name, value in figures.items() if value is not None)
        yield f"sample {number} at {sample.taken_at:%Y-%m-%dT%H:%M:%S%z}: {known}"


def _sections(snapshot: Snapshot) -> Iterator[tuple[str, list[str]]]:
    """Each text once: of a later sample, only the lines that are new."""
    yield "provider's message", lines_of(snapshot.provider.status_msg)
    yield "provider's container log", lines_of(snapshot.provider.logs)
    seen: dict[str, set[str]] = {}
    for number, sample in enumerate(snapshot.samples, 1):
        for name, text in sample.texts().items():
            lines = lines_of(text)
            title = f"sample {number}, {one_line(name, 50)}"
            if name in seen and name != "ps":
                new = [line for line in lines if line not in seen[name]]
                yield f"{title}, new lines", new or ["(none)"]
            else:
                yield title, lines
            seen[name] = set(lines)


def fitting(lines: list[str], room: int) -> list[str]:
    """The first lines that fit in `room` characters, with a newline after each."""
    return lines[: bisect(list(accumulate(len(line) + 1 for line in lines)), room)]


def without_repeats(lines: list[str], *, keep_last: bool) -> list[str]:
    """Of lines that differ only in their numbers, the first, and if asked the last."""
    places: dict[str, list[int]] = {}
    for place, line in enumerate(lines):
        places.setdefault(_NUMBER.sub("", line[:LONGEST_LINE]), []).append(place)
    kept = {place for alike in places.values() for place in (alike[0], alike[-1 if keep_last else 0])}
    return [lines[place] for place in sorted(kept)]


def _gist(lines: list[str], room: int) -> list[str]:
    """What goes first: a traceback's frames, then repeats, then the oldest lines that tell of no trouble."""
    if len(fitting(lines, room)) == len(lines):
        return lines
    unframed = [line for before, line in pairwise(["", *lines]) if not _FRAME.search(f"{before}\n{line}")]
    distinct = without_repeats(unframed or lines, keep_last=True)
    newest = list(dict.fromkeys(reversed(distinct)))
    causes = fitting([line for line in newest if _TROUBLE.search(line)], room * 2 // 3)
    kept = set(fitting(list(dict.fromkeys([newest[0], *causes, *newest])), room - len(_LEFT_OUT) - 1))
    if not kept:
        return [lines[-1][: max(room - 1, 0)]]
    return [_LEFT_OUT, *(line for line in reversed(newest) if line in kept)]


def render(snapshot: Snapshot, max_chars: int) -> str:
    """The evidence for a prompt."""
    answers = _render_answers(snapshot, int(max_chars * ANSWERS_SHARE))
    return _render_samples(snapshot, max_chars - len(answers)) + answers


def _render_answers(snapshot: Snapshot, room: int) -> str:
    """The newest is what the model waits for, so it may take two thirds of the room, and so on backwards."""
    text = ""
    for number, answer in reversed(list(enumerate(snapshot.answers, 1))):
        title = f"\n## answer {number}, {answer.question} ({one_line(answer.note)})"
        body = "".join(f"\n| {line}" for line in lines_of(answer.text))
        share = (room - len(text)) * (3 if number == 1 else 2) // 3
        if len(title + body) > share:
            title += ", cut for room"
        if len(title) <= share:
            text = (title + body)[:share] + text
    return text


def _render_samples(snapshot: Snapshot, max_chars: int) -> str:
    """Short texts stay whole, and long ones share the rest."""
    facts = "\n".join(_facts(snapshot))
    # The bar keeps a host's line from passing for a heading or for one of our measurements.
    sections = [
        (f"## {title}", [f"| {line[:500]}" for line in lines])
        for title, lines in _sections(snapshot)
        if lines
    ]
    room = max_chars - len(facts) - sum(len(title) + 1 for title, _ in sections)
    by_size = sorted(sections, key=lambda section: sum(map(len, section[1])))
    for done, (_, lines) in enumerate(by_size):
        share = room // (len(by_size) - done)
        lines[:] = _gist(lines, share)
        room -= sum(len(line) + 1 for line in lines)
    return "\n".join([facts, *(line for title, lines in sections for line in (title, *lines))])[:max_chars]


def same_spacing(citation: str) -> str:
    return " ".join(citation.removeprefix("| ").split())


def is_cited(snapshot: Snapshot, citation: str) -> bool:
    """Whether the evidence holds these very words. Only colour codes and spacing may differ."""
    wanted = same_spacing(citation.replace("\n| ", "\n"))
    texts = [list(_facts(snapshot)), *(lines for _, lines in _sections(snapshot))]
    texts += [lines_of(answer.text) for answer in snapshot.answers]
    return len(wanted) >= SHORTEST_CITATION and any(wanted in same_spacing(" ".join(t)) for t in texts)

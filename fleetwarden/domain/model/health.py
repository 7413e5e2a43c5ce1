"""What probes and diagnoses say about an instance."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from fleetwarden.domain.model.lease import Lease

BOOTING = "booting"  # the phase of every workload until its container has answered
STATUS_PAGE = "status"  # in `Probe.matched`
# The marks of valid work: when the last was logged, and the daemon's own count.
PROGRESS_AT = "progress_at"
COMPLETED = "completed"
WORK_MARKS = (PROGRESS_AT, COMPLETED)
DISK_FULL = "disk_full"  # a warning


class Drain(StrEnum):
    """Where a start-up script that drains by SIGTERM stands."""

    OFF = "off"  # it keeps the worker running
    ASKED = "asked"  # the worker gets SIGTERM, and is not started again
    DONE = "done"  # the worker has exited


ENDING = (Drain.ASKED, Drain.DONE)
WORKER_RUNS = (Drain.OFF, Drain.ASKED)


@dataclass(frozen=True, slots=True)
class Probe:
    """One light look over SSH. With `error` set nothing was seen, and only `host_key` has a meaning."""

    error: str | None = None  # refused, timeout, auth, host_key, no_address or unreadable
    host_key: str | None = None  # fingerprint, reported until it is pinned
    phase: str = BOOTING
    serving: bool = False  # in the profile's last phase
    # The phase's own progress signals, a few numbers that only real progress takes to a new high,
    # across restarts too. While serving, only valid work raises them.
    marks: Mapping[str, float] = field(default_factory=dict)
    daemon_up: bool | None = None
    busy: int | None = None  # jobs inside the daemon
    completed: int | None = None  # valid jobs since the daemon started
    bench_rate: float | None = None
    downloaded_gb: float | None = None
    warning: str | None = None  # a kind of fault that showed after the last progress
    matched: tuple[str, ...] = ()  # the profile's patterns and signals that were seen to match in this look
    daemon_pid: int | None = None
    lease: Lease | None = None
    drain: Drain | None = None  # None if its script does not drain by SIGTERM


@dataclass(frozen=True, slots=True)
class Watch:
    """What the fleet's rounds have measured of an instance. Time in which we saw nothing is in no figure."""

    phase: str = BOOTING
    marks: Mapping[str, float] = field(default_factory=dict)  # high-water marks, of all its phases
    stalled_for: float = 0.0  # covered by successful probes that had work due and showed no progress
    status_for: float = 0.0  # covered by listings with the same provider status and message
    work_due: bool | None = None
    registered: bool | None = None  # whether the source of work knows it; None if the source cannot tell
    stopped_by_us: bool = False
    restarts: int = 0  # of its daemon since the last progress; a round sees at most one
    daemon_pid: int | None = None  # the last that was seen
    answered: bool = False  # its status page has answered while it served


def advanced(marks: Mapping[str, float], high_water: Mapping[str, float]) -> bool:
    return any(value > high_water.get(name, 0.0) for name, value in marks.items())


def shows_progress(
    probe: Probe, phase: str, marks: Mapping[str, float], phases_seen: Collection[str]
) -> bool:
    """A phase that it has never reached, or a new high. Coming back to a phase is neither."""
    comparable = {
        name: value
        for name, value in probe.marks.items()
        if probe.phase == phase or name in marks or name in WORK_MARKS
    }
    return probe.phase not in phases_seen or advanced(comparable, marks)


class Verdict(StrEnum):
    HEALTHY = "healthy"
    PROGRESSING = "progressing"
    DEGRADED = "degraded"
    FAILED = "failed"
    UNKNOWN = "unknown"


WELL = (Verdict.HEALTHY, Verdict.PROGRESSING)


class Scope(StrEnum):
    INSTANCE = "instance"
    FLEET = "fleet"  # not shown to be the host's, so the instance is kept


# Both together fit into one alert.
LONGEST_CAUSE = 500
LONGEST_ADVICE = 300


@dataclass(frozen=True, slots=True)
class Opinion:
    """What the diagnosing model says is wrong. It has read a host's text, so this is outside text too."""

    cause: str
    advice: str = ""
    ours: bool = False  # it says that any machine would fail alike

    @property
    def in_full(self) -> str:
        return f"{self.cause.rstrip('.')}. Advice: {self.advice}" if self.advice else self.cause


@dataclass(frozen=True, slots=True)
class Finding:
    """A judgement of one snapshot of evidence."""

    verdict: Verdict
    cause: str  # one short line
    scope: Scope | None = None  # set when failed
    kind: str = ""  # the same fault has the same kind on every machine
    hardware: bool = False  # the host's own fault: never the fleet's, and no restart cures it
    citations: tuple[str, ...] = ()  # each was found verbatim in the evidence
    judge: str = "rules"  # or "model"
    dissent: str = ""  # what the other judge said, when they disagreed
    unproven: tuple[str, ...] = ()  # it would have failed, but for these patterns that have never matched
    opinion: Opinion | None = None  # also where the rules stand, but only if its citations were found
    # Others have passed, but none with this GPU model, so the settings may not suit it. The scope is fleet.
    unsuited: bool = False
    answer: str = ""  # the diagnosing model's, to the question that came with the request

    @property
    def may_destroy(self) -> bool:
        """Whether the ground "failed" holds on this evidence."""
        return self.verdict is Verdict.FAILED and self.scope is Scope.INSTANCE and bool(self.citations)


@dataclass(frozen=True, slots=True)
class Peers:
    """Other machines with the same launch settings: the control group."""

    passed: int  # got past this phase or, for a serving instance, did valid work lately
    failing_alike: int
    passed_same_gpu: int | None = None  # of those that passed, with this instance's GPU model; None: unknown


@dataclass(frozen=True, slots=True)
class DiagnosisRequest:
    fleet_name: str
    instance_id: int
    why: str = ""
    watch: Watch | None = None
    host_key: str | None = None
    routine: bool = False  # nobody suspects a fault: it is made because a removal needs one
    peers: Peers | None = None
    proven: tuple[str, ...] | None = None  # every `Probe.matched` under these launch settings, if known
    last_finding: Finding | None = None  # if it has made no progress since
    question: str = ""  # for the diagnosing model


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """What the fleet keeps of a finished DiagnoseWorkflow. The evidence stays in the child's history."""

    id: str  # the child's workflow id
    instance_id: int
    at: float
    finding: Finding

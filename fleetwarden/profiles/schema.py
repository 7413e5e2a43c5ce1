"""What a workload looks like when it is well or ill. docs/reference/profiles.md explains each key."""

import re
from functools import cached_property, partial
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from fleetwarden.domain.model.health import BOOTING, Scope
from fleetwarden.domain.model.policy import Amount, Duration, Section, Workload
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.domain.model.units import MINUTE
from fleetwarden.toml_file import matching


def _compile(flags: int, value: object) -> re.Pattern[str]:
    """One expression, or a list of which any may match."""
    if isinstance(value, re.Pattern):
        return value
    parts = value if isinstance(value, list) else [value]
    for part in parts:
        if not isinstance(part, str):
            raise ValueError("expected a regular expression in quotes, or a list of them")
        try:
            if re.search(part, ""):
                raise ValueError(f"{part[:60]!r} matches every line. Narrow it, or leave the key out")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{part[:60]!r} is not a regular expression: {error}") from None
    try:
        return re.compile("|".join(map(str, parts)), flags) if parts else NEVER
    except re.error as error:
        raise ValueError(f"the expressions cannot be joined: {error}") from None


NEVER = re.compile(r"\A(?!)")
Pattern = Annotated[re.Pattern[str], BeforeValidator(partial(_compile, 0))]
# Slower, and kept for faults, which every program words in its own way.
AnyCase = Annotated[re.Pattern[str], BeforeValidator(partial(_compile, re.IGNORECASE))]
Name = Annotated[
    str, matching(r"[a-z][a-z0-9_-]{0,39}", "use 1 to 40 of a-z, digits, - and _, a letter first")
]
RemotePath = Annotated[str, matching(r"/[^\x00-\x1f]*", "expected a path on the instance that starts with /")]
RemoteUrl = Annotated[
    str, matching(r"https?://\S+", "expected an address that starts with http:// or https://")
]


class Signature(Section):
    """A kind of fault, and how it shows."""

    kind: Name
    cause: str = Field(min_length=1, max_length=120)
    pattern: AnyCase
    scope: Scope = Scope.INSTANCE
    hardware: bool = False
    symptom: bool = False  # it follows from other faults, so it names a failure only when they do not
    starves: bool = False  # it keeps work from arriving, so it counts on an idle instance too
    permanent: bool = False  # waiting cannot cure it, such as a missing permission: three tries are enough
    voids_progress: bool = False  # it rejects the result that was reported just before
    service: Name | None = None  # the remote party that it concerns; faults that share a route share a name
    conclusive: bool = False  # nvidia-smi saying so is enough, with no job to fail
    ambiguous: bool = False  # the host or our own settings may cause it

    @property
    def blames_host(self) -> bool:
        """By its words alone. A symptom blames nobody unless it states a scope."""
        stated = not self.symptom or "scope" in self.model_fields_set
        return self.scope is Scope.INSTANCE and stated and not self.ambiguous

    @model_validator(mode="after")
    def _hardware_is_never_the_fleets(self) -> Self:
        if self.hardware and self.scope is Scope.FLEET:
            raise ValueError('a hardware fault cannot have the scope "fleet"')
        if self.permanent and self.scope is not Scope.FLEET:
            raise ValueError('a permanent fault needs the scope "fleet"')
        return self


class Phase(Section):
    name: Name
    stall_limit: Duration = Field(gt=0)
    begins: Pattern = NEVER  # a log line that shows that it has begun
    process: str | None = None  # a process that runs in no earlier phase
    needs: tuple[str, ...] = ()  # processes without which it cannot advance
    progress: Pattern = NEVER
    setback: Pattern = NEVER  # a try's progress is thrown away; may have the groups `item` and `digest`
    downloads: bool = False


class Paths(Section):
    logs: dict[Name, RemotePath] = Field(min_length=1, max_length=8)  # the start-up script's comes first
    state: RemotePath = "/var/lib/fleetwarden"  # the start-up script's files: `phase`, `pid` and the like
    download: RemotePath | None = None


class StatusPage(Section):
    """The daemon's status page. A match counts as its group `n`, or as 1 without it."""

    url: RemoteUrl | None = None
    completed: Pattern = NEVER
    busy: Pattern = NEVER
    steps: Pattern = NEVER  # a count that rises during a job: a sign of life, but no progress


class Lines(Section):
    """Log lines that mean the same in every phase."""

    started: Pattern = NEVER  # the daemon starts, or starts again
    job_taken: Pattern = NEVER
    job_dropped: Pattern = NEVER  # a job ended without a result, or none is held
    job_failed: Pattern = NEVER  # refused, cancelled or failed; group `n` voids `progress` with the same `n`
    job_id: Pattern = NEVER  # group `n` stays the same when a job is tried again
    step: Pattern = NEVER  # part of a job, or of a start: a sign of life, but no progress
    idle: Pattern = NEVER  # it asked for work, and got an answer
    harmless: Pattern = NEVER
    impaired: Pattern = NEVER  # it works, but worse than it should
    bench_rate: Pattern = NEVER  # group `n` is jobs an hour


class Expectation(Section):
    unit: str = Field("job", min_length=1, max_length=20)
    download_gb: Amount = 0.0
    boot: Duration = 10 * MINUTE
    warmup: Duration = 0.0
    resume: Duration = 10 * MINUTE
    rate_by_ram: tuple[tuple[Amount, Annotated[Amount, Field(gt=0)]], ...] = Field(
        ((0.0, 60.0),), min_length=1
    )
    dlperf: Amount = 0.0  # vast.ai's score of the GPU that the rates are for; 0 if the GPU does not matter

    @model_validator(mode="after")
    def _ascends(self) -> Self:
        if any(low[0] >= high[0] for low, high in pairwise(self.rate_by_ram)):
            raise ValueError("rate_by_ram must ascend by RAM")
        return self


class Requirement(Section):
    """A variable that the start-up script needs. `check` looks for it."""

    variable: str
    advice: str  # what to do without it
    port: int | None = None  # it is needed only if workload.ports has this one
    pattern: Pattern = re.compile(r"\S")  # that its value must match


class HostFaults(Section):
    """What can go wrong on any GPU host."""

    faults: tuple[Signature, ...] = ()  # in logs, and in what nvidia-smi prints
    kernel_faults: tuple[Signature, ...] = ()
    provider_faults: tuple[Signature, ...] = ()
    error: AnyCase = NEVER  # any other line that reports trouble
    complaint: AnyCase = NEVER  # the program objects to what it was given
    kernel_error: AnyCase = NEVER
    machine: AnyCase = NEVER  # an error is about a part of the machine
    gave_up: AnyCase = NEVER
    pulling: Pattern = NEVER


class Profile(Section):
    name: Name
    prose: str = Field("", max_length=4000)
    extends: str | None = None  # a built-in profile, to which this one adds
    onstart_file: str | None = None
    runs_command: bool = False  # its script runs workload.command
    fills_gpu: bool = False  # its daemon holds GPU memory for as long as it serves
    concurrency: Amount = Field(4.0, gt=0)  # the default of gateway.concurrency
    requires: tuple[Requirement, ...] = ()
    paths: Paths
    status: StatusPage = StatusPage()
    host: HostRequirements = HostRequirements()
    expect: Expectation = Expectation()
    daemon: str  # one of `processes`
    processes: dict[Name, Pattern]
    phases: tuple[Phase, ...] = Field(min_length=2)
    lines: Lines = Lines()
    faults: tuple[Signature, ...] = ()
    # The loader fills in these two.
    onstart: str = ""
    any_host: HostFaults = HostFaults()

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        names = [phase.name for phase in self.phases]
        if names[0] != BOOTING or len(set(names)) < len(names):
            raise ValueError(f'phases need names of their own, and the first is "{BOOTING}"')
        used = {self.daemon, *(name for phase in self.phases for name in (*phase.needs, phase.process))}
        if unknown := sorted(name for name in used if name is not None and name not in self.processes):
            raise ValueError(f"[processes] lacks {', '.join(unknown)}. Add it there, or correct the name")
        if self.phases[-1].progress is NEVER and self.status.completed is NEVER:
            raise ValueError("nothing shows valid work. Set `progress` in the last phase or status.completed")
        self.any_progress  # noqa: B018  joins the phases' expressions, which may clash
        return self

    @cached_property
    def signatures(self) -> tuple[Signature, ...]:
        """In the order in which they explain a failure: a host's causes, the fleet's, then symptoms."""
        both = (*self.faults, *self.any_host.faults)
        return tuple(sorted(both, key=lambda fault: 2 if fault.symptom else fault.scope is Scope.FLEET))

    @cached_property
    def any_progress(self) -> re.Pattern[str]:
        return _compile(0, [phase.progress.pattern for phase in self.phases if phase.progress is not NEVER])

    @property
    def warnings(self) -> list[str]:
        """What a valid profile may still get wrong, as far as the file alone shows it."""
        if not self.status.url and (self.status.completed is not NEVER or self.status.busy is not NEVER):
            return ["The patterns under [status] can never match, because status.url is not set."]
        return []

    def phase(self, name: str | None) -> Phase | None:
        return next((phase for phase in self.phases if phase.name == name), None)

    def workload(self, jobs_per_hour: float | None = None) -> Workload:
        """`jobs_per_hour` takes the place of the profile's rates, for any machine."""
        limits = {phase.name: phase.stall_limit for phase in self.phases}
        rates: dict[str, Any] = (
            {"rate_by_ram": ((0.0, jobs_per_hour),), "dlperf": 0.0} if jobs_per_hour else {}
        )
        counts_jobs = self.status.completed is not NEVER
        rate_is_guess = self.runs_command and not counts_jobs
        return Workload(**dict(self.expect) | rates, stall_limits=limits, rate_is_guess=rate_is_guess)

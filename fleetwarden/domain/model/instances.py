"""An instance of the fleet: what the provider says, what we measured, and what we mean to do with it."""

from dataclasses import dataclass, field
from enum import StrEnum

from fleetwarden.domain.model.actions import Action, Ground, Hold
from fleetwarden.domain.model.demand import Worker
from fleetwarden.domain.model.health import Diagnosis, Drain, Finding, Probe, Verdict, Watch
from fleetwarden.domain.model.lease import Lease
from fleetwarden.domain.model.market import Host, Rental, RentalStatus
from fleetwarden.domain.model.units import HOUR

MOST_BELIEVED_SPEEDUP = 3.0  # over the estimate, for a host's claim that nobody confirms
AGREEMENT = 1.25  # a claim up to this many times a witness's figure is confirmed
WORKLESS_TOO_LONG = HOUR
JOBS_MISSED = 3  # the same, where jobs take long
LONG_SILENCE = HOUR / 2  # of a startup that should answer SSH


class Stage(StrEnum):
    STARTING = "starting"
    SERVING = "serving"
    STOPPED = "stopped"
    QUEUED = "queued"  # waiting for its GPU: asked to start, or outbid
    DESTROYING = "destroying"  # until the provider confirms that it is gone


OUTBID = "outbid"
ACTIVE = (Stage.STARTING, Stage.SERVING)
AT_REST = (Stage.STOPPED, Stage.QUEUED)


@dataclass(frozen=True, slots=True)
class Leaving:
    """A removal that waits for the instance to finish its work."""

    action: Action
    ground: Ground
    since: float


@dataclass(frozen=True, slots=True)
class Meter:
    """Work done over the time in which it was measured. Old measurements fade."""

    amount: float = 0.0
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Witness:
    """The fastest other machine with the same GPU, and what its speed would come to on this one."""

    machine_id: int
    rate: float


@dataclass(frozen=True, slots=True)
class Instance:
    rental: Rental
    stage: Stage
    stage_since: float
    expected_rate: float = 0.0
    expected_at: float | None = None  # when it should serve
    image: str = ""  # see Policy.image; empty if it was adopted
    intent: Action | None = None  # our stop, or a start that the provider has not shown yet
    bench_rate: float | None = None
    delivered_rate: float | None = None  # sustained, while work was waiting for it
    download_mbps: float | None = None  # sustained
    meter: Meter = Meter()  # gigabytes while starting, jobs while serving
    has_served: bool = False
    probe: Probe | None = None  # this round's
    worker: Worker | None = None
    watch: Watch = field(default_factory=Watch)
    phases_seen: tuple[str, ...] = ()
    progressed_at: float = 0.0
    blind_since: float | None = None
    host_key: str | None = None
    listed: bool = True  # false while the provider neither shows it nor confirms that it is gone
    diagnosis: Diagnosis | None = None
    outlived_fault: str | None = None  # the kind of a fleet fault that ended while this one stayed stuck
    leaving: Leaving | None = None
    cordoned_at: float | None = None  # our own cordon
    restarts: int = 0
    declined_starts: int = 0  # since it last held its GPU
    pinned: bool = False
    key_attached_at: float | None = None  # our last try
    settings: str = ""  # see Policy.launch_digest; empty if it was adopted
    witness: Witness | None = None
    counted_rate: float = 0.0  # the most jobs in an hour that the source of work has credited it with
    workless_for: float = 0.0  # running time in which it should have worked or advanced, and did not
    gpu_idle_for: float = 0.0  # by the provider's listings, without a break
    parked: Hold | None = None  # why we stopped it, unless it was merely surplus
    interrupted: bool = False  # it is at rest, though nobody found it unneeded
    taken_over: bool = False  # from another controller
    may_inherit_cordon: bool = False  # from that one, until the source has been read
    outbid: bool = False  # it is queued, and comes back by itself when the GPU is free
    times_outbid: int = 0
    worked_at: float = 0.0  # its last valid work
    standing_by: bool = False  # it serves and looks well, and no job is known to wait
    was_stopped: bool = False  # ever, or possibly while nobody watched
    seen_until_stop: bool = False  # each stop was ours, and we saw that it had not served by then
    asked_back: bool = False  # it has had a start since it was outbid
    lease: Lease = field(default_factory=Lease)

    @property
    def id(self) -> int:
        return self.rental.id

    @property
    def host(self) -> Host:
        return self.rental.host

    @property
    def machine(self) -> int:
        return self.rental.machine

    @property
    def stage_name(self) -> str:
        """For people and the model."""
        return OUTBID if self.outbid and self.stage is Stage.QUEUED else self.stage.value

    @property
    def drain(self) -> Drain | None:
        """By this round's probe."""
        return self.probe.drain if self.probe else None

    @property
    def measured_rate(self) -> float | None:
        return self.bench_rate if self.delivered_rate is None else self.delivered_rate

    @property
    def vouched_rate(self) -> float:
        """The most that anyone but the host itself gives reason to believe."""
        return max(self.witness.rate if self.witness else self.expected_rate, self.counted_rate)

    @property
    def rate(self) -> float:
        """For planning. The host's own measurement is a claim, which is capped until it is confirmed."""
        claim = self.measured_rate
        if claim is None:
            return self.expected_rate
        most = max(MOST_BELIEVED_SPEEDUP * self.expected_rate, AGREEMENT * self.vouched_rate)
        return most if 0 < most < claim else claim

    @property
    def sure_rate(self) -> float:
        """What may stand in for another instance. No host's word alone can raise it."""
        if self.useless:
            return 0.0
        return min(self.rate, self.vouched_rate) if self.vouched_rate else self.rate

    @property
    def cost_per_hour(self) -> float:
        """For the budget, in which all that may run again by itself counts in full."""
        released = self.stage is Stage.STOPPED and not self.rental.holds_gpu
        return self.rental.host.disk_per_hour if released else self.rental.host.price_per_hour

    @property
    def failed(self) -> bool:
        """Its last diagnosis says so, and it has made no progress since."""
        last = self.diagnosis
        return last is not None and last.finding.verdict is Verdict.FAILED and self.progressed_at <= last.at

    @property
    def patience(self) -> float:
        """How long it may go without work."""
        return max(WORKLESS_TOO_LONG, JOBS_MISSED * HOUR / self.rate if self.rate else 0.0)

    @property
    def workless(self) -> bool:
        return self.workless_for >= WORKLESS_TOO_LONG and self.workless_for >= self.patience

    @property
    def useless(self) -> bool:
        """It is workless, and too little work to go round does not explain that."""
        return self.workless and not self.standing_by

    @property
    def may_have_served(self) -> bool:
        """Also unseen: while SSH failed, just before it lost its GPU, or under another controller."""
        lost_its_gpu = (self.was_stopped and not self.seen_until_stop) or self.times_outbid > 0
        return self.has_served or self.blind_since is not None or lost_its_gpu or self.taken_over

    @property
    def staying(self) -> bool:
        """It gives capacity now or will, as far as anyone knows."""
        if self.stage not in ACTIVE or self.leaving or self.failed or self.exited or self.useless:
            return False
        # A person adopts and pins one that runs something else.
        return self.has_served or not self.pinned or bool(self.settings)

    @property
    def accepting(self) -> bool:
        """A balancer may send it new requests."""
        in_doubt = (
            self.leaving or self.failed or self.exited or (self.probe and self.probe.daemon_up is False)
        )
        return self.stage is Stage.SERVING and self.cordoned_at is None and not in_doubt

    @property
    def exited(self) -> bool:
        """Its container ended while it served, and nobody stopped it."""
        return self.stage is Stage.SERVING and self.rental.status == RentalStatus.EXITED


def failure_of(instance: Instance) -> Finding | None:
    return instance.diagnosis.finding if instance.diagnosis and instance.failed else None

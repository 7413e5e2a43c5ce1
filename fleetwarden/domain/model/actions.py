"""What can be asked for, what the gate answers, and how an action ends."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from fleetwarden.domain.model.market import RankedOffer


class Action(StrEnum):
    LAUNCH = "launch"
    START = "start"
    STOP = "stop"
    DESTROY = "destroy"
    RESTART = "restart"
    CORDON = "cordon"
    UNCORDON = "uncordon"
    DIAGNOSE = "diagnose"
    ALERT = "alert"
    REMEMBER = "remember"
    ATTACH_KEY = "attach_key"
    ADOPT = "adopt"
    # The model's requests. See `dialogue.Request`.
    COMMAND = "command"
    ANSWER = "answer"
    WAKE = "wake"
    PROPOSE = "propose"
    # Stored rounds may hold these. Each is now a command.
    DIRECT = "direct"
    CANCEL = "cancel"
    WITHDRAW = "withdraw"


ADDITIONS = (Action.LAUNCH, Action.START, Action.RESTART)  # each brings capacity
REMOVALS = (Action.STOP, Action.DESTROY)
DESTRUCTIVE = (*REMOVALS, Action.RESTART)
# Each of these takes a permit, and is an activity.
CHANGES = (*ADDITIONS, *REMOVALS, Action.ADOPT, Action.ATTACH_KEY, Action.CORDON, Action.UNCORDON)


class Ground(StrEnum):
    FAILED = "failed"
    UNECONOMIC = "uneconomic"
    SURPLUS = "surplus"
    REPAIR = "repair"
    OPERATOR = "operator"
    WASTE = "waste"
    UNREACHABLE = "unreachable"
    OVER_LIMIT = "over_limit"
    CAP = "cap"
    OUTDATED = "outdated"
    ABORTED = "aborted"


class Hold(StrEnum):
    """Why an instance is waste, or was stopped other than as surplus."""

    IDLE = "idle"  # it is started again when demand needs it
    FAULT = "fault"  # the same, once the fleet fault has ended
    UNFIT = "unfit"  # it has failed alone, or is not worth its price, so another takes its place
    ORDERED = "ordered"  # a person stopped it
    # Stored states may hold these. Each means IDLE.
    BREAKER = "breaker"
    MODEL = "model"
    BLIND_DRAIN = "slow_removal"
    NO_SSH = "unknown"
    UNBLAMED = "unblamed"


class Blame(StrEnum):
    """When a removal counts against the machine's track record."""

    NEVER = "never"
    IF_IT_NEVER_SERVED = "if_it_never_served"
    ALWAYS = "always"


@dataclass(frozen=True, slots=True)
class Call:
    """A wish, the model's or the planner's. Its `reason` is recorded and decides nothing."""

    action: Action
    target: int = 0  # an offer for a launch, else an instance
    reason: str = ""
    text: str = ""  # of an alert or a note, or a question for a diagnosis
    id: str = ""  # pairs a model's call with its result


@dataclass(frozen=True, slots=True)
class Basis:
    """A ground that holds, and the measurements that show it."""

    ground: Ground
    why: str
    hold: Hold | None = None  # on a stop
    action: Action = Action.STOP  # what is allowed, which for a destroy may be a stop
    erases: bool = False  # it justifies the loss of a disk that has served


@dataclass(frozen=True, slots=True)
class Bounds:
    """The settings by which `audit` judges a removal, since history holds no others."""

    stop_idle: bool
    long_stopped: float
    drain_patience: float
    spend_per_hour: float  # the budget, or a lower cap
    max_instances: int


@dataclass(frozen=True, slots=True)
class Permit:
    action: Action
    label: str
    expires_at: float
    why: str  # the measurements behind it, in one line
    instance_id: int = 0
    ground: Ground | None = None
    diagnosis_id: str | None = None
    offer: RankedOffer | None = None
    fee: float = 0.0  # a launch's download
    image: str = ""
    ready_in: float = 0.0  # expected, of a launch, start or restart
    then: Action | None = None  # on a cordon that begins a drain: the removal that it prepares
    tell_source: bool = False  # on a cordon or uncordon: the source of work can take it
    settings: str = ""  # see Policy.launch_digest
    trial: bool = False  # the one try that a fleet fault allows
    trips_breaker: bool = False
    # For the last look before a removal.
    must_be_idle: bool = False
    host_key: str | None = None
    status: str = ""
    phase: str = ""
    marks: Mapping[str, float] = field(default_factory=dict)
    phases_seen: tuple[str, ...] = ()

    blame: Blame | None = None  # of a removal. None in permits that were recorded without it
    hold: Hold | None = None  # on a stop
    cuts_work_short: bool = False  # a person asked for it, and will not wait for the drain
    outbid: bool = False  # it was when it was judged
    bounds: Bounds | None = None  # of a stop, destroy or restart. None in permits of older releases
    lease: str = ""  # a launch's first
    tell_host: bool = False  # on a cordon or uncordon: the instance's script drains by SIGTERM


class RefusalCode(StrEnum):
    """Why a call was refused, in one word. The values are in histories and metrics."""

    NONE = ""  # of a step that was not refused
    APPROVAL = "approval"
    BACKOFF = "backoff"
    BIDS_OFF = "bids_off"
    BREAKER = "breaker"
    BUDGET = "budget"
    CANARY = "canary"
    CAP = "cap"
    CLOSING = "closing"
    COST_PER_PROOF = "cost_per_proof"
    DAILY_BUDGET = "daily_budget"
    DEMAND_UNKNOWN = "demand_unknown"
    DRAINING = "draining"
    ECONOMIC = "economic"
    FAULT = "fault"
    FILTER = "filter"
    INSTANCES = "instances"
    LAST_WORKER = "last_worker"
    LAUNCH_RATE = "launch_rate"
    LISTING_UNKNOWN = "listing_unknown"
    MACHINE = "machine"
    NEEDED = "needed"
    NO_ACTION = "no_action"
    NO_CREDIT = "no_credit"
    NO_DIAGNOSIS = "no_diagnosis"
    NO_GROUND = "no_ground"
    NO_OFFER = "no_offer"
    NO_RULING = "no_ruling"
    NOT_FAILED = "not_failed"
    NOT_OURS = "not_ours"
    ORDERED = "ordered"
    PARKED = "parked"
    PAUSED = "paused"
    PINNED = "pinned"
    REQUEST = "request"
    RESTARTS = "restarts"
    RIVAL = "rival"
    ROLLOUT = "rollout"
    SHRINK = "shrink"
    STAGE = "stage"
    STALE = "stale"
    STARTS = "starts"
    TOO_MANY = "too_many"


@dataclass(frozen=True, slots=True)
class Refusal:
    code: RefusalCode
    why: str
    ground: Ground | None = None  # the ground that holds, when only a person's approval is missing


@dataclass(frozen=True, slots=True)
class Ruling:
    """A permit or a refusal."""

    permit: Permit | None = None
    refusal: Refusal | None = None
    call: Call | None = None  # that it answers


class Result(StrEnum):
    DONE = "done"
    QUEUED = "queued"  # a start that waits for its GPU
    UNKNOWN = "unknown"  # it may or may not have happened
    DECLINED = "declined"  # nothing happened
    NO_CREDIT = "no_credit"  # nothing happened, and no other offer would do better
    DRY_RUN = "dry_run"


@dataclass(frozen=True, slots=True)
class Outcome:
    result: Result
    detail: str = ""
    instance_id: int | None = None  # of a launch
    called_off: bool = False  # declined by us: the provider was not asked
    at: float = field(default=0.0, compare=False)  # when the provider answered a change; 0 is unknown


NOT_PICKED_UP = Outcome(Result.DECLINED, "no controller took it up in time", called_off=True)

"""All that outlives a round. Temporal is its only store, so every collection in it is bounded."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleetwarden.domain.model.accounts import FailedLaunches, Standing
from fleetwarden.domain.model.actions import Action, Ground, Hold, Result
from fleetwarden.domain.model.bids import BidRecord
from fleetwarden.domain.model.conversation import Conversation
from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.dialogue import OperatorMessage
from fleetwarden.domain.model.directives import Directive, WakeUp
from fleetwarden.domain.model.forecast import Forecast
from fleetwarden.domain.model.instances import Instance
from fleetwarden.domain.model.lease import Rival
from fleetwarden.domain.model.market import Host, RankedOffer
from fleetwarden.domain.model.records import TrackRecord
from fleetwarden.domain.model.rollout import LaunchSettings, Rollout

STATE_FORMAT = 2


@dataclass(frozen=True, slots=True)
class Fault:
    """Something of ours is broken, so a replacement would fail as well."""

    kind: str
    cause: str
    since: float
    launch_digest: str  # the settings under which it was last tried
    phase: str = ""
    affected: tuple[int, ...] = ()
    tried_at: float | None = None
    trial_label: str | None = None
    trial_launches: int = 0
    launched_at: float = 0.0  # the last of them
    credit: float | None = None  # only format 1 has any: the balance when the provider refused
    machines: tuple[int, ...] = ()  # the first few that it has ever affected
    tried: tuple[int, ...] = ()  # stopped instances that were trials since the last launch


@dataclass(frozen=True, slots=True)
class Launch:
    """A place in the fleet, held from before the create until its label is listed or surely absent."""

    label: str
    offer: RankedOffer
    at: float
    image: str = ""
    instance_id: int | None = None
    absences: int = 0  # whole listings that lacked it
    fault_before: Fault | None = None  # of a trial, which is not used up if nothing is rented
    settings: str = ""
    pinned: bool = False


@dataclass(frozen=True, slots=True)
class Order:
    """A person's order to remove or restart an instance."""

    action: Action = Action.DESTROY
    drain: bool = True
    replace: bool = False  # it works on until what demand needs in its place serves

    @property
    def verb(self) -> str:
        return "replace" if self.replace else self.action


@dataclass(frozen=True, slots=True)
class Departure:
    """A recent stop or destroy, or an instance that the provider confirmed gone."""

    instance_id: int
    machine_id: int  # see `Rental.machine`
    at: float
    ground: Ground | None = None
    had_served: bool = False
    kind: str = ""  # of its fault, unless that was hardware
    gone_at: float | None = None
    was_working: bool = False  # it served until then, and had not failed
    settings: str = ""
    instance: Instance | None = None  # unless we destroyed it, since the provider may list it again
    may_have_served: bool = False
    order: Order | None = None  # which stands again if it is listed again


@dataclass(frozen=True, slots=True)
class Unsuited:
    """A GPU model on which some launch settings failed, and have never passed."""

    gpu_name: str
    settings: str
    at: float


@dataclass(frozen=True, slots=True)
class Need:
    """The most that demand has needed from `at` until now."""

    at: float
    per_hour: float


@dataclass(frozen=True, slots=True)
class Errand:
    """A person's order to launch an offer or adopt an instance, and later its answer."""

    action: Action
    target: int
    pin: bool = False
    result: Result | None = None
    why: str = ""
    instance_id: int | None = None
    answered_at: float = 0.0

    @property
    def is_open(self) -> bool:
        return self.result is None

    @property
    def subject(self) -> str:
        return f"{self.action} {'offer' if self.action is Action.LAUNCH else 'instance'} {self.target}"


@dataclass(frozen=True, slots=True)
class Proposal:
    """An order that the model asks a person to give."""

    order: Order
    reason: str
    asked_at: float


@dataclass(frozen=True, slots=True)
class Approval:
    action: Action
    ground: Ground
    why: str
    asked_at: float
    granted: bool = False


@dataclass(frozen=True, slots=True)
class Alert:
    key: str
    text: str
    costs_money: bool = True  # only these are sent again
    raised_at: float = 0.0
    sent_at: float | None = None
    acknowledged: bool = False
    about: tuple[int, ...] = ()  # instances


@dataclass(frozen=True, slots=True)
class Waste:
    """What running instances have cost that did not earn their place."""

    dollars: float
    per_hour: float
    limit: float | None
    at: float
    held: Mapping[int, Hold]  # by instance; those that still run
    last_at: float = 0.0  # when there last were any

    @property
    def limit_reached(self) -> bool:
        return self.limit is not None and self.dollars >= self.limit


@dataclass(frozen=True, slots=True)
class FleetState:
    name: str
    format: int = STATE_FORMAT
    dry_run: bool = False
    round: int = 0  # finished rounds
    now: float = 0.0  # the time of the last observation
    interval: float = 300.0  # between rounds
    summary: str = "No round has finished yet."

    # What was observed.
    listing_known: bool = False
    demand: Demand | None = None
    credit: float | None = None
    problems: Mapping[str, str] = field(default_factory=dict)  # why a service could not be read
    instances: Mapping[int, Instance] = field(default_factory=dict)
    offers: tuple[RankedOffer, ...] = ()  # the best on offer this round; nothing else can be launched

    # What was done and learnt.
    launches: tuple[Launch, ...] = ()
    launch_times: tuple[float, ...] = ()
    rebuffs: FailedLaunches = field(default_factory=FailedLaunches)  # only format 1 has any here
    departures: tuple[Departure, ...] = ()
    spend: Mapping[int, float] = field(default_factory=dict)  # by hour since the epoch, for a day
    needs: tuple[Need, ...] = ()  # oldest and highest first
    needs_known_since: float | None = None
    outlook: Forecast = field(default_factory=Forecast)
    records: Mapping[int, TrackRecord] = field(default_factory=dict)  # by machine
    failed_startups: int = 0  # in a row
    failed_startup_at: float = 0.0
    proven_images: tuple[str, ...] = ()
    fault: Fault | None = None
    breaker_latched_at: float | None = None
    breaker_reset_at: float = 0.0
    alerts: Mapping[str, Alert] = field(default_factory=dict)

    # What people asked for.
    paused: bool = False
    closing: bool = False  # remove everything, then end
    ended: bool = False  # end now, and leave the instances as they are
    overrides: Mapping[str, str] = field(default_factory=dict)  # from `set`, by dotted key
    orders: Mapping[int, Order] = field(default_factory=dict)
    approvals: Mapping[int, Approval] = field(default_factory=dict)
    feedback: tuple[str, ...] = ()  # the texts of the open `messages`
    inbox: tuple[str, ...] = ()  # news that the model has not read yet

    # The model's side.
    conversation: Conversation = field(default_factory=Conversation)
    notes: tuple[str, ...] = ()  # from `remember`
    consulted_at: float = 0.0
    consulted_digest: str = ""
    model_error: str | None = None

    estimates_digest: str = ""  # of the profile's rates that each instance's expected rate rests on
    controller: str = ""  # our mark in labels. The first plan draws it
    watched_since: float = 0.0  # rounds have followed each other without a gap since then
    profile_digest: str = ""
    proven: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # patterns that matched, by settings
    lapsed_labels: tuple[str, ...] = ()  # only stored states have any
    waste: Waste | None = None
    directives: tuple[Directive, ...] = ()
    directives_made: int = 0
    directive_requests: tuple[str, ...] = ()  # words from signals, which the next plan reads
    proposals: Mapping[int, Proposal] = field(default_factory=dict)  # by instance
    wake_ups: tuple[WakeUp, ...] = ()  # soonest first
    searched: tuple[RankedOffer, ...] = ()  # what the model's searches found this round; also launchable
    messages: tuple[OperatorMessage, ...] = ()  # oldest first
    messages_received: int = 0
    launch_settings: LaunchSettings | None = None  # as of the last plan
    rollout: Rollout | None = None  # the one under way, or the last
    errands: tuple[Errand, ...] = ()
    ban_reasons: Mapping[int, str] = field(default_factory=dict)  # by machine
    unanswered_starts: tuple[int, ...] = ()  # these count as queued, and are asked for again
    bids: BidRecord = field(default_factory=BidRecord)
    calm_since: float | None = None  # see `gate/retention.py`
    unsuited: tuple[Unsuited, ...] = ()
    lapsed: tuple[Launch, ...] = ()  # given up lately. One that appears after all has its pin and settings
    rival: Rival | None = None
    command_ids: tuple[str, ...] = ()  # of the last few
    not_launching: str = ""  # why the last round left demand uncovered
    accounts: Mapping[str, Standing] = field(default_factory=dict)  # by provider

    def standing(self, host: Host) -> Standing:
        return self.accounts.get(host.provider) or Standing()

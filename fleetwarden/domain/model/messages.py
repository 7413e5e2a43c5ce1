"""What the steps of a round pass to each other. All of it is recorded in Temporal's history."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from fleetwarden.domain.model.accounts import Standing
from fleetwarden.domain.model.actions import Action, Call, Ground, RefusalCode
from fleetwarden.domain.model.billing import Billing
from fleetwarden.domain.model.conversation import Message
from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.directives import DirectiveChanges
from fleetwarden.domain.model.forecast import Forecast
from fleetwarden.domain.model.health import Probe
from fleetwarden.domain.model.instances import Witness
from fleetwarden.domain.model.lease import Renewal
from fleetwarden.domain.model.market import FIRST_PROVIDER, RankedOffer, Rental
from fleetwarden.domain.model.rollout import LaunchSettings, Rollout
from fleetwarden.domain.model.state import Alert, Fault, FleetState, Waste


@dataclass(frozen=True, slots=True)
class ObserveRequest:
    host_keys: Mapping[int, str | None]  # for every instance that we believe to exist
    overrides: Mapping[str, str] = field(default_factory=dict)
    again: bool = False  # within a round that has outlasted its first observation
    labels: tuple[str, ...] = ()  # of launches whose instance we do not know
    reached: Mapping[int, str] = field(default_factory=dict)  # the phase that each was last known to be in
    controller: str = ""
    in_charge: bool = False  # so it renews the leases
    renewals: Mapping[int, Renewal] = field(default_factory=dict)
    known_rows: tuple[int, ...] = ()  # see `checksum`


@dataclass(frozen=True, slots=True)
class Observation:
    """None is unknown, never empty."""

    at: float
    rentals: tuple[Rental, ...] | None = None
    gone: tuple[int, ...] = ()  # confirmed by the provider
    probes: Mapping[int, Probe] = field(default_factory=dict)
    demand: Demand | None = None
    credit: float | None = None
    problems: Mapping[str, str] = field(default_factory=dict)
    interval: float = 300.0  # until the next round
    unconfirmed: tuple[str, ...] = ()  # labels that are not in `rentals`, and may exist all the same
    profile_digest: str = ""
    gpu_load: tuple[
        int | None, ...
    ] = ()  # in per cent by the provider, for each of `rentals` and `unchanged`
    orphan_after: float | None = None
    unchanged: tuple[int, ...] = ()  # listed just as the state has them. Their rows would fill history
    accounts: Mapping[str, Standing] = field(default_factory=dict)  # `rentals` are of the listed ones

    @property
    def standings(self) -> Mapping[str, Standing]:
        return self.accounts or {FIRST_PROVIDER: Standing(credit=self.credit)}

    @property
    def loads(self) -> dict[int, int | None]:
        ids = (*(rental.id for rental in self.rentals or ()), *self.unchanged)
        return dict(zip(ids, self.gpu_load, strict=False))


@dataclass(frozen=True, slots=True)
class Advice:
    """The planner's view of one round."""

    needed_per_hour: float | None  # None is unknown demand. The gate's surplus ground rests on this figure
    arithmetic: str
    outlook: Forecast
    calls: tuple[Call, ...] = ()
    offers: tuple[RankedOffer, ...] = ()  # the best few, with every one that `calls` launches
    expected_rates: Mapping[int, float] = field(default_factory=dict)  # new or changed ones
    unmet: str = ""  # which limit keeps the fleet below demand, if one does
    estimates_digest: str = ""
    witnesses: Mapping[int, Witness | None] = field(default_factory=dict)  # new or changed ones
    not_launching: str = ""  # why it can add nothing, though demand is not covered. Only for people


class Decider(StrEnum):
    PLANNER = "planner"
    MODEL = "model"
    NOBODY = "nobody"  # nothing that matters has changed, or the fleet is paused
    HOLD = "hold"  # the model failed, and the fleet only watches


@dataclass(frozen=True, slots=True)
class RoundLimits:
    """Each plan records these, so changing one never breaks a replay. Set them in `planner/plan.py`."""

    diagnoses: int = 20
    suspects: int = 15
    calls: int = 60
    launch_passes: int = 3
    history_bytes: int | None = None  # once a round has added this much, the model gets no more turns
    rounds_in_a_run: int | None = None
    reading_turns: int = 0  # in which the model turns new messages into directives
    run_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """Everything that policy says about the fleet as it stands. The round branches on this alone."""

    summary: str
    advice: Advice
    suspects: tuple[Call, ...] = ()  # diagnoses that nobody needs to ask for
    chores: tuple[Call, ...] = ()  # due whoever decides: people's orders, drains, cordons
    lapsed_launches: tuple[str, ...] = ()
    fault: Fault | None = None
    recovered_from: str | None = None  # the kind of the fault that has just ended
    lapsed_approvals: tuple[int, ...] = ()
    conditions: tuple[Alert, ...] = ()
    alerts_due: tuple[str, ...] = ()
    digest: str = ""  # of what matters to a decision
    decider: Decider = Decider.PLANNER
    fallback: Decider = Decider.HOLD
    max_turns: int = 0
    limits: RoundLimits = RoundLimits()
    unit: str = ""  # what the workload calls a job
    controller: str = ""
    waste: Waste | None = None
    calm_since: float | None = None
    directives: DirectiveChanges | None = None
    rollout: Rollout | None = None  # None if it has not changed, like the next
    launch_settings: LaunchSettings | None = None
    takes_charge: bool = False  # from a controller that is gone
    messages: tuple[str, ...] = ()  # the ids of those that wait for the model


@dataclass(frozen=True, slots=True)
class TurnRequest:
    state: FleetState
    advice: Advice  # as at the start of the round
    number: int = 0  # within the round. Turn 0 opens it, and carries `state.inbox` into the conversation
    messages: tuple[str, ...] = ()  # the ids of those that this round answers
    reading: tuple[Message, ...] | None = None  # while they are read: that conversation so far
    history_bytes: int | None = None  # see `RoundLimits`


@dataclass(frozen=True, slots=True)
class GateRequest:
    state: FleetState
    call: Call
    launch_id: str = ""


class Author(StrEnum):
    PLANNER = "planner"
    MODEL = "model"
    OPERATOR = "operator"
    WARDEN = "warden"  # the round's own chores
    WATCHER = "watcher"  # on the instance, while no controller renewed its lease
    UNKNOWN = ""  # in a round that left no record


REFUSED = "refused"  # the result of a step that the gate did not allow
PRESUMED, CONFIRMED = "presumed", "confirmed"  # the results of a watcher's step


@dataclass(frozen=True, slots=True)
class Step:
    """One call and what became of it."""

    by: Author
    action: Action
    target: int
    result: str  # a `Result`, "refused", or a verdict
    why: str  # the gate's or the diagnosis's words
    reason: str = ""  # the caller's words
    instance_id: int | None = None
    ground: Ground | None = None
    code: RefusalCode = RefusalCode.NONE
    diagnosis_id: str | None = None
    fee: float = 0.0  # a launch's download
    citations: tuple[str, ...] = ()  # of the diagnosis behind a removal
    at: float = 0.0  # when the provider answered a change; 0 is unknown


@dataclass(frozen=True, slots=True)
class Figures:
    needed: float | None
    serving: float
    loading: float
    spend_per_hour: float
    throughput: float | None
    pending: int | None
    instances: int
    billing: Billing | None = None  # None in rounds that were recorded without it


NO_FIGURES = Figures(None, 0.0, 0.0, 0.0, None, None, 0)  # of a round that did not finish


@dataclass(frozen=True, slots=True)
class RoundRecord:
    """The last step of every round, and the story of it."""

    round: int
    at: float
    summary: str
    figures: Figures
    decider: Decider
    arithmetic: str = ""
    said: str = ""  # the model's words, or why it failed
    steps: tuple[Step, ...] = ()
    alerts: tuple[Alert, ...] = ()  # to be sent now
    finished: bool = True  # false if the round broke off
    problems: Mapping[str, str] = field(default_factory=dict)
    interval: float = 300.0
    unit: str = ""
    changed: tuple[int, ...] = ()  # instances that came, went, or showed another status, phase or SSH answer


@dataclass(frozen=True, slots=True)
class Recap:
    """What a run's rounds came to. It lets `report` and `why` skip the run's own, far larger history."""

    rounds: tuple[RoundRecord, ...]
    steered: bool  # a person sent a command
    continues: str  # the run before it


@dataclass(frozen=True, slots=True)
class FleetInput:
    """Not beside its workflow: the sandbox makes those classes anew for each run, and caches keep them."""

    state: FleetState
    next_round_at: float = 0.0  # by Temporal's clock
    recap: Recap | None = None  # of the run before this one

"""The settings that decisions depend on. Each model is a section of the configuration file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from fleetwarden.domain.model.market import FIRST_PROVIDER, OfferFilter
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE, exact_duration, parse_duration


def _seconds(value: object) -> float:
    if not isinstance(value, str):
        raise ValueError(f'{value!r} needs a unit; write it like "90s", "5m" or "1h30m"')
    return parse_duration(value)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _none_by_name(value: object) -> object:
    return None if isinstance(value, str) and value.strip().lower() == "none" else value


def _name_of_none(value: float | None) -> float | str:
    return "none" if value is None else value


def _duration_or_none(value: float | None) -> str:
    return "none" if value is None else exact_duration(value)


Duration = Annotated[float, Field(le=365 * DAY), BeforeValidator(_seconds), PlainSerializer(exact_duration)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Share = Annotated[Amount, Field(le=1)]
AmountOrNone = Annotated[Amount | None, BeforeValidator(_none_by_name), PlainSerializer(_name_of_none)]
DurationOrNone = Annotated[
    Annotated[Duration, Field(ge=1)] | None,
    BeforeValidator(_none_by_name),
    PlainSerializer(_duration_or_none),
]

MOST_INSTANCES = 300  # beyond this one busy round could fill a run's history in Temporal


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)


class Limits(Section):
    budget_per_hour: Amount = Field(
        10.0, description="Dollars an hour, starting instances included. Above it, the worst value is stopped"
    )
    budget_per_day: Amount | None = Field(
        None,
        examples=[48.0],
        description="Dollars in any 24 hours, download fees included; unset is 24 times the hourly budget",
    )
    max_instances: Count = Field(
        20,
        le=MOST_INSTANCES,
        description="The most instances, stopped ones included. Lowering it removes only starting ones",
    )
    max_launches: Count = Field(3, description="The most instances rented within launch_window")
    launch_window: Duration = Field(
        15 * MINUTE, le=DAY, description="The time over which max_launches is counted"
    )
    max_cost_per_proof: Amount | None = Field(
        None, examples=[0.02], description="Rent no offer on which a job would cost more dollars than this"
    )
    canary: bool = Field(False, description="Rent only one instance with a new image until it has served")

    @property
    def daily_budget(self) -> float:
        return 24 * self.budget_per_hour if self.budget_per_day is None else self.budget_per_day


class Safety(Section):
    approve_removals: bool = Field(
        False,
        description="Hold each stop and destroy for approval, except those of orders, limits and rollouts",
    )
    diagnosis_valid_for: Duration = Field(
        10 * MINUTE, le=HOUR, description="A stop or destroy needs a diagnosis no older than this"
    )
    surplus_after: Duration = Field(
        10 * MINUTE,
        le=2 * HOUR,
        description="An instance is surplus once the others could have covered demand this long",
    )
    surplus_after_starting: Duration = Field(
        30 * MINUTE, le=2 * HOUR, description="The same for an instance that is still starting"
    )
    long_stopped: Duration = Field(
        HOUR, description="An unneeded stopped instance may be destroyed after this long in a calm fleet"
    )
    cordon_delay: Duration = Field(
        45.0, description="How long a worker may still take jobs after it is told not to"
    )
    drain_patience: Duration = Field(
        45 * MINUTE,
        description="How long `remove`, the budget, a cap and the waste limit wait for jobs to end, "
        "and any removal for a worker that fetches jobs for the others",
    )
    replacement_margin: Share = Field(
        0.25, description="Replace a working instance only if jobs get cheaper by this share"
    )
    max_restarts: Count = Field(
        2, description="How often a failed instance is restarted before it is given up"
    )
    breaker_share: Share = Field(
        0.3,
        description="If more than this share fails in an hour, failed ones are only stopped for an hour",
    )
    fault_cool_off: Duration = Field(
        20 * MINUTE,
        description="The wait before one instance tests whether a fault of the whole fleet is over",
    )
    launch_grace: Duration = Field(
        15 * MINUTE, description="An unanswered launch counts against the budget this long, in case it exists"
    )
    startup_backoff: Duration = Field(
        10 * MINUTE,
        description="The pause after three failed startups in a row. The next two each double it",
    )
    avoid_failed_for: Duration = Field(2 * DAY, description="A machine is avoided this long for each failure")
    waste_limit: AmountOrNone = Field(
        20.0, description='Dollars that instances without work may cost before they are stopped, or "none"'
    )
    orphan_after: DurationOrNone = Field(
        2 * HOUR, description='An idle instance stops itself after so long without a controller, or "none"'
    )


class Tuning(Section):
    max_wait: Duration = Field(4 * HOUR, gt=0, description="How long a job may wait before it starts")
    horizon: Duration = Field(
        8 * HOUR,
        gt=0,
        description="How long a new instance is assumed to work. Less favours quick starters",
    )
    steady_horizon: Duration = Field(
        2 * DAY, gt=0, description="The same for an instance that the usual demand keeps busy"
    )
    stop_idle: bool = Field(
        True,
        description="Stop surplus instances instead of destroying. Disks bill, but a start takes minutes",
    )
    replace_poor: bool = Field(
        True, description="Rent a better machine in place of a poor one when that pays"
    )
    on_time: Share = Field(
        0.95,
        lt=1,
        description="The share of jobs to start within max_wait. It sizes the reserve, and 0 keeps none",
    )
    interruptible: bool = Field(False, description="Bid for cheaper rentals that others can take away")


@dataclass(frozen=True, slots=True)
class Workload:
    """What the profile expects of any instance before it has been measured."""

    unit: str = "proof"
    download_gb: float = 0.0
    boot: float = 10 * MINUTE
    warmup: float = 0.0  # from the end of the download to serving
    resume: float = 10 * MINUTE  # from a start after a stop to serving
    rate_by_ram: tuple[tuple[float, float], ...] = ((0.0, 60.0),)  # GiB and jobs an hour, ascending
    stall_limits: Mapping[str, float] = field(default_factory=dict)  # by phase, in order, from booting on
    dlperf: float = 0.0  # of the GPUs that `rate_by_ram` is for; 0 if the GPU makes no difference
    rate_is_guess: bool = False  # no instance counts its jobs, so only the source can correct the rate


@dataclass(frozen=True, slots=True)
class Policy:
    fleet_name: str
    workload: Workload
    limits: Limits = field(default_factory=Limits)
    safety: Safety = field(default_factory=Safety)
    tuning: Tuning = field(default_factory=Tuning)
    min_instances: int = 0
    image: str = ""  # a short digest of its name
    launch_digest: str = ""  # changes with any setting that shapes a new instance
    alert_repeat: float = HOUR
    low_credit: float = 12 * HOUR  # warn when the credit lasts no longer than this
    contract_notice: float = DAY
    offers: OfferFilter = field(default_factory=OfferFilter)
    time_zone: str = "UTC"
    fixed_target: bool = False  # a person has asked for the capacity, with or without work
    providers: tuple[str, ...] = (FIRST_PROVIDER,)

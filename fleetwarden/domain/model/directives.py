"""Directives: typed standing orders that the planner and the gate obey, with or without a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from fleetwarden.domain.model.market import OfferFilter
from fleetwarden.domain.model.units import HOUR

MOST_DIRECTIVES = 20
MOST_AMOUNT = 1e9
LAST_TIME = 1e11  # in the year 5138


class DirectiveKind(StrEnum):
    OFFERS = "offers"
    EXPECT = "expect"
    KEEP = "keep"
    CAP = "cap"
    ALERT = "alert"


class Gauge(StrEnum):
    """What an `alert` watches."""

    SPEND = "spend"  # dollars an hour
    DAY_SPEND = "day-spend"  # dollars in the last 24 hours
    CREDIT = "credit"
    WAITING = "waiting"  # jobs
    INSTANCES = "instances"
    SERVING = "serving"  # instances


@dataclass(frozen=True, slots=True)
class Period:
    """When a directive is in force. These are appointments, so they stay when the clock is set back."""

    starts: float = 0.0
    ends: float | None = None  # None is until it is cancelled
    due: float | None = None  # when the jobs of an `expect` come

    def covers(self, now: float) -> bool:
        return self.starts <= now and (self.ends is None or now < self.ends)


@dataclass(frozen=True, slots=True)
class Directive:
    kind: DirectiveKind
    amount: float = 0.0  # jobs, instances, or dollars an hour
    offers: OfferFilter = field(default_factory=OfferFilter)
    period: Period = Period()  # of a daily one, the current or the next
    daily: Period | None = None  # its first period, whose times of day in `zone` repeat
    zone: str = "UTC"
    id: str = ""  # "d1", "d2" and so on, given when the fleet takes it
    message: str = ""  # the id of the person's message, if the model made it
    by_model: bool = False
    approved: bool = False
    days: tuple[int, ...] = ()  # on which a daily one begins; Monday is 0, and none is all
    gauge: Gauge | None = None
    below: bool = False  # an `alert` is for a gauge under `amount`, and not over it

    @property
    def awaits_approval(self) -> bool:
        """A model's cap holds launches at once, but removes nothing until a person agrees."""
        return self.kind is DirectiveKind.CAP and self.by_model and not self.approved

    @property
    def is_sound(self) -> bool:
        """True of any that was read from words. A signal can carry one that was made by hand."""
        periods = [self.period, *([self.daily] if self.daily else [])]
        times = [at for p in periods for at in (p.starts, p.ends, p.due) if at is not None]
        return (
            0 <= self.amount <= MOST_AMOUNT
            and all(0 <= at <= LAST_TIME for at in times)
            and all(p.ends is None or p.starts < p.ends for p in periods)
            and all((p.due is not None) == (self.kind is DirectiveKind.EXPECT) for p in periods)
            and all(p.due is None or p.starts <= p.due + HOUR for p in periods)
            and set(self.days) <= set(range(7))
            and (self.gauge is not None) == (self.kind is DirectiveKind.ALERT)
            and len(repr(self)) <= 4000
        )


@dataclass(frozen=True, slots=True)
class Wording:
    """A directive as a person or a model types it."""

    kind: str
    amount: str = ""
    gpus: tuple[str, ...] = ()
    not_countries: tuple[str, ...] = ()
    at: str = ""
    start: str = ""  # --from
    until: str = ""
    length: str = ""  # --for
    daily: bool = False
    zone: str = ""  # empty is fleet.time_zone
    days: str = ""
    countries: tuple[str, ...] = ()
    not_hosts: tuple[str, ...] = ()
    providers: tuple[str, ...] = ()
    max_price: str = ""
    min_download: str = ""
    min_reliability: str = ""
    above: str = ""  # of an `alert`, whose `amount` names the gauge
    below: str = ""


@dataclass(frozen=True, slots=True)
class DirectiveChanges:
    """What a plan does to the directives."""

    read: int = 0  # this many of the oldest requests have been dealt with
    accepted: tuple[Directive, ...] = ()
    answers: tuple[str, ...] = ()  # to those requests
    periods: Mapping[str, Period | None] = field(default_factory=dict)  # by id: the next, or None at its end


@dataclass(frozen=True, slots=True)
class WakeUp:
    """The model has asked to be consulted at a time."""

    due: float
    note: str = ""

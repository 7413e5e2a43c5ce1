"""How much capacity demand needs, in jobs an hour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.forecast import BIN, Forecast, Reserve
from fleetwarden.domain.model.market import RankedOffer
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.units import HOUR, MINUTE, rough_duration

USED_WAIT = 0.97  # of max_wait; the rest absorbs failed startups and wrong estimates
CATCH_UP = 30 * MINUTE  # jobs that are late whatever we do are cleared over this long at most
BUSY_ENOUGH = 0.6  # the share of a new instance that waiting work must fill
RECENT_RATE_LASTS = 2 * HOUR
TRICKLE = 0.3  # of one instance's rate. Fewer arrivals at an empty queue are left to gather
STANDING = 0.7  # of the wait. A backlog with more time left may be a ripple, and is left to the fleet
FADED = 0.01  # jobs an hour. A fading mean never reaches zero, and would keep the last instance for days
SURGE = 0.5  # of the capacity that the launch limit lets the fleet add in an hour
SURGE_LASTS = HOUR

GROWTH_STEP = 0.5
SATURATED_FOR = 15 * MINUTE  # since the last instance came into service, before the next step
HOLD_AFTER_SATURATION = HOUR
HEADROOM = 1.15  # when jobs cannot wait for a startup


class Supply(NamedTuple):
    """An instance's capacity, and when it comes."""

    rate: float
    ready_in: float = 0.0
    age: float = 0.0  # how long it has served, or been starting


class Reach(NamedTuple):
    """What a launch would bring."""

    rate: float
    lead: float  # until it serves
    per_hour: float  # launches that the limit allows


@dataclass(frozen=True, slots=True)
class Sizing:
    needed: float | None  # what must stay
    why: str
    target: float = 0.0  # what to grow to, however long it takes to come
    dues: Sequence[tuple[float, float]] = ()  # in how long, and how many jobs must have started by then
    guessed: bool = False  # a capped queue hides how much is really needed
    announced_within: float | None = None  # by when the jobs of an `expect` must have started
    wait: float = math.inf  # how long a job may wait
    beside: float = 0.0  # jobs an hour that take up capacity while the `dues` are worked off

    def shortfall(self, supplies: Sequence[Supply], lead: float, within: float = math.inf) -> float:
        """The capacity to add, if it takes `lead` to come, for the jobs that are due `within`."""
        serving = sum([supply.rate for supply in supplies if not supply.ready_in])
        loading = [supply for supply in supplies if supply.ready_in]
        short = self.target - serving - sum([supply.rate for supply in loading])
        soonest = lead + catch_up(self.wait, lead)
        for due_in, jobs in self.dues:
            if due_in > within:
                break
            by = due_in if due_in > soonest else soonest
            beside = self.beside if due_in < STANDING * self.wait else 0.0
            left = jobs * HOUR + (beside - serving) * by
            for rate, ready_in, _ in loading:
                if ready_in < by:
                    left -= rate * (by - ready_in)
            if left > short * (by - lead):
                short = left / (by - lead)
        return short

    def to_add(self, supplies: Sequence[Supply], rate: float, lead: float) -> float:
        """The shortfall, or zero while work may still gather to keep an instance of `rate` busy."""
        short = self.shortfall(supplies, lead)
        if short <= 0:
            return 0.0
        urgent = lead + catch_up(self.wait, lead)
        worth_it = short >= BUSY_ENOUGH * rate or self.shortfall(supplies, lead, urgent) > 0
        return short if worth_it else 0.0


def size(
    demand: Demand | None, outlook: Forecast, supplies: Sequence[Supply], max_wait: float, reach: Reach
) -> Sizing:
    if demand is None:
        return Sizing(None, "Demand is unknown")
    if demand.target_per_hour is not None:
        target = demand.target_per_hour
        return Sizing(target, f"The target is {target:.0f}/hr", target)
    sizing = _with_reserve(_queue(demand, outlook, max_wait, reach), outlook.reserve)
    if demand.saturated:
        return _saturated(sizing, outlook, supplies)
    if outlook.saturated_at is not None and outlook.at - outlook.saturated_at < HOLD_AFTER_SATURATION:
        held = max(sizing.needed or 0.0, sum(supply.rate for supply in supplies if not supply.ready_in))
        ago = rough_duration(outlook.at - outlook.saturated_at)
        why = f"The queue was full {ago} ago, so {held:.0f}/hr stays"
        return replace(sizing, needed=held, why=why, guessed=True)
    return sizing


def catch_up(wait: float, lead: float = 0.0) -> float:
    """How long late jobs may take. Capacity that is slow to come is not rented for a few minutes' work."""
    return min(max(wait / 2, lead), CATCH_UP)


def is_tight(max_wait: float, lead: float) -> bool:
    """Whether the wait is too short for capacity that takes `lead` to come. It must then be there first."""
    return USED_WAIT * max_wait < lead + CATCH_UP


def lasting_rate(arrivals: Sequence[float], end: int) -> float:
    """The arrivals an hour that three of the four bins before `end` reached. One batch does not raise it."""
    bins = int(HOUR / BIN)
    hour = sorted(arrivals[max(end - bins, 0) : end])
    return hour[1] * bins if len(hour) == bins else 0.0


def reach_of(offers: Sequence[RankedOffer], policy: Policy) -> Reach:
    """By the best offer, or by the profile if there is none."""
    workload, limits = policy.workload, policy.limits
    per_hour = limits.max_launches * HOUR / max(limits.launch_window, MINUTE)
    if not offers:
        return Reach(workload.rate_by_ram[0][1], workload.boot + workload.warmup, per_hour)
    return Reach(offers[0].rate, offers[0].startup, per_hour)


def _with_reserve(sizing: Sizing, reserve: Reserve) -> Sizing:
    if not reserve.kept:
        return sizing
    why = (
        f"{sizing.why}; a reserve of {reserve.running:.0f}/hr running and {reserve.stopped:.0f}/hr stopped "
        f"costs about ${reserve.cost_per_hour:.2f}/hr"
    )
    needed, target = max(sizing.needed or 0.0, reserve.running), max(sizing.target, reserve.running)
    return replace(sizing, needed=needed, target=target, why=why)


def _saturated(visible: Sizing, outlook: Forecast, supplies: Sequence[Supply]) -> Sizing:
    """A full, capped queue hides the size of demand, so the fleet grows a step and looks again."""
    capacity = sum(supply.rate for supply in supplies)
    full_for = min([outlook.at - outlook.saturated_since, *(supply.age for supply in supplies)])
    if supplies and (full_for < SATURATED_FOR or any(supply.ready_in for supply in supplies)):
        target, why = 0.0, f"The queue is full, and the last step, to {capacity:.0f}/hr, has yet to show"
    else:
        target = max(capacity * (1 + GROWTH_STEP), 1.0)
        why = f"The queue stays full at {capacity:.0f}/hr, so the next step is to {target:.0f}/hr"
    target = max(target, visible.target)
    needed = max(capacity, target, visible.needed or 0.0)
    return replace(visible, needed=needed, why=why, target=target, guessed=True)


def _queue(demand: Demand, outlook: Forecast, max_wait: float, reach: Reach) -> Sizing:
    """The lowest rate that starts every job in time."""
    wait = USED_WAIT * max_wait
    arrivals = outlook.recent_per_hour if outlook.recent_per_hour >= FADED else 0.0
    dues, jobs = [], 0.0
    for came_at, count in outlook.cohorts:
        jobs += count
        dues.append((came_at + wait - outlook.at, jobs))
    if demand.arriving_soon:
        jobs += demand.arriving_soon
        dues.append((wait + reach.lead / 2, jobs))
    needed = max([count * HOUR / max(due_in, catch_up(wait)) for due_in, count in dues], default=0.0)
    # A length alone does not show which jobs have left. Only a queue that shrinks is surely in time.
    beside = arrivals if outlook.uncounted and (jobs or arrivals > TRICKLE * reach.rate) else 0.0
    needed += beside
    target, bins, reserve = 0.0, outlook.past.arrivals, outlook.reserve
    lasting = min(arrivals, max(demand.throughput_1h, lasting_rate(bins, len(bins) - 1)))
    # A stopped reserve answers a burst sooner than a launch, unless a capped queue hides the burst's size.
    answers_in = reserve.wakes_in if reserve.stopped and outlook.saturated_at is None else reach.lead
    lately = ""
    if is_tight(max_wait, answers_in):
        lately = f", {demand.throughput_1h:.0f} done in the last hour" * (demand.throughput_1h > arrivals)
        target, needed = lasting, max(needed, HEADROOM * max(arrivals, demand.throughput_1h))
    elif jobs or arrivals > TRICKLE * reach.rate:
        needed = max(needed, (jobs * HOUR + arrivals * RECENT_RATE_LASTS) / (wait + RECENT_RATE_LASTS))
        # The launch limit could not catch up with a surge later, so its next jobs count already.
        if (surge := arrivals - SURGE * reach.rate * reach.per_hour) > 0:
            dues.append((wait + SURGE_LASTS, jobs + surge * SURGE_LASTS / HOUR))
            needed = max(needed, dues[-1][1] * HOUR / dues[-1][0])
    if lasting and is_tight(max_wait, reach.lead):  # jobs that come during this startup are due too
        dues.append((wait + reach.lead, jobs + lasting * reach.lead / HOUR))
    why = (
        f"{jobs:.0f} jobs waiting or due, {'a guess of ' * outlook.uncounted}{arrivals:.0f}/hr arriving"
        f"{lately} and a wait of at most {rough_duration(max_wait)} need {needed:.0f}/hr"
    )
    return Sizing(needed, why, target, sorted(dues), wait=wait, beside=beside)

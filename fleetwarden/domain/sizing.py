"""How much capacity demand needs, in jobs an hour."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleetwarden.domain.demand import Demand
from fleetwarden.domain.outlook import Outlook
from fleetwarden.domain.units import HOUR, MINUTE, rough_duration

USED_WAIT = 0.9  # of max_wait; the rest absorbs failed startups and wrong estimates
SHORTEST_CATCH_UP = 45 * MINUTE  # jobs that are late whatever we do are cleared over this long
GROWTH_STEP = 0.5
SATURATED_FOR = 15 * MINUTE  # since the last instance came into service, before the next step
HOLD_AFTER_SATURATION = HOUR
DEADLINE_HEADROOM = 1.15


@dataclass(frozen=True, slots=True)
class Supply:
    """An instance's capacity, and when it comes."""

    rate: float
    ready_in: float = 0.0
    age: float = 0.0  # of its service


@dataclass(frozen=True, slots=True)
class Sizing:
    needed: float | None  # what must stay
    why: str
    target: float = 0.0  # what to grow to, however long it takes to come
    dues: tuple[tuple[float, float], ...] = ()  # in how long, and how many jobs must have started by then

    def shortfall(self, supplies: Sequence[Supply], lead: float) -> float:
        """The capacity to add to `supplies`, if it takes `lead` to come."""
        short = self.target - sum(supply.rate for supply in supplies)
        for due_in, jobs in self.dues:
            by = max(due_in, lead + SHORTEST_CATCH_UP)
            done = sum(s.rate * (by - s.ready_in) for s in supplies if s.ready_in < by)
            short = max(short, (jobs * HOUR - done) / (by - lead))
        return short

    def cannot_wait(self, supplies: Sequence[Supply], new: Supply) -> bool:
        """Work may gather until it would keep `new` busy, or until time runs out."""
        if self.target > sum(supply.rate for supply in supplies):
            return True
        urgent = tuple(due for due in self.dues if due[0] <= new.ready_in + SHORTEST_CATCH_UP)
        return (
            self.shortfall(supplies, new.ready_in) >= new.rate > 0
            or Sizing(None, "", dues=urgent).shortfall(supplies, new.ready_in) > 0
        )


def size(
    demand: Demand | None, outlook: Outlook, supplies: Sequence[Supply], max_wait: float, lead: float
) -> Sizing:
    """`lead` is how long a new instance takes to serve."""
    if demand is None:
        return Sizing(None, "Demand is unknown")
    if demand.target_per_hour is not None:
        target = demand.target_per_hour
        return Sizing(target, f"The target is {target:.0f}/hr", target)
    if demand.saturated:
        return _saturated(outlook, supplies)
    sizing = _queue(demand, outlook, max_wait, lead)
    if outlook.saturated_at is not None and outlook.at - outlook.saturated_at < HOLD_AFTER_SATURATION:
        held = max(sizing.needed or 0.0, sum(supply.rate for supply in supplies if not supply.ready_in))
        ago = rough_duration(outlook.at - outlook.saturated_at)
        return Sizing(
            held, f"The queue was full {ago} ago, so {held:.0f}/hr stays", sizing.target, sizing.dues
        )
    return sizing


def _saturated(outlook: Outlook, supplies: Sequence[Supply]) -> Sizing:
    """A full, capped queue hides the size of demand, so the fleet grows a step and looks again."""
    serving = [supply for supply in supplies if not supply.ready_in]
    capacity = sum(supply.rate for supply in supplies)
    full_for = min([outlook.at - outlook.saturated_since, *(supply.age for supply in serving)])
    if supplies and (len(serving) < len(supplies) or full_for < SATURATED_FOR):
        return Sizing(
            capacity, f"The queue is full, and the last step, to {capacity:.0f}/hr, has yet to show"
        )
    target = max(capacity * (1 + GROWTH_STEP), 1.0)
    return Sizing(
        target, f"The queue stays full at {capacity:.0f}/hr, so the next step is {target:.0f}/hr", target
    )


def _queue(demand: Demand, outlook: Outlook, max_wait: float, lead: float) -> Sizing:
    """The lowest rate that starts every job in time."""
    wait = USED_WAIT * max_wait
    dues, jobs = [], 0.0
    for came_at, count in outlook.cohorts:
        jobs += count
        dues.append((came_at + wait - outlook.at, jobs))
    if demand.arriving_soon:
        jobs += demand.arriving_soon
        dues.append((wait + lead / 2, jobs))
    arrivals = outlook.arrivals_per_hour
    # With no time to start an instance for a job that waits, capacity has to be there before the job.
    target = arrivals if wait < lead + SHORTEST_CATCH_UP else 0.0
    backlog = max((count * HOUR / max(due_in, SHORTEST_CATCH_UP) for due_in, count in dues), default=0.0)
    needed = max(backlog, target * DEADLINE_HEADROOM, arrivals * 0.5 if demand.pending else 0.0)
    why = (
        f"{jobs:.0f} jobs waiting or due, {arrivals:.0f}/hr arriving and a wait of at most "
        f"{rough_duration(max_wait)} need {needed:.0f}/hr"
    )
    return Sizing(needed, why, target, tuple(dues))

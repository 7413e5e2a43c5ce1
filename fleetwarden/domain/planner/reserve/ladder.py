"""The smallest reserve that would have met the service level over the last days."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, cached_property
from statistics import fmean
from zlib import crc32

from fleetwarden.domain.gate.budget import hourly_budget
from fleetwarden.domain.model.forecast import BIN, Forecast, Past, Reserve
from fleetwarden.domain.model.market import RankedOffer
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE, rough_duration
from fleetwarden.domain.planner.demand.forecast import REMEMBERED
from fleetwarden.domain.planner.demand.sizing import Reach, is_tight
from fleetwarden.domain.planner.reserve.daily_pattern import busyness
from fleetwarden.domain.planner.reserve.replay import START_CHANCE, Means, Replay

CHOSEN_FOR = HOUR
LOWERED_AFTER = 4 * HOUR
FOLLOWS_MARKET = 0.1  # each choice moves the assumed instance's rate this far toward the market's
LEAST_PAST = 2 * HOUR
TYPICAL_OFFERS = 5
LONGEST_HOLD = 2 * HOUR  # needs are remembered no longer
PLACES = 0.9  # of max_instances; the rest is for replacements
STOPPED_IF_CAPPED = 1 / 3  # of those places
CUSHION = 0.7  # of the late share that the level allows: the next days may be worse than the last
STRICTEST = 0.25  # times that share, however many jobs have been late
UNSEEN = 1.0  # how much larger than one day's bursts those of a week are taken to be
LARGER_LIMITS = (1.25, 1.5, 2, 3, 5, 10, 20)


def means_of(offers: Sequence[RankedOffer], reach: Reach, policy: Policy) -> Means | None:
    """None when nothing is on offer."""
    best, resume = offers[:TYPICAL_OFFERS], policy.workload.resume
    if not best:
        return None
    rate = fmean([each.rate for each in best])
    price = max(fmean([each.offer.host.price_per_hour for each in best]), 0.001)
    disk_price = fmean([each.offer.host.disk_per_hour for each in best])
    lead = fmean([each.startup for each in best])
    entry_per_hour = best[0].cost_per_proof * best[0].rate - best[0].offer.host.price_per_hour
    entry = entry_per_hour * policy.tuning.horizon
    # Idling pays until it has cost as much as a stop and a start, which may end in a new launch.
    hold = min(max(resume + (1 - START_CHANCE) * entry / price, MINUTE), LONGEST_HOLD)
    most = rate * min(policy.limits.max_instances, hourly_budget(policy) / price)
    keeps_disk = any(each.offer.host.keeps_disk for each in offers)
    return Means(rate, price, disk_price, most, reach.per_hour, lead, resume, hold, keeps_disk)


def choose_reserve(outlook: Forecast, wait: float, means: Means | None, policy: Policy) -> Reserve:
    """The reserve to keep now. A choice stands for an hour, unless a setting changes."""
    old, whole_bins = outlook.reserve, outlook.past.arrivals[:-1]
    missed = _missed(outlook.past, wait, policy.tuning.on_time)
    if not policy.tuning.on_time or len(whole_bins) * BIN < LEAST_PAST or max(whole_bins) < 0.5:
        return Reserve(out_of_reach=missed)
    digest = f"{crc32(repr((wait, policy.tuning, policy.limits)).encode()):08x}"
    if means is None or (digest == old.settings_digest and outlook.at - old.chosen_at < CHOSEN_FOR):
        return old
    if digest != old.settings_digest:
        old = Reserve(instance_rate=means.rate)
    # The market's best offers change by the hour, and the reserve should not be resized for that.
    means = means._replace(rate=old.instance_rate + FOLLOWS_MARKET * (means.rate - old.instance_rate))
    seen, on_time = [max(jobs, 0.0) for jobs in whole_bins], policy.tuning.on_time
    # With a longer wait, launches are in time for a burst that is larger than any so far.
    launches_serve = wait >= 2 * means.lead
    # A slow start saves few jobs, so fewer are kept stopped. A capped queue hides how many to start.
    stoppable = max(1 - means.resume / wait, 0.0) if policy.tuning.stop_idle and means.keeps_disk else 0.0
    if outlook.saturated_at is not None:
        stoppable = min(stoppable, STOPPED_IF_CAPPED)
    places = round(PLACES * policy.limits.max_instances)
    ladder = _Ladder(seen if launches_serve else _with_unseen(seen), wait, means, places, stoppable)
    # The replay is rough. If launches can be in time, or rates are a guess, jobs must have been late.
    # A bare length only suggests that they were, which is enough only where no launch could be in time.
    were_late = outlook.past.late_share > 1 - on_time and (
        not outlook.uncounted or is_tight(wait, means.lead)
    )
    may_raise = were_late or not (launches_serve or policy.workload.rate_is_guess)
    may_lower = outlook.at - old.rung_since >= LOWERED_AFTER
    rung = _smallest(ladder, old.rung, outlook.past, on_time, may_raise=may_raise, may_lower=may_lower)
    running, stopped = ladder.now(rung)
    falls_short = ladder.late_share(rung) > 1 - on_time
    return Reserve(
        running=round(running, 1),
        stopped=round(stopped, 1),
        cost_per_hour=round((running * means.price + stopped * means.disk_price) / means.rate, 2),
        out_of_reach=_out_of_reach(seen, wait, means, policy) if falls_short else missed,
        rung=rung,
        instance_rate=round(means.rate, 2),
        rung_since=old.rung_since if rung == old.rung else outlook.at,
        chosen_at=outlook.at,
        settings_digest=digest,
        wakes_in=means.resume,
    )


def _with_unseen(arrivals: Sequence[float]) -> list[float]:
    """Enlarges the bursts of a short past, which has not shown its largest yet."""
    factor = 1 + UNSEEN * (DAY / max(len(arrivals) * BIN, DAY) - DAY / REMEMBERED)
    mean = fmean(arrivals)
    return [jobs + (factor - 1) * max(jobs - mean, 0.0) for jobs in arrivals]


class _Ladder:
    """Reserves by size. Each rung adds an instance: first stopped ones, which cost only their disks."""

    def __init__(
        self, arrivals: Sequence[float], wait: float, means: Means, places: int, stoppable: float
    ) -> None:
        self._arrivals, self._means = arrivals, means
        self._replay = Replay(arrivals, wait, means)
        self._places, self._most_stopped = places, round(places * stoppable)
        self.top = self._most_stopped + int(means.most / means.rate)
        self.late_share = cache(self._late_share)

    def now(self, rung: int) -> tuple[float, float]:
        """Running and stopped capacity. In quiet hours, part of the running reserve is stopped too."""
        peak, stopped = self._capacity(rung)
        if not rung or not self._busyness[-1]:
            return 0.0, 0.0
        running = peak * self._busyness[-1]
        return running, stopped + peak - running if stopped else 0.0

    def _capacity(self, rung: int) -> tuple[float, float]:
        running = max(rung - self._most_stopped, 0)
        stopped = min(rung - running, max(self._places - running, 0))
        return running * self._means.rate, stopped * self._means.rate

    @cached_property
    def _busyness(self) -> list[float]:
        return busyness(self._arrivals, self._means.lead + CHOSEN_FOR)

    def _late_share(self, rung: int) -> float:
        peak, stopped = self._capacity(rung)
        floors = [peak * factor for factor in self._busyness[:-1]] if peak else [0.0]
        return self._replay.late_share(floors, stopped)


def _allowed_late(past: Past, on_time: float) -> float:
    """The share of late jobs to aim at: lower after days that missed the aim, higher after better ones."""
    aim, known_for = CUSHION * (1 - on_time), len(past.arrivals) * BIN
    return max(aim + (aim - past.late_share) * known_for / (2 * REMEMBERED - known_for), STRICTEST * aim)


def _smallest(
    ladder: _Ladder, before: int, past: Past, on_time: float, *, may_raise: bool, may_lower: bool
) -> int:
    """The lowest rung that meets the aim. It rises at once, and falls one rung at a time."""
    rung, aim = min(before, ladder.top), CUSHION * (1 - on_time)
    allowed = _allowed_late(past, on_time)
    if rung or ladder.late_share(rung) > allowed:  # jobs that no reserve could save are no reason for one
        allowed = max(allowed, ladder.late_share(ladder.top) + STRICTEST * aim)
    if ladder.late_share(rung) > allowed:
        if not may_raise:
            return rung
        higher = range(rung + 1, ladder.top)
        return rung + 1 + bisect_left(higher, True, key=lambda rung: ladder.late_share(rung) <= allowed)
    return rung - 1 if rung and may_lower and ladder.late_share(rung - 1) <= allowed else rung


def _missed(past: Past, wait: float, on_time: float) -> str:
    """The replay cannot see a wait that is shorter than its step, so the jobs that were late must tell."""
    if wait >= BIN or past.late_share <= 1 - on_time:
        return ""
    return (
        f"{on_time * 100:g}% within {rough_duration(wait)} is being missed: lately about "
        f"{math.floor((1 - past.late_share) * 100)}% started in time. For so short a wait, "
        "keep enough instances running with demand.min_instances or `keep`."
    )


def _out_of_reach(arrivals: Sequence[float], wait: float, means: Means, policy: Policy) -> str:
    """Empty if the largest fleet that the limits allow would have met the level."""
    limits, on_time = policy.limits, policy.tuning.on_time

    def on_time_with(capacity: float) -> float:
        return 1 - Replay(arrivals, wait, means._replace(most=capacity)).late_share([capacity], 0.0)

    if (best := on_time_with(means.most)) >= on_time:
        return ""
    if limits.max_instances * means.price < hourly_budget(policy):
        limit = f"limits.max_instances of {limits.max_instances}"
    elif limits.daily_budget < 24 * limits.budget_per_hour:
        limit = f"limits.budget_per_day of ${limits.daily_budget:.0f}"
    else:
        limit = f"limits.budget_per_hour of ${limits.budget_per_hour:.2f}"
    text = (
        f"{on_time * 100:g}% within {rough_duration(wait)} is out of reach: {limit} allows about "
        f"{math.floor(best * 100)}%, by the arrivals of the last {rough_duration(len(arrivals) * BIN)}."
    )
    for factor in LARGER_LIMITS:
        count = math.ceil(factor * max(means.most / means.rate, 1))
        if on_time_with(count * means.rate) >= on_time:
            return f"{text} About {count} instances, at ${count * means.price:.2f}/hr, would reach it."
    return f"{text} Not even {LARGER_LIMITS[-1]} times as much would reach it."

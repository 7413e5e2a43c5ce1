"""Brings the forecast up to date with a round's demand: arrival rates, waiting jobs and the last days."""

import math
from dataclasses import replace

from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.forecast import BIN, Cohort, Forecast, Past
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE

RECENT = 15 * MINUTE
USUAL = 36 * HOUR
COHORTS_PER_WAIT = 12
MOST_COHORTS = 24
SUDDEN = 3.0  # a round's arrivals are a batch if they exceed so many times the rate so far...
SMALLEST_BATCH = 100  # ...by so many jobs
SATURATION_GAP = 10 * MINUTE  # a capped queue dips between top-ups; a shorter dip does not count
REMEMBERED = 7 * DAY
MOST_BINS = int(REMEMBERED / BIN)
LATENESS_MEMORY = 14 * DAY


def updated(
    outlook: Forecast,
    demand: Demand | None,
    now: float,
    max_wait: float,
    announced: float = 0.0,
    guessed: float | None = None,
) -> Forecast:
    """The outlook after this round's demand. A second call for the same round changes nothing.

    `guessed` is the throughput, where the source gives none.
    """
    if demand is None or now <= outlook.at:
        return outlook
    if outlook.at:
        elapsed, grown = now - outlook.at, demand.pending - outlook.backlog
        arrived = grown + demand.throughput_15m * elapsed / HOUR
        # The guess is in the rate alone. Jobs leave their cohorts only as the queue falls, which is certain.
        rate = arrived * HOUR / elapsed + (guessed or 0.0)
        rate = rate if demand.target_per_hour is None else demand.target_per_hour
        lasting = _without_batch(rate, outlook, elapsed) if demand.target_per_hour is None else rate
        recent = _smoothed(outlook.recent_per_hour, lasting, elapsed / RECENT)
        if guessed == 0 and not demand.pending:  # nothing waits, and nobody works
            recent = 0.0
        usual = _smoothed(outlook.usual_per_hour, rate, elapsed / USUAL)
        cohorts = _joined(outlook.cohorts, now, arrived, max_wait)
    else:
        recent, usual, cohorts = demand.throughput_1h, 0.0, _spread(demand, now)
        rate = recent
    since, at = outlook.saturated_since, outlook.saturated_at
    if demand.saturated:
        unbroken = at is not None and (at == outlook.at or now - at <= SATURATION_GAP)
        since, at = since if unbroken else now, now
    waiting = _still_waiting(cohorts, demand, now)
    after = Forecast(now, demand.pending, recent, usual, waiting, since, at, rate, reserve=outlook.reserve)
    counted_at = now if demand.throughput_15m or demand.throughput_1h else outlook.counted_at
    after = replace(after, uncounted=guessed is not None, counted_at=counted_at, pace=outlook.pace)
    if not outlook.at:
        return after
    demand = replace(demand, throughput_15m=guessed) if guessed else demand
    return replace(after, past=_remembered(outlook, after, demand, max_wait, announced))


def _without_batch(rate: float, outlook: Forecast, elapsed: float) -> float:
    """Jobs that come all at once are a backlog. They are a rate only if the next round brings as many."""
    before = max(outlook.recent_per_hour, outlook.last_per_hour)
    is_batch = rate > SUDDEN * before + SMALLEST_BATCH * HOUR / elapsed
    return before if is_batch else rate


def _smoothed(mean: float, value: float, memories: float) -> float:
    return max(0.0, value + (mean - value) * math.exp(-memories))


def _spread(demand: Demand, now: float) -> list[Cohort]:
    """A queue that was there before us is taken to have grown evenly."""
    share = demand.pending / COHORTS_PER_WAIT
    return [(now - demand.oldest_wait * n / COHORTS_PER_WAIT, share) for n in range(COHORTS_PER_WAIT, 0, -1)]


def _joined(cohorts: tuple[Cohort, ...], now: float, arrived: float, max_wait: float) -> list[Cohort]:
    joined = list(cohorts)
    if arrived <= 0:
        return joined
    if joined and now - joined[-1][0] < max_wait / COHORTS_PER_WAIT:
        joined[-1] = (joined[-1][0], joined[-1][1] + arrived)
    else:
        joined.append((now, arrived))
    if len(joined) > MOST_COHORTS:
        joined[:2] = [(joined[0][0], joined[0][1] + joined[1][1])]
    return joined


def _still_waiting(cohorts: list[Cohort], demand: Demand, now: float) -> tuple[Cohort, ...]:
    """Jobs leave oldest first, so the newest `pending` of them are the ones that remain."""
    left: float = demand.pending
    oldest = now - demand.oldest_wait if demand.oldest_wait else -math.inf
    kept = []
    for came_at, count in reversed(cohorts):
        if left <= 1e-6:
            break
        kept.append((max(came_at, oldest), min(count, left)))
        left -= count
    if kept and demand.oldest_wait:
        kept[-1] = (oldest, kept[-1][1])
    return tuple(reversed(kept))


def _remembered(before: Forecast, after: Forecast, demand: Demand, max_wait: float, announced: float) -> Past:
    """Adds the jobs that came and started between two rounds' forecasts to the record of the last days."""
    if demand.target_per_hour is not None:
        return Past()
    past, now, elapsed = before.past, after.at, after.at - before.at
    started = demand.throughput_15m * elapsed / HOUR
    if demand.saturated:
        # The cap hides when these jobs came. It may have been at any time since the queue filled.
        came_from = min(after.saturated_since, before.at)
        late_share = max(0.0, 1 - max_wait / (now - came_from))
    else:
        came_from = before.at
        late_share = (is_overdue(before, max_wait) + is_overdue(after, max_wait)) / 2
        # A bare length makes jobs look older than they are. These may all have come within the wait.
        if after.uncounted and after.backlog <= sum(past.arrivals[::-1][: int(max_wait // BIN)]):
            late_share = 0.0
    new_bins = min(int(now // BIN - before.at // BIN), MOST_BINS)
    bins = [*(past.arrivals or (0.0,)), *[0.0] * new_bins][-MOST_BINS:]
    # The reserve is for jobs that nobody announces, so those of an `expect` are not remembered.
    awaited = past.awaited + max(announced - past.announced, 0.0)
    if not announced:  # the throughput lags, so the last of them may show after the `expect` has ended
        awaited = min(awaited, demand.throughput_15m * BIN / HOUR)
    came = started + after.backlog - before.backlog
    left_out = min(came, awaited) if awaited or announced else 0.0
    _add_evenly(bins, came - left_out, came_from, now)
    kept = math.exp(-elapsed / LATENESS_MEMORY)
    late = kept * past.late + late_share * started
    return Past(tuple(bins), kept * past.started + started, late, announced, awaited - left_out)


def is_overdue(outlook: Forecast, max_wait: float) -> bool:
    """Jobs leave oldest first, so those that start now are late if the oldest is."""
    return bool(outlook.cohorts) and outlook.at - outlook.cohorts[0][0] > max_wait


def _add_evenly(bins: list[float], jobs: float, since: float, now: float) -> None:
    last = now // BIN
    for back in range(min(int(last - since // BIN) + 1, len(bins))):
        begins = (last - back) * BIN
        share = (min(now, begins + BIN) - max(since, begins)) / (now - since)
        bins[-1 - back] = round(bins[-1 - back] + share * jobs, 2)

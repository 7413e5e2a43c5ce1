"""The last hour of traffic, and which instance each success and error belongs to."""

import statistics
from collections import Counter, deque
from dataclasses import dataclass, field

from fleetwarden.domain.model.demand import Traffic
from fleetwarden.domain.model.units import HOUR
from fleetwarden.gateway.folder import Slice

SLICE = 10.0  # seconds
MOST_LATENCIES = 1000


@dataclass(frozen=True, slots=True)
class Ending:
    instance_id: int | None  # the last that it was tried on
    status: int
    abandoned: bool  # by its client
    broken: bool  # by the instance, or for want of one
    retries: int
    first_byte: float  # seconds


@dataclass(slots=True)
class _Books:
    arrivals: int = 0
    failures: int = 0  # as clients saw them
    turned_away: int = 0
    request_seconds: float = 0.0
    vain_retries: int = 0  # of requests that no instance did better on
    successes: Counter[int] = field(default_factory=Counter)
    breaks: Counter[int] = field(default_factory=Counter)
    retries: Counter[int] = field(default_factory=Counter)


class Counts:
    def __init__(self, now: float) -> None:
        self._now = now
        self._slices = deque([(now, _Books())])
        self._hour = _Books()  # their sum
        self._latencies: deque[tuple[float, float]] = deque(maxlen=MOST_LATENCIES)

    def pass_time(self, now: float, in_hand: int) -> None:
        self._slices[-1][1].request_seconds += in_hand * min(max(now - self._now, 0.0), SLICE)
        self._now = now
        if not 0 <= now - self._slices[-1][0] < SLICE:
            self._slices.append((now, _Books()))
        while not 0 <= now - self._slices[0][0] <= HOUR:
            old = self._slices.popleft()[1]
            for name in _Books.__slots__:
                setattr(self._hour, name, getattr(self._hour, name) - getattr(old, name))

    def add_retries(self, instance_id: int, count: int) -> None:
        for books in self._slices[-1][1], self._hour:
            books.retries[instance_id] += count

    def add(self, ending: Ending) -> None:
        id = ending.instance_id
        failed = ending.broken or (ending.status >= 500 and not ending.abandoned)
        succeeded = 0 < ending.status < 400 and not (failed or ending.abandoned)
        for books in self._slices[-1][1], self._hour:
            books.arrivals += 1
            books.vain_retries += 0 if succeeded else ending.retries
            if id is None:
                books.turned_away += 1
                continue
            books.failures += failed
            books.successes[id] += succeeded
            books.breaks[id] += ending.broken
        if succeeded:
            self._latencies.append((self._now, ending.first_byte))

    def successes(self, instance_id: int) -> int:
        return self._hour.successes[instance_id]

    def errors(self, instance_id: int) -> int:
        """Servers answer 500 to bad requests too. So that counts only if another then did better."""
        hour = self._hour
        return hour.breaks[instance_id] + max(hour.retries[instance_id] - hour.vain_retries, 0)

    def slices(self) -> tuple[Slice, ...]:
        return tuple(
            Slice(began_at, each.arrivals, each.successes.total(), each.turned_away, each.request_seconds)
            for began_at, each in self._slices
        )

    def traffic(self, url: str, in_hand: int) -> Traffic:
        times, hour = sorted(seconds for at, seconds in self._latencies if self._now - at <= HOUR), self._hour
        median, tail = (statistics.median(times), times[len(times) * 95 // 100]) if times else (None, None)
        return Traffic(url, in_hand, hour.arrivals, hour.failures, hour.turned_away, median, tail)

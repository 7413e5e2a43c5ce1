"""When a repeating directive is in force again."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import count

from fleetwarden.domain.directives.times import days_later, zone_named
from fleetwarden.domain.model.directives import Directive, Period
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import DAY
from fleetwarden.errors import InputError

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def read_days(text: str) -> tuple[int, ...]:
    """From "mon-fri", "sat,sun" or "fri-mon"."""
    words = re.sub("weekends?", "sat-sun", re.sub("weekdays?", "mon-fri", text.lower()))
    days: set[int] = set()
    for span in re.split(r"[,\s]+", re.sub(r"\s*[-\u2013]\s*", "-", words.strip())):
        ends = [[n for n, day in enumerate(WEEKDAYS) if day.startswith(end)] for end in span.split("-")]
        if len(ends) > 2 or any(len(found) != 1 for found in ends):
            raise InputError(f'"{one_line(text, 40)}" names no weekdays. Write "mon-fri" or "sat,sun".')
        first, last = ends[0][0], ends[-1][0]
        days |= {(first + n) % 7 for n in range((last - first) % 7 + 1)}
    return tuple(sorted(days))


def periods(directive: Directive, since: float) -> Iterator[Period]:
    """In order, from one that covers `since` or an earlier one. A repeating directive's never end."""
    first, zone = directive.daily, directive.zone
    if first is None:
        yield directive.period
        return
    # One on chosen days may last for several, and so may have begun before it was given.
    passed = int((since - first.starts) // DAY)
    for day in count(passed - 7 if directive.days else max(0, passed - 2)):
        ends, due = (None if at is None else days_later(at, day, zone) for at in (first.ends, first.due))
        starts = days_later(first.starts, day, zone)
        if datetime.fromtimestamp(due or starts, zone_named(zone)).weekday() in (directive.days or range(7)):
            yield Period(starts, ends, due)

"""From a directive as it was typed to one with exact figures and times."""

import re
from dataclasses import replace
from datetime import datetime, time
from enum import StrEnum
from itertools import islice, pairwise
from typing import TypeVar

from fleetwarden.domain.directives.dates import plain_words, recurs
from fleetwarden.domain.directives.names import items, provider_names, read_filter
from fleetwarden.domain.directives.schedule import periods, read_days
from fleetwarden.domain.directives.times import (
    days_later,
    is_time_of_day,
    local_time,
    past,
    read_any_time,
    read_length,
    read_time_after,
    zone_named,
)
from fleetwarden.domain.model.directives import MOST_AMOUNT, Directive, DirectiveKind, Gauge, Period, Wording
from fleetwarden.domain.model.market import OfferFilter
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import DAY, MINUTE
from fleetwarden.errors import InputError

_AMOUNT = re.compile(r"\$?(\d{1,3}(?:[,_]\d{3})+|\d*\.?\d+) ?(k|%)?(?: ?/ ?h(?:r|our)?)?", re.IGNORECASE)
_AMOUNTS = {
    DirectiveKind.EXPECT: "a whole number of jobs, such as 5000",
    DirectiveKind.KEEP: "a whole number of instances, such as 4",
    DirectiveKind.CAP: "dollars an hour, such as 3 or 2.50",
}
Choice = TypeVar("Choice", bound=StrEnum)


def read_directive(wording: Wording, now: float, zone: str) -> Directive:
    """`zone` is for a wording that names none. Whether the fleet can obey is for `review` to say."""
    kind, offers = _chosen(DirectiveKind, wording.kind, "directive"), _filter(wording)
    for only, has, what in (
        (DirectiveKind.OFFERS, offers, "a GPU, a country or another condition"),
        (DirectiveKind.EXPECT, wording.at, 'the time "at" which the jobs come'),
        (DirectiveKind.ALERT, bool(wording.above) != bool(wording.below), 'either "above" or "below"'),
    ):
        if bool(has) != (kind is only):
            raise InputError(f"`{only}` needs {what}, and no other directive takes one.")
    zone = zone_named(wording.zone or zone).key
    wording = replace(wording, daily=wording.daily or bool(wording.days))
    directive = Directive(kind, _amount(kind, wording), offers, _period(wording, now, zone), zone=zone)
    if kind is DirectiveKind.ALERT:
        directive = replace(
            directive, gauge=_chosen(Gauge, wording.amount, "gauge"), below=bool(wording.below)
        )
    return _repeating(directive, wording, now) if wording.daily else directive


def _chosen(choices: type[Choice], text: str, what: str) -> Choice:
    try:
        return choices(text.strip().lower())
    except ValueError:
        raise InputError(f'"{one_line(text, 40)}" is no {what}. There are: {", ".join(choices)}.') from None


def _filter(wording: Wording) -> OfferFilter:
    price, speed, share = wording.max_price, wording.min_download, wording.min_reliability
    hosts = {_number(text, "not-host", "a host's id", whole=True) for text in items(wording.not_hosts)}
    return replace(
        read_filter(wording.gpus, wording.not_countries, wording.countries),
        providers=provider_names(wording.providers) or None,
        not_hosts=tuple(sorted(map(int, hosts))),
        max_price=_number(price, "max-price", "dollars an hour, such as 0.45") if price else None,
        min_download=_number(speed or "0", "min-download", "Mbit/s, such as 500"),
        min_reliability=_number(share or "0", "min-reliability", "a share, such as 0.98 or 98%", most=1),
    )


def _amount(kind: DirectiveKind, wording: Wording) -> float:
    text = wording.amount.strip()
    if kind is DirectiveKind.ALERT:
        return _number(wording.above or wording.below, kind, "a number, such as 5")
    if kind is not DirectiveKind.OFFERS:
        return _number(text, kind, _AMOUNTS[kind], whole=kind is not DirectiveKind.CAP)
    if text:
        raise InputError(f'`offers` takes no amount. Did you mean --gpu "{one_line(text, 40)}"?')
    return 0.0


def _number(text: str, name: str, what: str, *, whole: bool = False, most: float = MOST_AMOUNT) -> float:
    if (found := _AMOUNT.fullmatch(text.strip())) and (found[2] != "%" or most == 1):
        number = float(re.sub("[,_]", "", found[1]))
        number = number / 100 if found[2] == "%" else number * 1000 if found[2] else number
        is_count = number >= 1 and number == round(number) and not set("$/") & set(text)
        if number <= most and (is_count or not whole):
            return number
    raise InputError(f'`{name}` takes {what}, not "{one_line(text, 40)}".')


def _period(wording: Wording, now: float, zone: str) -> Period:
    if wording.until and wording.length:
        raise InputError('Give "until" or "for", not both.')
    period = _from(_start(wording.start, now, zone), wording, now, zone)
    # At 23:00, "from 22:00 until 06:00" has begun.
    end = wording.at or wording.until
    if is_time_of_day(wording.start) and (is_time_of_day(end) if end else wording.length):
        earlier = _from(days_later(period.starts, -1, zone), wording, now, zone)
        if period.starts > now and now < (earlier.due or earlier.ends or now):
            period = earlier
    if period.due is not None and period.due < now - MINUTE:
        raise past(wording.at, period.due, now, zone)
    if period.ends is not None and period.ends <= now:
        raise past(wording.until or wording.length, period.ends, now, zone)
    moments = [at for at in (period.starts, period.due, period.ends) if at is not None]
    for before, after in pairwise(moments):
        if after < before - MINUTE or (after <= before and after == period.ends and before == period.starts):
            raise InputError(
                f"Its times are out of order: {local_time(after, zone)} must come after "
                f"{local_time(before, zone)}."
            )
    return period


def _start(text: str, now: float, zone: str) -> float:
    """Earlier today means that it has begun, as with "tonight" at 21:00."""
    if not text:
        return now
    starts = read_any_time(text, now - MINUTE if is_time_of_day(text) else now, zone)
    if starts < now - MINUTE and local_time(starts, zone)[:14] != local_time(now, zone)[:14]:
        raise past(text, starts, now, zone)
    return starts


def _from(starts: float, wording: Wording, now: float, zone: str) -> Period:
    period = Period(starts, due=read_time_after(wording.at, starts, now, zone) if wording.at else None)
    last = period.due or starts
    if wording.until:
        return replace(period, ends=read_time_after(wording.until, last, now, zone))
    if wording.length and wording.daily:  # its end repeats by the clock, so summer time must not move it
        return replace(period, ends=days_later(last, read_length(wording.length) / DAY, zone))
    return replace(period, ends=last + read_length(wording.length)) if wording.length else period


def _repeating(directive: Directive, wording: Wording, now: float) -> Directive:
    days = read_days(wording.days) if wording.days else ()
    first = _pattern(directive.period, wording, now, directive.zone)
    directive = replace(directive, daily=first, days=days)
    if days:
        first = _on_a_chosen_day(directive, first, wording.until, now)
        directive = replace(directive, daily=first, period=first)
    for one, following in pairwise(islice(periods(directive, first.starts), 8)):
        if one.ends is not None and one.ends >= (following.due or following.starts):
            raise InputError(
                'A repeating directive must end before it begins again: "until" is when it ends each time. '
                "It repeats until it is cancelled."
            )
    if days and _name_no_day(wording.start, wording.at):  # one may have begun
        current = next(p for p in periods(directive, now) if (p.ends or p.due or 0) > now)
        return replace(directive, period=current)
    return directive


def _pattern(first: Period, wording: Wording, now: float, zone: str) -> Period:
    """The period whose times of day repeat."""
    if first.due is None and first.ends is None:
        raise InputError('A daily directive needs an end in each day. Give "until" or "for".')
    if _name_no_day(wording.start, wording.at, wording.until):
        # The first day may lack an hour, as summer time begins. A week earlier has it.
        usual = _period(wording, days_later(now, -7, zone), zone)
        first = first if _clock_times(first, zone) == _clock_times(usual, zone) else usual
    if first.due is not None and not wording.start:  # later days get more notice than this one did
        return replace(first, starts=days_later(first.due, -1, zone))
    return first


def _on_a_chosen_day(directive: Directive, pattern: Period, until: str, now: float) -> Period:
    begins = pattern.due or pattern.starts
    first = next(each for each in periods(directive, pattern.starts) if (each.due or each.starts) >= begins)
    if recurs(plain_words(until)):  # "monday" is the one after a chosen day
        return replace(first, ends=read_time_after(until, first.due or first.starts, now, directive.zone))
    return first


def _name_no_day(*times: str) -> bool:
    return all(is_time_of_day(text) for text in times if text)


def _clock_times(period: Period, zone: str) -> list[time]:
    moments = filter(None, (period.starts, period.due, period.ends))
    return [datetime.fromtimestamp(round(at), zone_named(zone)).time() for at in moments]

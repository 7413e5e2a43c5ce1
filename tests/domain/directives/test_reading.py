from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from fleetwarden.domain.directives.description import describe
from fleetwarden.domain.directives.names import country_code
from fleetwarden.domain.directives.reader import read_directive
from fleetwarden.domain.directives.schedule import periods
from fleetwarden.domain.directives.signals import read_words
from fleetwarden.domain.directives.times import local_time, read_time
from fleetwarden.domain.model.market import OfferFilter
from fleetwarden.domain.model.units import HOUR
from fleetwarden.errors import InputError

ZONE = "Europe/Berlin"
FRIDAY = datetime(2027, 3, 26, 14, 7, 30, tzinfo=ZoneInfo(ZONE)).timestamp()  # summer time begins on Sunday


def read(words):
    return read_directive(read_words(words), FRIDAY, ZONE)


def times(period):
    return [local_time(at, ZONE)[12:20] for at in (period.starts, period.due, period.ends) if at]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("18:00", "03-26 18:00 CET"),
        ("6 p.m.", "03-26 18:00 CET"),
        ("06:00", "03-27 06:00 CET"),
        ("24:00", "03-27 00:00 CET"),
        ("tonight 2am", "03-27 02:00 CET"),
        ("midnight tonight", "03-27 00:00 CET"),
        ("tomorrow", "03-27 00:00 CET"),
        ("friday 18:00", "03-26 18:00 CET"),
        ("friday 9am", "04-02 09:00 CEST"),
        ("in 1h30m", "03-26 15:37 CET"),
        ("in 48 hours", "03-28 15:07 CEST"),
        ("13:30 UTC", "03-26 14:30 CET"),
        ("18:00 Asia/Tokyo", "03-27 10:00 CET"),
        ("1 April 9:00", "04-01 09:00 CEST"),
        ("2027-03-27T18:00:00-05:00", "03-28 00:00 CET"),
        ("2027-04-01T18:00Z", "04-01 20:00 CEST"),
        ("Thu 2027-04-01 18:00 CEST", "04-01 18:00 CEST"),
        ("18:00 UTC+2", "03-26 17:00 CET"),
        ("6pm PST", "03-27 03:00 CET"),
        ("6pm ET", "03-26 23:00 CET"),
        ("tomorrow 18.30", "03-27 18:30 CET"),
        ("tonight", "03-26 20:00 CET"),
        ("this evening at 7:30", "03-26 19:30 CET"),
        ("tomorrow morning", "03-27 09:00 CET"),
        ("noon on the day after tomorrow", "03-28 12:00 CEST"),
        ("next friday 18:00", "04-02 18:00 CEST"),
        ("the 30th", "03-30 00:00 CEST"),
        ("in an hour and ten minutes", "03-26 15:17 CET"),
        ("in 2 weeks at 9am", "04-09 09:00 CEST"),
    ],
)
def test_times_are_read_as_people_type_them(typed, meant):
    assert local_time(read_time(typed, FRIDAY, ZONE), ZONE)[9:] == meant


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("cap 3 --from 22:00 --until 6am", ["26 22:00", "27 06:00"]),
        ("cap 3 --from 9:00 --until 17:00", ["26 09:00", "26 17:00"]),
        ("cap 3 --from 9:00 --for 1h", ["27 09:00", "27 10:00"]),
        ("cap 3 --from 14:07", ["26 14:07"]),
        ("cap 3 --from monday 22:00 --until 6:00", ["29 22:00", "30 06:00"]),
        ("cap 3 --from thursday 6:30 --until monday 22:10", ["01 06:30", "05 22:10"]),
        ("cap 3 --from monday 6:30 --until monday 22:10", ["29 06:30", "29 22:10"]),
        ("cap 3 --from the 20th --until the 28th 9:00", ["20 00:00", "28 09:00"]),
        ("expect 9 --from thursday 6:30 --at monday 9am", ["01 06:30", "05 09:00"]),
        ("cap 3 --from saturday 22:00 --for 8h", ["27 22:00", "28 07:00"]),
        ("expect 9 --from 22:00 --at tomorrow 9am --for 2h", ["26 22:00", "27 09:00", "27 11:00"]),
        ('{"kind": "keep", "amount": 4, "for": "15m", "daily": false}', ["26 14:07", "26 14:22"]),
    ],
)
def test_a_period_is_the_one_under_way_or_the_next(words, meant):
    assert times(read(words).period) == meant


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("cap 3 --until today 9:00", "is past"),
        ("cap 3 --until 25 March 18:00", "is past, or as far off"),
        ("cap 3 --from yesterday", "is past"),
        ("expect 9 --at 2 hours ago", "is past"),
        ("cap 3 --from tomorrow 9am --until today 20:00", "out of order"),
        ("cap 3 --from monday 9am --until this saturday", "out of order"),
        ("cap 3 --from saturday 22:00 --for 24h --daily", "before it begins again"),
        ("cap 3 --until 6", "not a time"),
        ("cap 3 --until 25:00", "not a time"),
        ("cap 3 --until tomorrow at 8", "not a time"),
        ("cap 3 --until April", "not a time"),
        ("cap 3 --until tuesday 29 March", "not a time"),
        ("cap 3 --until 2027-04-01 24:00", "not a time"),
        ("cap 3 --until 6pm XYZ", "not a time"),
        ("cap 3 --until in 99999999999999 days at 6pm", "not a time"),
        ("cap 3 --until 4/5 18:00", "day or the month first"),
        ("cap 3 --until 9999-12-31", "more than a year"),
        ("cap 3 --until 18:00 --for 2h", "not both"),
        ("cap 3 --for 0m", "more than nothing"),
        ("cap 3 --daily", "needs an end"),
        ("cap 3 --for 2d --daily", "before it begins again"),
        ("cap 3 --zone Europe/Berln", "Did you mean Europe/Berlin"),
        ("cap 3,50", "dollars an hour"),
        ("cap nan", "dollars an hour"),
        ("keep 2.5", "whole number"),
        ("expect 9", "needs the time"),
        ("offers", "needs a GPU, a country"),
        ("offers --max-price cheap", "dollars an hour"),
        ("offers --min-reliability 98", "0.98 or 98%"),
        ("offers --not-host 1.5", "a host's id"),
        ("cap 3 --max-price 1", "no other directive"),
        ("alert spend", "above"),
        ("alert mood --above 1", "no gauge"),
        ("cap 3 --until 06:00 --days t", "names no weekdays"),
        ("cap 3 --until 06:00 --days mon-", "names no weekdays"),
        ("cap 3 --from 20:00 --for 30h --days mon-fri", "before it begins again"),
        ("offers --not-country Narnia", "not a country"),
        ("offers --not-country Korea", "could be KP or KR"),
        ("spend 3", "no directive"),
        ('{"kind": "cap", "amount": 3, "untill": "6am"}', "untill"),
        ("", "required"),
    ],
)
def test_what_is_past_unclear_or_incomplete_is_refused_with_the_cause(words, cause):
    with pytest.raises(InputError, match=cause):
        read(words)


def test_amounts_gpus_and_countries_are_read_as_people_write_them():
    assert [read(words).amount for words in ("cap $2.50/h", "keep 1,000", "keep 1.5k")] == [2.5, 1000, 1500]
    assert read("offers --gpu 5090s,rtx_4080s --gpu a100 --not-country China,uk").offers == OfferFilter(
        ("RTX 5090", "RTX 4080S", "A100 PCIE", "A100 SXM4"), ("CN", "GB")
    )


@pytest.mark.parametrize(
    ("typed", "code"),
    [
        ("de", "DE"),
        ("Russia", "RU"),
        ("the Netherlands", "NL"),
        ("South Korea", "KR"),
        ("U.S.A.", "US"),
        ("Britain", "GB"),
        ("Turkiye", "TR"),
        ("Cote d'Ivoire", "CI"),
        ("Saint Kitts and Nevis", "KN"),
    ],
)
def test_a_country_is_known_by_its_code_and_its_usual_names(typed, code):
    assert country_code(typed) == code


def test_an_abbreviation_means_the_fleets_own_zone_first():
    assert local_time(read_time("2027-04-01 18:00 CST", FRIDAY, "Asia/Shanghai"), "UTC")[15:] == "10:00 UTC"


def test_the_echo_has_the_day_the_zone_and_how_far_off_it_is():
    echo = describe(read("cap 3 --until 6am --zone tokyo"), FRIDAY)
    assert echo == "cap spend at $3.00/hr, until Sat 2027-03-27 06:00 JST (in 7.9 h)"


def test_a_daily_directive_keeps_its_clock_times_when_summer_time_begins():
    nights = islice(periods(read("cap 3 --from 22:00 --until 06:00 --daily"), FRIDAY), 3)
    assert [times(night) for night in nights] == [
        [f"{day} 22:00", f"{day + 1} 06:00"] for day in (26, 27, 28)
    ]


@pytest.mark.parametrize(("eve", "days"), [("2027-03-27", (27, 28)), ("2027-10-30", (30, 31))])
def test_a_daily_length_given_on_the_eve_of_a_clock_change_ends_at_the_same_time_each_day(eve, days):
    nights = islice(periods(read(f"cap 3 --from {eve} 22:00 --for 8h --daily"), FRIDAY), 2)
    assert [(start, end[3:]) for start, end in map(times, nights)] == [(f"{d} 22:00", "06:00") for d in days]


def test_a_daily_batch_announced_at_short_notice_gets_a_whole_days_notice_afterwards():
    _, second = islice(periods(read("expect 9 --at 14:30 --daily"), FRIDAY), 2)
    assert times(second) == ["26 14:30", "27 14:30"]


def upcoming(words, now, zone="Europe/Berlin"):
    directive = read_directive(read_words(words), now, zone)
    later = (p for p in periods(directive, now) if p.starts > directive.period.starts + HOUR)
    return [
        f"{local_time(p.starts, zone)[:20]} {local_time(p.ends, zone)[:3]}"
        for p in (directive.period, *islice(later, 2))
    ]


def berlin(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo("Europe/Berlin")).timestamp()


@pytest.mark.parametrize("days", ["mon-fri", "Weekdays", "Monday - Friday", "mo,tu, wed-fr"])
def test_it_repeats_on_the_chosen_days_by_the_clock_also_across_summer_time(days):
    found = upcoming(f"cap 3 --from 09:00 --until 17:00 --days {days}", berlin("2027-03-25 18:00"))
    assert found == ["Fri 2027-03-26 09:00 Fri", "Mon 2027-03-29 09:00 Mon", "Tue 2027-03-30 09:00 Tue"]


@pytest.mark.parametrize("now", ["2027-01-07 15:00", "2027-01-10 12:00"])
def test_a_weekend_is_one_period_that_may_have_begun(now):
    found = upcoming("keep 2 --from 20:00 --for 58h --days fri", berlin(now))
    assert found[:2] == ["Fri 2027-01-08 20:00 Mon", "Fri 2027-01-15 20:00 Mon"]


def test_a_time_that_its_first_day_lacks_repeats_as_it_was_given():
    found = upcoming("cap 3 --from 02:30 --until 06:00 --daily", berlin("2027-03-27 18:00"))
    assert found == ["Sun 2027-03-28 03:30 Sun", "Mon 2027-03-29 02:30 Mon", "Tue 2027-03-30 02:30 Tue"]


@pytest.mark.parametrize(
    ("words", "first"),
    [
        ("cap 3 --from 20:00 --until monday 6am --days fri", "Fri 2027-02-19 20:00 Mon"),
        ("cap 3 --from 7 March 20:00 --for 58h --days fri", "Fri 2027-03-12 20:00 Mon"),
        ("expect 500 --at 1 March 18:00 --for 1h --days mon-fri", "Sun 2027-02-28 18:00 Mon"),
        ("cap 3 --until 17:00 --days thu", "Thu 2027-02-18 10:00 Thu"),
    ],
)
def test_a_day_that_is_named_counts_beside_the_chosen_days(words, first):
    assert upcoming(words, berlin("2027-02-17 10:00"))[0] == first

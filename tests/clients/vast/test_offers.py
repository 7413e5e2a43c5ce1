import asyncio

import pytest

from fleetwarden.config.settings import VastSettings
from fleetwarden.domain.model.market import OfferFilter
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE
from fleetwarden.errors import AccessDenied, Unavailable
from fleetwarden.providers.offer_cache import OfferBook
from fleetwarden.providers.vast import account_with
from tests.vast import NEEDS
from tests.vast_faults import Canned, Fault


def book_of(vast, **settings):
    return OfferBook(account_with(vast.connect(**settings), VastSettings(**settings)), NEEDS, vast.clock)


def wait(vast, seconds):
    vast.world.advance_to(vast.world.now + seconds)


async def test_callers_share_one_search_until_it_is_too_old(vast):
    book = book_of(vast)
    await asyncio.gather(*(book.offers(MINUTE) for _ in range(5)))
    assert len(vast.server.requests) == 1
    wait(vast, 2 * MINUTE)
    await book.offers(MINUTE)
    assert len(vast.server.requests) == 2


async def test_an_offer_just_used_is_not_served_again_from_the_cache(vast):
    book = book_of(vast)
    used, *rest = await book.offers(HOUR)
    book.forget(used.id)
    assert list(await book.offers(HOUR)) == rest
    assert used in await book.offers(0)


async def test_an_offer_used_during_a_search_is_not_served_from_its_reply(vast):
    book = book_of(vast)
    used = (await book.offers(0))[0]
    search = asyncio.create_task(book.offers(0))
    await asyncio.sleep(0)
    book.forget(used.id)
    assert used not in await search


async def test_a_failed_search_falls_back_on_the_cache_for_half_an_hour(vast):
    book = book_of(vast)
    found = await book.offers(0)
    vast.server.faults.next("search", Fault.ERROR_BEFORE, times=99)
    wait(vast, 25 * MINUTE)
    assert await book.offers(0) == found
    wait(vast, 6 * MINUTE)
    with pytest.raises(Unavailable):
        await book.offers(0)


async def test_the_cache_does_not_hide_a_revoked_key(vast):
    book = book_of(vast)
    await book.offers(0)
    vast.server.faults.next("search", Canned(404, {"error": "auth_error"}))
    with pytest.raises(AccessDenied):
        await book.offers(0)


async def test_an_eager_caller_has_offers_all_day_within_the_allowance(vast):
    book = book_of(vast, search_limit=5, search_rows_per_day=400)
    while vast.world.now < vast.world.start + DAY:
        assert await book.offers(0)
        wait(vast, 2 * MINUTE)
    assert 300 < vast.server.account.rows_searched.total() <= 400


async def test_a_spent_quota_stops_all_searches_until_its_reset(vast):
    book = book_of(vast)
    vast.server.account.search_quota = 0
    for _ in range(3):
        with pytest.raises(Unavailable, match="2026-01-02 00:00"):
            await book.offers(0)
        wait(vast, 8 * HOUR)
    assert len(vast.server.requests) == 1
    vast.server.account.search_quota = 1000
    assert await book.offers(0)


async def test_a_filter_goes_into_the_search_so_the_cheapest_rows_do_not_crowd_its_offers_out(vast):
    book, wanted = book_of(vast, search_limit=5), OfferFilter(("RTX 5090",), ("US",))
    cheapest = await book.offers(HOUR)
    assert not any(wanted.admits(offer.host) for offer in cheapest)
    assert [wanted.admits(offer.host) for offer in await book.search(wanted)] == [True] * 5
    assert await book.offers(HOUR) == cheapest
    assert [wanted.admits(offer.host) for offer in await book.offers(HOUR, wanted)] == [True] * 5


async def test_a_models_searches_cannot_use_up_the_fleets_own(vast):
    book = book_of(vast)
    with pytest.raises(Unavailable, match="kept for the fleet"):
        for _ in range(100):
            await book.search(OfferFilter())
    assert await book.offers(0)

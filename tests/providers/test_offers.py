"""Several providers' offers as one market."""

import pytest

from fleetwarden.domain.model.market import OfferFilter
from fleetwarden.errors import Unavailable
from fleetwarden.providers.offer_cache import OfferBooks
from fleetwarden.sim.world.market import DLPERF
from tests.providers.conftest import NEEDS


@pytest.fixture
def books(site):
    return OfferBooks([site.connect(providers=["vast"]), site.account], NEEDS, site.simulation.clock)


async def test_a_pool_borrows_the_score_of_its_gpu(books):
    pools = [offer.host for offer in await books.offers(0) if offer.host.pooled]
    assert pools and all(host.dlperf == DLPERF[host.gpu_name] for host in pools)


async def test_a_provider_that_is_filtered_out_is_not_asked(site, books):
    assert await books.offers(0, OfferFilter(providers=("vast",))) and not site.server.requests


async def test_one_that_cannot_be_searched_is_left_out_and_named(site, books):
    await site.server.aclose()
    assert {offer.host.provider for offer in await books.search(OfferFilter())} == {"vast"}
    assert "RunPod" in books.problem
    await site.simulation.vast.aclose()
    with pytest.raises(Unavailable):
        await books.search(OfferFilter())

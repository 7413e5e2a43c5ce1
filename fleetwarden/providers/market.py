"""A person's look at the market."""

from dataclasses import dataclass

from fleetwarden.domain.gate.directives import offer_filter
from fleetwarden.domain.model.market import ANY_OFFER, Offer, OfferFilter, as_bid
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.planner.market.ranking import OfferRanking, market_of
from fleetwarden.providers.offer_cache import OfferBooks


@dataclass(frozen=True, slots=True)
class Found:
    offers: list[Offer]
    unseen: set[int]  # ids of the offers that the fleet's own search misses

    def ranked(self, state: FleetState, policy: Policy) -> OfferRanking:
        return market_of(state, self.offers, policy, self.unseen)

    @property
    def bid_prices(self) -> dict[int, float]:
        """By offer: what it would cost an hour on a bid, with the disk."""
        return {bid.id: bid.host.price_per_hour for bid in map(as_bid, self.offers) if bid}


async def search_market(
    book: OfferBooks, state: FleetState, policy: Policy, wanted: OfferFilter = ANY_OFFER
) -> Found:
    """The fleet's own search gives what can be rented. One with `wanted` alone shows what that misses."""
    fleets_filter = offer_filter(state, policy)
    seen = {offer.id: offer for offer in await book.search(fleets_filter)}
    more = () if wanted == fleets_filter else await book.search(wanted)
    unseen = {offer.id: offer for offer in more if offer.id not in seen}
    return Found([offer for offer in (seen | unseen).values() if wanted.admits(offer.host)], set(unseen))

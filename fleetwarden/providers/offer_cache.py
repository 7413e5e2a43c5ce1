"""The offers that the fleet chooses from, searched for no more often than the daily quota allows."""

import asyncio
from collections.abc import Sequence

from fleetwarden.clients.provider import Provider, SearchQuotaExceeded
from fleetwarden.clock import Clock
from fleetwarden.config.settings import VastSettings
from fleetwarden.domain.model.market import ANY_OFFER, Offer, OfferFilter
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.domain.model.units import DAY, MINUTE
from fleetwarden.errors import Unavailable

OLDEST_FALLBACK = 30 * MINUTE
BURST_SHARE = 0.1  # of a day's rows can be spent at once; the rest come evenly through the day
KEPT_SHARE = 0.5  # of that burst is the fleet's own, however often a model or a person searches


class OfferBook:
    def __init__(
        self, client: Provider, requirements: HostRequirements, settings: VastSettings, clock: Clock
    ) -> None:
        self._client = client
        self._requirements = requirements
        self._settings = settings
        self._clock = clock
        self._lock = asyncio.Lock()
        self._found: Sequence[Offer] = ()
        self._wanted = ANY_OFFER  # what `_found` was searched with
        self._found_at: float | None = None
        self._used_machines: set[int] = set()
        self._exceeded: SearchQuotaExceeded | None = None
        self._burst = BURST_SHARE * settings.search_rows_per_day
        self._rows_left = self._burst
        self._refilled_at = clock.now()

    async def offers(self, max_age: float, wanted: OfferFilter = ANY_OFFER) -> Sequence[Offer]:
        """No older than `max_age` if a search is possible, else no older than half an hour."""
        async with self._lock:
            if wanted != self._wanted or not self._younger_than(max_age):
                try:
                    await self._refresh(wanted)
                except Unavailable:
                    if not self._younger_than(OLDEST_FALLBACK):
                        raise
            unused = (offer for offer in self._found if offer.host.machine_id not in self._used_machines)
            return tuple(offer for offer in unused if wanted.admits(offer.host))

    async def search(self, wanted: OfferFilter) -> Sequence[Offer]:
        """A look at the whole market that leaves the fleet's own list alone. It counts toward the quota."""
        async with self._lock:
            self._check_allowance()
            if self._rows_left < self._burst * KEPT_SHARE:
                raise Unavailable("The rest of the search quota is kept for the fleet's own searches.")
            return await self._search(wanted)

    def forget(self, offer_id: int) -> None:
        """Withholds an offer that was just used or refused, and its machine, until the next search."""
        self._used_machines.update(offer.host.machine_id for offer in self._found if offer.id == offer_id)

    def _younger_than(self, age: float) -> bool:
        return self._found_at is not None and 0 <= self._clock.now() - self._found_at < age

    async def _refresh(self, wanted: OfferFilter) -> None:
        # A machine that is taken while the search is under way may still be in its reply.
        used_before = set(self._used_machines)
        self._found = await self._search(wanted)
        self._found_at, self._wanted = self._clock.now(), wanted
        self._used_machines -= used_before

    async def _search(self, wanted: OfferFilter) -> Sequence[Offer]:
        needs = self._requirements.narrowed(wanted)
        if needs is None:
            return ()
        self._check_allowance()
        rows_before = self._client.rows_searched
        try:
            found = await self._client.search(needs)
        except SearchQuotaExceeded as exceeded:
            self._exceeded = exceeded
            raise
        self._rows_left -= self._client.rows_searched - rows_before
        return found

    def _check_allowance(self) -> None:
        now = self._clock.now()
        if self._exceeded and now < self._exceeded.resets_at:
            raise self._exceeded.with_traceback(None)
        earned = (self._settings.search_rows_per_day - self._burst) * max(now - self._refilled_at, 0) / DAY
        self._rows_left, self._refilled_at = min(self._rows_left + earned, self._burst), now
        if self._rows_left < min(self._settings.search_limit, self._burst):
            raise Unavailable(
                "The next search must wait, to keep within vast.search_rows_per_day. "
                "Raise that, or lower vast.search_limit."
            )

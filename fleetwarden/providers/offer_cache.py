"""The offers that the fleet chooses from, searched for no more often than the daily quota allows."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from fleetwarden.clients.provider import Account, SearchQuotaExceeded
from fleetwarden.clock import Clock
from fleetwarden.domain.model.market import ANY_OFFER, Offer, OfferFilter
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.domain.model.units import DAY, MINUTE
from fleetwarden.errors import FleetwardenError, Unavailable

OLDEST_FALLBACK = 30 * MINUTE
FREE_SEARCH_LASTS = MINUTE
BURST_SHARE = 0.1  # of a day's rows can be spent at once; the rest come evenly through the day
KEPT_SHARE = 0.5  # of that burst is the fleet's own, however often a model or a person searches


class OfferBook:
    def __init__(self, account: Account, requirements: HostRequirements, clock: Clock) -> None:
        self._client = account.client
        self._requirements = requirements
        self._quota = account.quota
        self._clock = clock
        self._lock = asyncio.Lock()
        self._found: Sequence[Offer] = ()
        self._wanted = ANY_OFFER  # what `_found` was searched with
        self._found_at: float | None = None
        self._used_machines: set[int] = set()
        self._exceeded: SearchQuotaExceeded | None = None
        self._burst = BURST_SHARE * self._quota.rows_per_day if self._quota else math.inf
        self._rows_left = self._burst
        self._refilled_at = clock.now()

    async def offers(self, max_age: float, wanted: OfferFilter = ANY_OFFER) -> Sequence[Offer]:
        """No older than `max_age` if a search is possible, else no older than half an hour."""
        max_age = max_age if self._quota else min(max_age, FREE_SEARCH_LASTS)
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
        if (quota := self._quota) is None:
            return
        earned = (quota.rows_per_day - self._burst) * max(now - self._refilled_at, 0) / DAY
        self._rows_left, self._refilled_at = min(self._rows_left + earned, self._burst), now
        if self._rows_left < min(quota.rows_per_search, self._burst):
            raise Unavailable(f"The next search must wait, {quota.advice}.")


class OfferBooks:
    """All providers' offers. One that cannot be searched is left out, unless none can."""

    def __init__(self, accounts: Sequence[Account], requirements: HostRequirements, clock: Clock) -> None:
        self.problem = ""  # why the last answer lacks a provider
        self._books = {account.name: OfferBook(account, requirements, clock) for account in accounts}
        self._scores: dict[tuple[str, int], float] = {}

    async def offers(self, max_age: float, wanted: OfferFilter = ANY_OFFER) -> Sequence[Offer]:
        return await self._from_each(wanted, lambda book: book.offers(max_age, wanted))

    async def search(self, wanted: OfferFilter) -> Sequence[Offer]:
        return await self._from_each(wanted, lambda book: book.search(wanted))

    def forget(self, offer_id: int) -> None:
        for book in self._books.values():
            book.forget(offer_id)

    async def _from_each(
        self, wanted: OfferFilter, read: Callable[[OfferBook], Awaitable[Sequence[Offer]]]
    ) -> Sequence[Offer]:
        books = [
            book for name, book in self._books.items() if wanted.providers is None or name in wanted.providers
        ]
        offers: list[Offer] = []
        errors = []
        for book in books:
            try:
                offers += await read(book)
            except FleetwardenError as error:
                errors.append(error)
        if errors and len(errors) == len(books):
            raise errors[0]
        self.problem = " ".join(map(str, errors))
        self._scores |= {(o.host.gpu_name, o.host.num_gpus): o.host.dlperf for o in offers if o.host.dlperf}
        return tuple(map(self._scored, offers))

    def _scored(self, offer: Offer) -> Offer:
        """A pool borrows another provider's score, or each of its GPUs would pass for the profile's own."""
        host = offer.host
        if host.dlperf or not host.pooled or not self._scores:
            return offer
        score = self._scores.get((host.gpu_name, host.num_gpus), min(self._scores.values()))
        return replace(offer, host=replace(host, dlperf=score))

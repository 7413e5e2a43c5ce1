"""Our instances as the provider lists them. One listing serves all the diagnoses of a round.

An instance is ours if it has the fleet's label, or if the fleet's state holds it, whatever its label.
"""

import asyncio
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain

from fleetwarden.clients.provider import Account, Listed, Provider, SshAddress, Unreadable, UnreadableRow
from fleetwarden.clock import Clock
from fleetwarden.domain.model.market import Rental, is_ours
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import MINUTE
from fleetwarden.errors import FleetwardenError, Unavailable
from fleetwarden.providers.accounts import account_of

MOST_CONFIRMATIONS = 10  # in one round, since the provider allows one every two seconds
FRESH = 2 * MINUTE


@dataclass(slots=True)
class Roll:
    """One look at all providers."""

    listed: list[Listed] = field(default_factory=list)
    gone: list[int] = field(default_factory=list)
    unlisted: list[Listed] = field(default_factory=list)  # as a provider that is down last listed them
    errors: dict[str, FleetwardenError] = field(default_factory=dict)  # by provider
    unreadable: list[str] = field(default_factory=list)  # labels
    unasked: list[str] = field(default_factory=list)


class Inventory:
    def __init__(self, accounts: Sequence[Account], fleet_name: str, clock: Clock) -> None:
        self._accounts = accounts
        self._rosters = {account.name: Roster(account.client, fleet_name, clock) for account in accounts}
        self._last: dict[str, list[Listed]] = {}

    @property
    def images(self) -> dict[int, str]:
        """By instance, as of the last listing."""
        return {row.rental.id: row.image for row in chain(*self._last.values()) if row.image}

    @property
    def addresses(self) -> dict[int, tuple[SshAddress, ...]]:
        return {row.rental.id: row.ssh for row in chain(*self._last.values()) if row.ssh}

    @property
    def in_use(self) -> set[str]:
        """The providers that have instances of ours."""
        return {name for name, rows in self._last.items() if rows}

    @property
    def others(self) -> list[Rental] | None:
        """None if no listing has shown a whole account."""
        known = [roster.others for roster in self._rosters.values() if roster.others is not None]
        return list(chain(*known)) if known else None

    async def take(self, expected: Collection[int] = (), launched: Collection[str] = ()) -> Roll:
        roll = Roll()

        async def take_from(account: Account) -> None:
            name, roster = account.name, self._rosters[account.name]
            try:
                self._last[name], gone = await roster.take(
                    [id for id in expected if id in account.ids], launched
                )
            except FleetwardenError as error:
                roll.errors[name] = error
                roll.unlisted += self._last.get(name, [])
                return
            roll.listed += self._last[name]
            roll.gone += gone
            roll.unreadable += [row.label for row in roster.unreadable]
            roll.unasked += roster.unasked

        await asyncio.gather(*map(take_from, self._accounts))
        return roll

    async def find(self, instance_id: int, *, held: bool = False) -> Listed | None:
        return await self._rosters[account_of(self._accounts, instance_id).name].find(instance_id, held=held)


class Roster:
    """One provider's part."""

    def __init__(self, provider: Provider, fleet_name: str, clock: Clock) -> None:
        self.unreadable: list[Unreadable] = []  # ours, and left out of the last `take`
        self.unasked: Collection[str] = ()  # labels that the last `take` missed, and could not ask for
        self.others: list[Rental] | None = None  # not ours, at the last listing, if known
        self._provider = provider
        self._fleet_name = fleet_name
        self._clock = clock
        self._lock = asyncio.Lock()
        self._ours: dict[int, Listed] = {}
        self._expected: set[int] = set()  # never shrinks, since an instance taken for gone may come back
        self._listed_at = float("-inf")

    async def take(
        self, expected: Collection[int], launched: Collection[str] = ()
    ) -> tuple[list[Listed], list[int]]:
        """Our instances, and the `expected` ids that are gone. An unreadable row is in neither list.

        `launched` are labels that may have an instance. What the listing omits is asked for by itself.
        """
        self._expected.update(expected)
        unreadable = await self._refresh()
        unreadable += await self._ask_for(launched, {row.label for row in unreadable})
        ours, existing = dict(self._ours), {row.id for row in unreadable if row.id is not None}
        shown = await self._ask_after([id for id in {*expected, *existing} if id not in ours])
        ours |= {id: listed for id, listed in shown.items() if listed and self._is_ours(listed)}
        disowned = shown.keys() - ours.keys()
        labels = {listed.rental.label for listed in ours.values()}
        self.unreadable = [row for row in unreadable if row.id not in disowned and row.label not in labels]
        # The fleet knows the price of those that it expects. Any other would bill outside the budget.
        for row in self.unreadable:
            if row.id not in expected:
                raise Unavailable(
                    f"The provider lists {one_line(row.label, 100)} without a price or an id, so the fleet's "
                    "spend is unknown. If that lasts, destroy that instance in the provider's console."
                )
        return list(ours.values()), [id for id in expected if id in disowned and id not in existing]

    async def find(self, instance_id: int, *, held: bool = False) -> Listed | None:
        """None if it is gone or not ours. `held` says that the fleet's state holds it."""
        async with self._lock:
            if not 0 <= self._clock.now() - self._listed_at <= FRESH:
                await self._refresh()
        listed = self._ours.get(instance_id) or await self._provider.show(instance_id)
        return listed if listed and (held or self._is_ours(listed)) else None

    async def _refresh(self) -> list[Unreadable]:
        rows = await self._provider.list_fleet(self._fleet_name)
        # If the provider also keeps the account's other rows, a relabelled instance is found among those.
        rest: list[Listed] | None = getattr(self._provider, "others", None)
        rows = rows + [row for row in rest or () if self._is_ours(row)]
        self._ours = {row.rental.id: row for row in rows if isinstance(row, Listed)}
        self.others = None if rest is None else [row.rental for row in rest if not self._is_ours(row)]
        self._listed_at = self._clock.now()
        return [row for row in rows if isinstance(row, Unreadable)]

    async def _ask_for(self, launched: Collection[str], unreadable: set[str]) -> list[Unreadable]:
        listed = {row.rental.label for row in self._ours.values()} | unreadable
        missing, self.unasked = [label for label in launched if label not in listed], ()
        try:
            rows = await self._provider.list_labelled(missing) if missing else []
        except FleetwardenError:
            rows, self.unasked = [], missing
        self._ours |= {row.rental.id: row for row in rows if isinstance(row, Listed)}
        return [row for row in rows if isinstance(row, Unreadable)]

    async def _ask_after(self, missing: list[int]) -> dict[int, Listed | None]:
        """Asks for each instance that the listing omits. One without an answer is left out of the result."""
        shown = {}
        for instance_id in random.sample(missing, min(len(missing), MOST_CONFIRMATIONS)):
            try:
                shown[instance_id] = await self._provider.show(instance_id)
            except UnreadableRow:
                continue
            except FleetwardenError:
                break
        return shown

    def _is_ours(self, listed: Listed) -> bool:
        return listed.rental.id in self._expected or is_ours(listed.rental.label, self._fleet_name)

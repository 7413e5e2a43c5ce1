"""Reads the provider, demand and the instances, and changes nothing. What it cannot read is unknown."""

import asyncio
from collections.abc import Awaitable, Collection, Sequence
from dataclasses import replace
from typing import TypeVar

from temporalio import activity

from activities.services import Services
from fleetwarden.clients.provider import Account, Listed
from fleetwarden.clients.watcher import lease_visits, watcher_script
from fleetwarden.config.demand import DemandSettings
from fleetwarden.config.overrides import digest
from fleetwarden.config.settings import Settings
from fleetwarden.domain.model.accounts import Standing
from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.health import BOOTING, Probe
from fleetwarden.domain.model.market import NO_CONTAINER_YET, Rental, RentalStatus, checksum, is_ours
from fleetwarden.domain.model.messages import Observation, ObserveRequest
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.views.billing import CREDIT_UNKNOWN
from fleetwarden.errors import FleetwardenError, Unavailable

# With more, a large fleet's looks wait for our own CPU, and that wait would count against each host.
LOOKS_AT_ONCE = 64

T = TypeVar("T")


class Observer:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._credits: dict[str, float] = {}

    @activity.defn
    async def observe(self, request: ObserveRequest) -> Observation:
        services = self._services
        await services.close_replaced()
        current = services.in_force(request.overrides)
        problems = {"settings": current.problem} if current.problem else {}

        async def attempt(service: str, reading: Awaitable[T]) -> T | None:
            try:
                return await reading
            except FleetwardenError as error:
                problems[service] = one_line(services.redact(str(error)), 400)
                return None

        roll = await services.roster.take(request.host_keys, request.labels)
        up = [account for account in services.accounts if account.name not in roll.errors]
        troubles = [str(error) for error in roll.errors.values()]
        if strays := [
            id for id in request.host_keys if not any(id in each.ids for each in services.accounts)
        ]:
            troubles.append(
                f"Put the provider of {strays[0]} back into fleet.providers, since its instances bill."
            )
        if troubles:
            problems["provider"] = one_line(services.redact(" ".join(troubles)), 400)
        if roll.unreadable:
            named = one_line(", ".join(roll.unreadable))
            problems["unreadable"] = f"The provider lists {named} without a price, so nothing is done to it."
        # While a provider is down, the last addresses serve to renew the leases.
        listed = roll.listed
        ids = sorted({*(row.rental.id for row in listed), *request.host_keys} - {*roll.gone})
        services.collector.keep_only(ids)
        probes, demand, _ = await asyncio.gather(
            self._probe_all([*listed, *roll.unlisted], request, current.settings),
            attempt("demand", self._demand(ids, current.settings.demand)),
            attempt(CREDIT_UNKNOWN, self._refresh_credits(up)),
        )
        credits = {each.name: self._credits.get(each.name) for each in services.accounts}
        standings = {name: Standing(name not in roll.errors, credit) for name, credit in credits.items()}
        rows, known = {row.rental.id: self._redacted(row) for row in listed}, {*request.known_rows}
        same = {id for id, rental in rows.items() if id in request.host_keys and checksum(rental) in known}
        listed = sorted(listed, key=lambda row: row.rental.id in same)
        return Observation(
            at=services.clock.now(),
            rentals=tuple(rental for id, rental in rows.items() if id not in same) if up else None,
            unchanged=tuple(id for id in rows if id in same),
            gone=tuple(roll.gone),
            probes=probes if up else {},
            demand=demand,
            credit=next((credit for credit in credits.values() if credit is not None), None),
            problems=problems,
            interval=current.settings.fleet.round_interval,
            unconfirmed=(*roll.unreadable, *roll.unasked),
            profile_digest=digest(services.profile.model_dump_json()),
            gpu_load=tuple(None if row.gpu_util is None else round(row.gpu_util) for row in listed),
            orphan_after=current.settings.safety.orphan_after,
            accounts=standings,
        )

    def _redacted(self, listed: Listed) -> Rental:
        redact, label = self._services.redact, listed.rental.label
        # The message of a running container says nothing, and would be carried in every round.
        message = redact(listed.rental.status_msg)
        return replace(
            listed.rental,
            label=label if is_ours(label, self._services.settings.fleet.name) else redact(label),
            status_msg="" if listed.rental.status == RentalStatus.RUNNING else message,
            ports=tuple(
                each for each in listed.rental.ports if each.port in self._services.settings.workload.ports
            ),
        )

    async def _demand(self, ids: Collection[int], settings: DemandSettings) -> Demand:
        demand = await self._services.demand.read(ids)
        return (
            replace(demand, target_per_hour=settings.target_per_hour)
            if settings.source == "fixed"
            else demand
        )

    async def _refresh_credits(self, accounts: Sequence[Account]) -> None:
        """After a failure the last figure stands, unless it would hold launches after a top-up."""
        try:
            for account in accounts:
                if account.has_balance:
                    self._credits[account.name] = await account.client.credit()
        except FleetwardenError as error:
            self._credits = {name: credit for name, credit in self._credits.items() if credit > 0}
            raise Unavailable(
                f"The credit cannot be read, so low credit would go unnoticed. {error}"
            ) from None

    async def _probe_all(
        self, listed: list[Listed], request: ObserveRequest, settings: Settings
    ) -> dict[int, Probe]:
        up = {
            row.rental.id: row
            for row in listed
            if row.rental.holds_gpu and row.rental.status not in NO_CONTAINER_YET
        }
        url = next((each.watcher_url for each in self._services.accounts if each.watcher_url), "")
        rentals, script = [row.rental for row in listed], watcher_script(url)
        interval, orphan_after = settings.fleet.round_interval, settings.safety.orphan_after
        visits = lease_visits(request, rentals, interval, orphan_after, script)
        turn = asyncio.Semaphore(LOOKS_AT_ONCE)

        async def look(id: int) -> Probe:
            async with turn:
                return await self._services.collector.probe(
                    up[id], request.host_keys.get(id), request.reached.get(id, BOOTING), visits[id]
                )

        return dict(zip(up, await asyncio.gather(*map(look, up)), strict=True))

"""The only code that changes an instance or a cordon. Each activity takes a permit and gets one attempt."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from temporalio import activity

from activities.services import Services
from fleetwarden.clients.provider import Provider
from fleetwarden.domain.gate.adoption import claimed_by
from fleetwarden.domain.gate.last_look import needs_probe, permit_flaw, second_thoughts
from fleetwarden.domain.model.actions import Action, Outcome, Permit, Result
from fleetwarden.domain.model.health import Drain
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import FleetwardenError
from fleetwarden.providers.accounts import account_of
from fleetwarden.providers.launch import with_lease

ATTACH_TIMEOUT = 15.0


class Actions:
    def __init__(self, services: Services) -> None:
        self._services = services

    @activity.defn
    async def launch(self, permit: Permit) -> Outcome:
        services = self._services
        if (flaw := self._flaw(permit, Action.LAUNCH)) or permit.offer is None:
            return _called_off(flaw or "the permit names no offer")
        if permit.settings and permit.settings not in services.launch_digests:
            return _called_off("the launch settings have changed since the permit")
        offer = permit.offer.offer
        account = account_of(services.accounts, offer.id)
        services.offers.forget(offer.id)
        spec = replace(with_lease(services.launch_specs[account.name], permit.lease), bid=offer.host.bid)
        outcome = self._timed(await account.client.create(offer.id, permit.label, spec))
        if outcome.instance_id is not None:
            await self._attach_key(outcome.instance_id)  # if it fails, a later round tries again
        return outcome

    @activity.defn
    async def adopt(self, permit: Permit) -> Outcome:
        """The next listing finds it by its new label."""
        if flaw := self._flaw(permit, Action.ADOPT):
            return _called_off(flaw)
        provider = self._provider(permit)
        try:
            listed = await provider.show(permit.instance_id)
        except FleetwardenError as error:
            return _called_off(one_line(f"its state could not be read again: {error}"))
        if listed is None or claimed_by(listed.rental.label):
            return _called_off("it is gone, or a fleet has claimed it meanwhile")
        outcome = self._timed(await provider.relabel(permit.instance_id, permit.label))
        if outcome.result is not Result.DONE:
            return outcome
        await self._attach_key(permit.instance_id)
        return replace(outcome, instance_id=permit.instance_id)

    @activity.defn
    async def attach_key(self, permit: Permit) -> Outcome:
        if flaw := self._flaw(permit, Action.ATTACH_KEY):
            return _called_off(flaw)
        return await self._attach_key(permit.instance_id)

    @activity.defn
    async def start(self, permit: Permit) -> Outcome:
        if flaw := self._flaw(permit, Action.START):
            return _called_off(flaw)
        return self._timed(await self._provider(permit).start(permit.instance_id))

    @activity.defn
    async def stop(self, permit: Permit) -> Outcome:
        return await self._after_last_look(permit, Action.STOP, lambda provider: provider.stop)

    @activity.defn
    async def destroy(self, permit: Permit) -> Outcome:
        return await self._after_last_look(permit, Action.DESTROY, lambda provider: provider.destroy)

    @activity.defn
    async def restart(self, permit: Permit) -> Outcome:
        return await self._after_last_look(permit, Action.RESTART, lambda provider: provider.reboot)

    @activity.defn
    async def cordon(self, permit: Permit) -> Outcome:
        return await self._set_cordon(permit, Action.CORDON)

    @activity.defn
    async def uncordon(self, permit: Permit) -> Outcome:
        return await self._set_cordon(permit, Action.UNCORDON)

    def _timed(self, outcome: Outcome) -> Outcome:
        return replace(outcome, at=self._services.clock.now())

    def _flaw(self, permit: Permit, action: Action) -> str | None:
        services = self._services
        target = permit.instance_id or (permit.offer.offer.id if permit.offer else 0)
        if not any(target in account.ids for account in services.accounts):
            return "its provider has left fleet.providers since the permit"
        return permit_flaw(permit, action, services.settings.fleet.name, services.clock.now())

    def _provider(self, permit: Permit) -> Provider:
        return self._services.provider_of(permit.instance_id)

    async def _attach_key(self, instance_id: int) -> Outcome:
        try:
            async with asyncio.timeout(ATTACH_TIMEOUT):
                await self._services.provider_of(instance_id).attach_key(
                    instance_id, self._services.ssh.public_key
                )
        except (FleetwardenError, TimeoutError) as error:
            return Outcome(Result.UNKNOWN, one_line(str(error)) or "the provider did not answer in time")
        return Outcome(Result.DONE)

    async def _after_last_look(
        self,
        permit: Permit,
        action: Action,
        change: Callable[[Provider], Callable[[int], Awaitable[Outcome]]],
    ) -> Outcome:
        services = self._services
        if flaw := self._flaw(permit, action):
            return _called_off(flaw)
        try:
            listed = await self._provider(permit).show(permit.instance_id)
        except FleetwardenError as error:
            return _called_off(one_line(f"its state could not be read again: {error}"))
        if listed is None:
            return Outcome(
                Result.DONE if action is Action.DESTROY else Result.DECLINED, "it was gone already"
            )
        look = needs_probe(permit, listed.rental)
        probe = await services.collector.probe(listed, permit.host_key, permit.phase) if look else None
        if doubt := second_thoughts(permit, listed.rental, probe):
            return _called_off(doubt)
        return self._timed(await change(self._provider(permit))(permit.instance_id))

    async def _set_cordon(self, permit: Permit, action: Action) -> Outcome:
        if flaw := self._flaw(permit, action):
            return _called_off(flaw)
        services, cordons = self._services, action is Action.CORDON
        try:
            # Many servers drop their requests at SIGTERM. A later round cordons again, and sends it then.
            gateway = services.gateway if cordons else None
            if permit.tell_host and gateway and not await gateway.drain(permit.instance_id):
                return Outcome(Result.DONE, "it gets no new request")
            if permit.tell_host and (listed := await self._provider(permit).show(permit.instance_id)):
                await services.collector.drain(listed, permit.host_key, Drain.ASKED if cordons else Drain.OFF)
            if permit.tell_source:
                await services.demand.cordon(permit.instance_id, cordons)
        except FleetwardenError as error:
            return Outcome(Result.UNKNOWN, one_line(str(error)))
        if permit.tell_host:
            return Outcome(Result.DONE, "its worker gets SIGTERM" if cordons else "its worker starts again")
        return Outcome(Result.DONE, "it waits until it is idle" if cordons and not permit.tell_source else "")


def _called_off(why: str) -> Outcome:
    return Outcome(Result.DECLINED, why, called_off=True)

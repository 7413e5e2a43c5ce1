"""The only code that changes an instance or a cordon. Each action takes a permit and gets one attempt."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from temporalio import activity

from activities.services import Services
from fleetwarden.clients.provider import Account, Listed, Provider
from fleetwarden.domain.gate.adoption import claimed_by
from fleetwarden.domain.gate.last_look import needs_probe, permit_flaw, second_thoughts
from fleetwarden.domain.model.actions import CHANGES, DESTRUCTIVE, Action, Outcome, Permit, Result
from fleetwarden.domain.model.health import Drain
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import FleetwardenError
from fleetwarden.providers.accounts import account_of
from fleetwarden.providers.launch import with_lease

ATTACH_TIMEOUT = 15.0


def action_activities(services: Services) -> list[Callable[..., Any]]:
    """Each has its action's name, which Temporal's UI shows and `audit` reads."""

    def named(action: Action) -> Callable[..., Any]:
        @activity.defn(name=action.value)
        async def carry_out(permit: Permit) -> Outcome:
            return await act(services, action, permit)

        return carry_out

    return [named(action) for action in CHANGES]


async def act(services: Services, action: Action, permit: Permit) -> Outcome:
    if flaw := permit_flaw(permit, action, services.settings.fleet.name, services.clock.now()):
        return _called_off(flaw)
    id = permit.instance_id
    try:
        account = account_of(services.accounts, id or (permit.offer.offer.id if permit.offer else 0))
        listed = await account.client.show(id) if action in (Action.ADOPT, *DESTRUCTIVE) else None
    except FleetwardenError as error:
        return _called_off(one_line(f"its state could not be read again: {error}"))
    provider = account.client
    match action:
        case Action.LAUNCH:
            outcome = await _launch(services, account, permit)
        case Action.ADOPT:
            outcome = await _adopt(provider, permit, listed)
        case Action.START:
            outcome = await provider.start(id)
        case Action.ATTACH_KEY:
            outcome = await _attach_key(services, provider, id)
        case Action.CORDON | Action.UNCORDON:
            outcome = await _set_cordon(services, provider, permit)
        case _:
            outcome = await _after_last_look(services, provider, permit, listed)
    outcome = replace(outcome, at=services.clock.now())
    if outcome.instance_id is not None:
        await _attach_key(services, provider, outcome.instance_id)  # if it fails, a later round tries again
    return outcome


async def _launch(services: Services, account: Account, permit: Permit) -> Outcome:
    if permit.offer is None:
        return _called_off("the permit names no offer")
    if permit.settings and permit.settings not in services.launch_digests:
        return _called_off("the launch settings have changed since the permit")
    offer = permit.offer.offer
    services.offers.forget(offer.id)
    spec = replace(with_lease(services.launch_specs[account.name], permit.lease), bid=offer.host.bid)
    return await account.client.create(offer.id, permit.label, spec)


async def _adopt(provider: Provider, permit: Permit, listed: Listed | None) -> Outcome:
    """The next listing finds it by its new label."""
    if listed is None or claimed_by(listed.rental.label):
        return _called_off("it is gone, or a fleet has claimed it meanwhile")
    outcome = await provider.relabel(permit.instance_id, permit.label)
    return replace(outcome, instance_id=permit.instance_id) if outcome.result is Result.DONE else outcome


async def _attach_key(services: Services, provider: Provider, instance_id: int) -> Outcome:
    try:
        async with asyncio.timeout(ATTACH_TIMEOUT):
            await provider.attach_key(instance_id, services.ssh.public_key)
    except (FleetwardenError, TimeoutError) as error:
        return Outcome(Result.UNKNOWN, one_line(str(error)) or "the provider did not answer in time")
    return Outcome(Result.DONE)


async def _after_last_look(
    services: Services, provider: Provider, permit: Permit, listed: Listed | None
) -> Outcome:
    if listed is None:
        result = Result.DONE if permit.action is Action.DESTROY else Result.DECLINED
        return Outcome(result, "it was gone already")
    look = needs_probe(permit, listed.rental)
    probe = await services.collector.probe(listed, permit.host_key, permit.phase) if look else None
    if doubt := second_thoughts(permit, listed.rental, probe):
        return _called_off(doubt)
    changes = {Action.STOP: provider.stop, Action.DESTROY: provider.destroy, Action.RESTART: provider.reboot}
    return await changes[permit.action](permit.instance_id)


async def _set_cordon(services: Services, provider: Provider, permit: Permit) -> Outcome:
    cordons = permit.action is Action.CORDON
    try:
        # Many servers drop their requests at SIGTERM. A later round cordons again, and sends it then.
        gateway = services.gateway if cordons else None
        if permit.tell_host and gateway and not await gateway.drain(permit.instance_id):
            return Outcome(Result.DONE, "it gets no new request")
        if permit.tell_host and (listed := await provider.show(permit.instance_id)):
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

"""The one place that makes providers' clients. Another package adds a provider by an entry point."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import entry_points
from itertools import combinations

from fleetwarden.clients.provider import Account
from fleetwarden.clock import Clock, SystemClock
from fleetwarden.config.environment import Secrets
from fleetwarden.config.settings import Settings
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.providers import runpod, vast

ENTRY_POINTS = "fleetwarden.providers"

Factory = Callable[[Settings, Secrets, Clock], Account]
_BUILT_IN: dict[str, Factory] = {"vast": vast.open_account, "runpod": runpod.open_account}


def open_accounts(settings: Settings, secrets: Secrets, clock: Clock) -> list[Account]:
    """It connects to nothing. With fleet.dry_run, a client sends no change."""
    accounts = [_factory(name)(settings, secrets, clock) for name in settings.fleet.providers]
    for one, other in combinations(accounts, 2):
        if one.ids.start in other.ids or other.ids.start in one.ids:
            raise InputError(f"{one.name} and {other.name} use the same ids. Keep one in fleet.providers.")
    return accounts


@asynccontextmanager
async def reading_accounts(
    settings: Settings, secrets: Secrets, only: str = ""
) -> AsyncIterator[list[Account]]:
    """For a command that only looks."""
    names = (only,) if only else settings.fleet.providers
    fleet = settings.fleet.model_copy(update={"dry_run": True, "providers": names})
    accounts = open_accounts(settings.model_copy(update={"fleet": fleet}), secrets, SystemClock())
    try:
        yield accounts
    finally:
        await asyncio.gather(*(account.client.aclose() for account in accounts))


def title_of(name: str) -> str:
    """As people write it."""
    return {"vast": "vast.ai", "runpod": "RunPod"}.get(name, name)


def account_of(accounts: Sequence[Account], id: int) -> Account:
    for account in accounts:
        if id in account.ids:
            return account
    raise Unavailable(f"{id} is at a provider that fleet.providers does not name. Name it there.")


def _factory(name: str) -> Factory:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        known = ", ".join([*_BUILT_IN, *sorted(installed.names)])
        raise InputError(f'fleet.providers names "{name[:40]}", which is no provider. There are: {known}.')
    factory: Factory = installed[name].load()
    return factory

"""Tries the connections that a fleet needs. Nothing here rents or changes anything."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass

from activities.services import model_client, vast_client
from fleetwarden.cli.common import tell
from fleetwarden.clients.demand import open_demand_source
from fleetwarden.clients.launch import launch_spec
from fleetwarden.clients.notifier import Notifier
from fleetwarden.clients.ssh import SshClient
from fleetwarden.clients.temporal import connect
from fleetwarden.clock import SystemClock
from fleetwarden.domain.market import is_ours
from fleetwarden.environment import Secrets
from fleetwarden.errors import FleetwardenError, InputError
from fleetwarden.profiles import load_profile
from fleetwarden.settings import Settings


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    ok: bool
    detail: str


async def run_checks(settings: Settings, secrets: Secrets, show: Callable[[Check], None]) -> list[Check]:
    """Each stands alone, so that one run shows everything that is wrong."""
    checks = []
    for name, attempt in _CHECKS.items():
        try:
            checks.append(Check(name, True, await attempt(settings, secrets)))
        except FleetwardenError as error:
            checks.append(Check(name, False, str(error)))
        show(checks[-1])
    return checks


async def _temporal(settings: Settings, secrets: Secrets) -> str:
    async with connect(announce=tell) as connection:
        kind = "embedded" if connection.embedded else f"namespace {connection.client.namespace}"
        missing = "" if connection.searchable else "; our search attributes are not registered"
        return f"{connection.address}, {kind}{missing}"


async def _workload(settings: Settings, secrets: Secrets) -> str:
    profile = load_profile(settings.workload.profile)
    spec = launch_spec(settings, profile, secrets)
    return f"profile {profile.name}, {spec.disk_gb} GB of disk, image {spec.image} (not pulled)"


async def _vast(settings: Settings, secrets: Secrets) -> str:
    needs = load_profile(settings.workload.profile).host
    needs = needs.model_copy(update={"disk_gb": settings.workload.disk_gb or needs.disk_gb})
    async with aclosing(vast_client(settings, secrets, SystemClock(), read_only=True)) as vast:
        ours = sum(is_ours(row.rental.label, settings.fleet.name) for row in await vast.list_instances())
        offers, credit = await vast.search(needs), await vast.credit()
    if credit <= 0:
        raise InputError(f"The account has ${credit:.2f} of credit. Add some in vast.ai's console.")
    if not offers:
        raise InputError("No offer meets the profile's [host] section now. Loosen it, or try again later.")
    cheapest = min(offer.host.price_per_hour for offer in offers)
    return f"${credit:.2f} of credit, {ours} instances of ours, {len(offers)} offers from ${cheapest:.2f}/hr"


async def _ssh_key(settings: Settings, secrets: Secrets) -> str:
    async with aclosing(SshClient(settings.ssh)) as ssh:
        return f"{settings.ssh.key_file}, {ssh.public_key.split()[0]}"


async def _demand(settings: Settings, secrets: Secrets) -> str:
    async with aclosing(
        open_demand_source(settings.demand, secrets, SystemClock(), read_only=True)
    ) as source:
        demand = await source.read(())
    asked = (
        f"{demand.pending} jobs waiting"
        if demand.target_per_hour is None
        else f"{demand.target_per_hour:g} an hour"
    )
    return f"{settings.demand.source}: {asked}. {demand.note}".strip()


async def _model(settings: Settings, secrets: Secrets) -> str:
    model = model_client(settings, secrets, SystemClock())
    if model is None:
        return "none is configured, so the planner decides"
    async with aclosing(model):
        return await model.check()


async def _alerts(settings: Settings, secrets: Secrets) -> str:
    async with aclosing(Notifier(settings, secrets.fleetwarden_alert_urls)) as notifier:
        if not notifier.destinations:
            return "FLEETWARDEN_ALERT_URLS is not set, so alerts reach only the log and `fleetwarden alerts`"
        return f"{notifier.destinations} addresses (nothing was sent)"


_CHECKS: dict[str, Callable[[Settings, Secrets], Awaitable[str]]] = {
    "Temporal": _temporal,
    "workload": _workload,
    "vast.ai": _vast,
    "SSH key": _ssh_key,
    "demand": _demand,
    "model": _model,
    "alerts": _alerts,
}

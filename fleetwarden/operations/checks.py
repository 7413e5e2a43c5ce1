"""Tries the connections that a fleet needs. Nothing here rents or changes anything."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from activities.services import model_client
from fleetwarden.clients.notifier import Notifier
from fleetwarden.clients.processes import find_program
from fleetwarden.clients.redaction import Redactor
from fleetwarden.clients.ssh import SshClient
from fleetwarden.clients.temporal.connection import connect
from fleetwarden.clock import SystemClock
from fleetwarden.config.environment import Secrets
from fleetwarden.config.settings import Settings, WorkloadSettings, check_minimum
from fleetwarden.demand.curio_storage import guard_storage
from fleetwarden.demand.source import open_demand_source
from fleetwarden.errors import FleetwardenError, InputError
from fleetwarden.gateway.blueprint import blueprint_of
from fleetwarden.gateway.children import guarded
from fleetwarden.gateway.folder import Folder
from fleetwarden.gateway.proxy import start_proxy
from fleetwarden.profiles import Profile, load_profile
from fleetwarden.providers.accounts import reading_accounts, title_of
from fleetwarden.providers.launch import host_requirements, launch_spec, startup_script
from fleetwarden.providers.other_instances import described, others_line, rest_of_the_account


@dataclass(frozen=True, slots=True)
class Passed:
    detail: str
    warnings: tuple[str, ...] = ()  # a fleet would run, but probably not as meant


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    ok: bool
    detail: str
    warnings: tuple[str, ...] = ()


async def run_checks(
    settings: Settings, secrets: Secrets, show: Callable[[Check], None], announce: Callable[[str], None]
) -> list[Check]:
    """A check fails by raising. The others still run, so that one run shows everything that is wrong."""
    attempts: dict[str, Callable[[], Awaitable[Passed]]] = {
        "Temporal": lambda: check_temporal(announce),
        "workload": lambda: check_workload(settings, secrets),
        **{
            title_of(name): partial(check_provider, name, settings, secrets)
            for name in settings.fleet.providers
        },
        "SSH key": lambda: check_ssh_key(settings),
        "demand": lambda: check_demand(settings, secrets),
        "model": lambda: check_model(settings, secrets),
        "alerts": lambda: check_alerts(settings, secrets),
    }
    if settings.gateway:
        attempts["gateway"] = lambda: check_gateway(settings, secrets)
    checks = []
    for name, attempt in attempts.items():
        try:
            passed = await attempt()
            checks.append(Check(name, True, passed.detail, passed.warnings))
        except FleetwardenError as error:
            checks.append(Check(name, False, str(error)))
        show(checks[-1])
    return checks


async def check_temporal(announce: Callable[[str], None]) -> Passed:
    async with connect(announce=announce) as connection:
        kind = "embedded" if connection.embedded else f"namespace {connection.client.namespace}"
        missing = "" if connection.searchable else "; our search attributes are not registered"
        return Passed(f"{connection.address}, {kind}{missing}")


async def check_provider(name: str, settings: Settings, secrets: Secrets) -> Passed:
    needs = host_requirements(settings, load_profile(settings.workload.profile))
    wanted = needs.narrowed(settings.offers.filter)
    if wanted is None:
        raise InputError("No GPU is in both offers.gpus and the profile's gpu_names. Change one of them.")
    async with reading_accounts(settings, secrets, only=name) as (account,):
        provider = account.client
        ours = len(await provider.list_fleet(settings.fleet.name))
        others = described(
            await rest_of_the_account(provider, settings.fleet.name), Redactor(secrets.values())
        )
        offers = await provider.search(wanted)
        credit = await provider.credit() if account.has_balance else None
    if credit is not None and credit <= 0:
        raise InputError(f"The account has ${credit:.2f} of credit. Add some in {title_of(name)}'s console.")
    if not offers:
        also = f" and [offers] ({settings.offers.filter})" if settings.offers.filter else ""
        also += " and workload.gpu_memory_gb" if settings.workload.gpu_memory_gb else ""
        raise InputError(
            f"No offer meets the profile's [host] section{also} now. Loosen it, or try again later."
        )
    cheapest = min(offer.host.price_per_hour for offer in offers)
    detail = "" if credit is None else f"${credit:.2f} of credit, "
    detail += f"{ours} instances of ours, {len(offers)} offers from ${cheapest:.2f}/hr"
    detail += account.untried and f". Not tried: {account.untried}"
    warnings = [*account.warnings, *([others_line(others)] if others else [])]
    if not all(offer.host.keeps_disk for offer in offers):
        warnings.append("A stop there erases the disk. A profile's host.volume names a folder to keep.")
    return Passed(detail, tuple(warnings))


async def check_ssh_key(settings: Settings) -> Passed:
    async with aclosing(SshClient(settings.ssh)) as ssh:
        return Passed(f"{settings.ssh.key_file}, {ssh.public_key.split()[0]}")


async def check_model(settings: Settings, secrets: Secrets) -> Passed:
    model = model_client(settings, secrets, SystemClock())
    if model is None:
        return Passed("none is configured, so the planner decides")
    async with aclosing(model):
        return Passed(await model.check())


async def check_alerts(settings: Settings, secrets: Secrets) -> Passed:
    async with aclosing(Notifier(settings, secrets.fleetwarden_alert_urls)) as notifier:
        if not notifier.destinations:
            return Passed(
                "FLEETWARDEN_ALERT_URLS is not set, so alerts reach only the log and `fleetwarden alerts`"
            )
        return Passed(f"{notifier.destinations} addresses (nothing was sent)")


async def check_workload(settings: Settings, secrets: Secrets) -> Passed:
    profile = load_profile(settings.workload.profile)
    spec = launch_spec(settings, profile, secrets, watcher_url=settings.vast.url)  # at its largest
    _check_requirements(settings.workload, profile, secrets)
    detail = f"profile {profile.name}, {spec.disk_gb} GB of disk, image {spec.image} (not pulled)"
    warnings = (*profile.warnings, *_no_rate(settings, profile), *_unused_logs(settings, profile))
    return Passed(detail, warnings)


def _check_requirements(workload: WorkloadSettings, profile: Profile, secrets: Secrets) -> None:
    """They are those of the profile's own script. A controller starts without them: the image may set one."""
    given = {**workload.env} | {name: value.get_secret_value() for name, value in secrets.passed_on.items()}
    for need in () if workload.onstart else profile.requires:
        if need.port in (None, *workload.ports) and not need.pattern.search(given.get(need.variable, "")):
            lack = (
                f"The published port {need.port} would lead nowhere"
                if need.port
                else f"The profile {profile.name} needs {need.variable}"
            )
            raise InputError(f"{lack}. {need.advice}")


def _no_rate(settings: Settings, profile: Profile) -> list[str]:
    expect = profile.expect
    if settings.workload.jobs_per_hour or settings.gateway or "rate_by_ram" in expect.model_fields_set:
        return []
    guess = f"{expect.rate_by_ram[0][1]:.0f} {expect.unit}s an hour"
    return [
        f"The fleet is sized as if an instance did {guess}. Put your own guess in workload.jobs_per_hour."
    ]


def _unused_logs(settings: Settings, profile: Profile) -> list[str]:
    """Only a hint: a program in the image may choose its own log. `inspect` shows the truth."""
    script = startup_script(settings.workload, profile)
    return [
        f"The start-up script never mentions {PurePosixPath(path).name}, which is paths.logs.{name}. "
        "If nothing writes that file, correct the path. `fleetwarden inspect ID` shows whether it exists."
        for name, path in profile.paths.logs.items()
        if PurePosixPath(path).stem not in script
    ]


async def check_demand(settings: Settings, secrets: Secrets) -> Passed:
    check_minimum(settings)
    if settings.demand.source == "gateway":
        return Passed("gateway: the requests that it has in hand")
    warnings = await guard_storage(settings, secrets)
    source = open_demand_source(settings.demand, secrets, SystemClock(), read_only=True)
    async with aclosing(source):
        demand = await source.read(())
    asked = (
        f"{demand.pending} jobs waiting"
        if demand.target_per_hour is None
        else f"{demand.target_per_hour:g} an hour"
    )
    return Passed(f"{settings.demand.source}: {asked}. {demand.note or demand.found}".strip(), warnings)


async def check_gateway(settings: Settings, secrets: Secrets) -> Passed:
    blueprint = blueprint_of(settings, load_profile(settings.workload.profile), secrets)
    find_program("ssh")
    if not Folder(blueprint.fleet).is_served():
        async with guarded() as children:
            await start_proxy(blueprint, children)
    detail = f"{blueprint.url} leads to port {blueprint.instance_port} of each instance"
    return Passed(detail, blueprint.warnings)

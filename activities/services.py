"""The clients that a worker's activities share. Endpoints and secrets stay here."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from fleetwarden.clients.demand import open_demand_source
from fleetwarden.clients.launch import launch_spec
from fleetwarden.clients.notifier import Notifier
from fleetwarden.clients.offers import OfferBook
from fleetwarden.clients.roster import Roster
from fleetwarden.clients.ssh import SshClient
from fleetwarden.clients.vast import VastClient
from fleetwarden.clock import Clock
from fleetwarden.diagnosis.collect import Collector
from fleetwarden.diagnosis.redact import Redactor
from fleetwarden.environment import Secrets
from fleetwarden.errors import InputError
from fleetwarden.in_force import InForce, digest, in_force
from fleetwarden.profiles import load_profile
from fleetwarden.settings import Settings

if TYPE_CHECKING:
    from fleetwarden.clients.llm import ModelClient


class Services:
    """Building it checks the settings and the files that they name. It connects to nothing."""

    def __init__(self, settings: Settings, secrets: Secrets, clock: Clock) -> None:
        read_only = settings.fleet.dry_run
        self.vast = vast_client(settings, secrets, clock, read_only=read_only)
        self.settings = settings
        self.clock = clock
        self.profile = load_profile(settings.workload.profile)
        self.launch_spec = launch_spec(settings, self.profile, secrets)
        self.redact = Redactor(secrets.values())
        self.ssh = SshClient(settings.ssh)
        self.collector = Collector(self.ssh, self.profile, clock, self.redact)
        self.notifier = Notifier(settings, secrets.fleetwarden_alert_urls)
        self.roster = Roster(self.vast, settings.fleet.name, clock)
        needs = self.profile.host.model_copy(update={"disk_gb": self.launch_spec.disk_gb})
        self.offers = OfferBook(self.vast, needs, settings.vast, clock)
        self.demand = open_demand_source(settings.demand, secrets, clock, read_only=read_only)
        self.model = model_client(settings, secrets, clock)
        self._in_force = lru_cache(maxsize=4)(self._apply)

    def in_force(self, overrides: Mapping[str, str]) -> InForce:
        return self._in_force(tuple(overrides.items()))

    async def aclose(self) -> None:
        clients = (self.ssh, self.vast, self.demand, self.notifier, self.model)
        await asyncio.gather(*(client.aclose() for client in clients if client))

    def _apply(self, overrides: tuple[tuple[str, str], ...]) -> InForce:
        spec = self.launch_spec
        shape = repr((spec.image, spec.disk_gb, spec.onstart, sorted(spec.env.items()), spec.image_login))
        return in_force(self.settings, self.profile, dict(overrides), digest(shape))


def vast_client(settings: Settings, secrets: Secrets, clock: Clock, *, read_only: bool) -> VastClient:
    if secrets.vast_api_key is None:
        raise InputError("VAST_API_KEY is not set. Create a key in vast.ai's console, and export it.")
    key, redact = secrets.vast_api_key.get_secret_value(), Redactor(secrets.values())
    return VastClient(settings.vast, key, clock, read_only=read_only, redact=redact)


def model_client(settings: Settings, secrets: Secrets, clock: Clock) -> "ModelClient | None":
    if settings.llm is None:
        return None
    from fleetwarden.clients.llm import ModelClient  # importing openai takes a second

    key = secrets.openai_api_key
    return ModelClient(settings.llm, key.get_secret_value() if key else None, clock)

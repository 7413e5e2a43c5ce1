"""The clients that a worker's activities share. Endpoints and secrets stay here."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fleetwarden.clients.notifier import Notifier
from fleetwarden.clients.provider import Provider
from fleetwarden.clients.redaction import Redactor
from fleetwarden.clients.ssh import SshClient
from fleetwarden.clock import Clock
from fleetwarden.config.comparison import contents_of
from fleetwarden.config.environment import Secrets
from fleetwarden.config.overrides import InForce, in_force
from fleetwarden.config.settings import Settings
from fleetwarden.demand.base import DemandSource
from fleetwarden.demand.gateway import GatewayDemand
from fleetwarden.demand.source import open_demand_source
from fleetwarden.diagnosis.collect.collector import Collector
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.profiles import load_profile
from fleetwarden.providers.accounts import account_of, open_accounts
from fleetwarden.providers.inventory import Inventory
from fleetwarden.providers.launch import host_requirements, launch_digests, launch_spec
from fleetwarden.providers.offer_cache import OfferBooks
from fleetwarden.providers.vast import account_with

if TYPE_CHECKING:
    from fleetwarden.clients.llm.client import ModelClient

_CLIENTS = ("ssh", "demand", "notifier", "model")  # those that need closing


class Services:
    """Building it checks the settings and the files that they name. It connects to nothing."""

    def __init__(
        self,
        settings: Settings,
        secrets: Secrets,
        clock: Clock,
        provider: Provider | None = None,
        earlier_secrets: Collection[str] = (),
    ) -> None:
        self._given_provider = provider
        self._secrets = {*secrets.values(), *earlier_secrets}  # instances may still have the earlier ones
        self._replaced: list[Any] = []
        read_only = settings.fleet.dry_run
        self.accounts = (
            [replace(account_with(provider, settings.vast), ids=range(2**63))]
            if provider
            else open_accounts(settings, secrets, clock)
        )
        self.settings, self.secrets = settings, secrets
        self.clock = clock
        self.profile = load_profile(settings.workload.profile)
        self.ssh = SshClient(settings.ssh)
        self.launch_specs = {
            each.name: launch_spec(
                settings, self.profile, secrets, self.ssh.public_key, watcher_url=each.watcher_url
            )
            for each in self.accounts
        }
        self.launch_digests = launch_digests(settings, self.profile, secrets, self.ssh.public_key)
        self.redact = Redactor(self._secrets)
        self.contents = contents_of(settings, self.profile)
        self.collector = Collector(self.ssh, self.profile, clock, self.redact)
        self.notifier = Notifier(settings, secrets.fleetwarden_alert_urls)
        self.roster = Inventory(self.accounts, settings.fleet.name, clock)
        self.offers = OfferBooks(self.accounts, host_requirements(settings, self.profile), clock)
        source = open_demand_source(
            settings.demand, secrets, clock, read_only=read_only, tunnel=settings.workload.tunnel is not None
        )
        self.gateway = GatewayDemand(settings, self.profile, source) if settings.gateway else None
        self.demand: DemandSource = self.gateway or source
        self.model = model_client(settings, secrets, clock)
        self._in_force = lru_cache(maxsize=4)(self._apply)

    def provider_of(self, id: int) -> Provider:
        """Of an instance or an offer."""
        return account_of(self.accounts, id).client

    def in_force(self, overrides: Mapping[str, str]) -> InForce:
        return self._in_force(tuple(overrides.items()))

    def policy_for(self, state: FleetState) -> Policy:
        """A fleet keeps the name under which it knows the launch settings, or all would look outdated."""
        policy = self.in_force(state.overrides).policy
        known = [state.launch_settings.digest] if state.launch_settings else []
        known += [each.settings for each in state.instances.values()]
        name = next((each for each in known if each in self.launch_digests), policy.launch_digest)
        return replace(policy, launch_digest=name)

    def take_up(self, settings: Settings, secrets: Secrets) -> None:
        """Raises InputError and changes nothing, if a worker could not start with these."""
        fresh = Services(settings, secrets, self.clock, self._given_provider, self._secrets)
        made = [*self._clients(), *fresh._clients()]
        # Clients remember things, such as the search quota and what was sent, so unchanged ones stay.
        before = self._made_from()
        for names, ingredients in fresh._made_from().items():
            if ingredients != before[names]:
                for name in names:
                    setattr(self, name, getattr(fresh, name))
        self.settings, self.launch_specs, self.contents = settings, fresh.launch_specs, fresh.contents
        self.launch_digests, self.secrets, self._secrets = fresh.launch_digests, secrets, fresh._secrets
        self._in_force.cache_clear()
        self._replaced += [client for client in made if client not in self._clients()]

    async def close_replaced(self) -> None:
        """Between rounds, when no activity is using them any more."""
        replaced, self._replaced = self._replaced, []
        await asyncio.gather(*(client.aclose() for client in replaced))

    async def aclose(self) -> None:
        await asyncio.gather(self.close_replaced(), *(client.aclose() for client in self._clients()))

    def _clients(self) -> list[Any]:
        others = [client for name in _CLIENTS if (client := getattr(self, name))]
        return [*(account.client for account in self.accounts), *others]

    def _made_from(self) -> dict[tuple[str, ...], object]:
        """Each group of attributes that refer to each other, with all that it is built from."""
        settings, secrets = self.settings, self._secrets
        needs = host_requirements(settings, self.profile)
        return {
            ("accounts", "roster", "offers"): (
                settings.fleet.providers,
                settings.vast,
                settings.runpod,
                needs,
                secrets,
            ),
            ("profile", "ssh", "redact", "collector"): (
                self.profile,
                settings.ssh,
                self.ssh.public_key,
                secrets,
            ),
            ("demand", "gateway"): (settings, self.profile)
            if settings.gateway
            else (settings.demand, settings.workload.tunnel is None),
            ("notifier",): settings.alerts,
            ("model",): settings.llm,
        }

    def _apply(self, overrides: tuple[tuple[str, str], ...]) -> InForce:
        return in_force(self.settings, self.profile, dict(overrides), self.launch_digests[0])


def model_client(settings: Settings, secrets: Secrets, clock: Clock) -> "ModelClient | None":
    if settings.llm is None:
        return None
    from fleetwarden.clients.llm.client import ModelClient  # importing openai takes a second

    key = secrets.openai_api_key
    return ModelClient(settings.llm, key.get_secret_value() if key else None, clock)

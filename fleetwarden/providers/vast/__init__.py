"""vast.ai, in the fleet's own types. Its wire formats go no further than this package."""

from fleetwarden.clients.provider import Account, Provider, SearchQuota
from fleetwarden.clients.redaction import Redactor
from fleetwarden.clock import Clock
from fleetwarden.config.environment import Secrets
from fleetwarden.config.settings import Settings, VastSettings
from fleetwarden.errors import InputError
from fleetwarden.providers.vast.client import VastClient

__all__ = ["VastClient", "account_with", "open_account"]


def open_account(settings: Settings, secrets: Secrets, clock: Clock) -> Account:
    if secrets.vast_api_key is None:
        raise InputError("VAST_API_KEY is not set. Create a key in vast.ai's console, and export it.")
    key, redact = secrets.vast_api_key.get_secret_value(), Redactor(secrets.values())
    client = VastClient(settings.vast, key, clock, read_only=settings.fleet.dry_run, redact=redact)
    return account_with(client, settings.vast)


def account_with(client: Provider, settings: VastSettings) -> Account:
    advice = "to keep within vast.search_rows_per_day. Raise that, or lower vast.search_limit"
    hosts = " on verified hosts" if settings.verified_only else ""
    return Account(
        "vast",
        client,
        watcher_url=settings.url,
        quota=SearchQuota(settings.search_rows_per_day, settings.search_limit, advice),
        searches=f"the {settings.search_limit} cheapest offers{hosts}",
        untried="whether the key may rent, stop and destroy (the scope instance_write)",
    )

"""RunPod, in the fleet's own types. Its wire formats go no further than this package."""

from fleetwarden.clients.provider import Account
from fleetwarden.clients.redaction import Redactor
from fleetwarden.clock import Clock
from fleetwarden.config.environment import Secrets
from fleetwarden.config.settings import Settings
from fleetwarden.errors import InputError
from fleetwarden.providers.runpod.api import Api
from fleetwarden.providers.runpod.catalog import IDS, NAME
from fleetwarden.providers.runpod.client import RunPodClient


def open_account(settings: Settings, secrets: Secrets, clock: Clock) -> Account:
    if secrets.runpod_api_key is None:
        raise InputError("RUNPOD_API_KEY is not set. Create a key in RunPod's console, and export it.")
    if secrets.fleetwarden_registry_login and not settings.runpod.registry:
        raise InputError(
            "RunPod cannot use FLEETWARDEN_REGISTRY_LOGIN. Store that login in RunPod's console, and put "
            "its id in runpod.registry."
        )
    key = secrets.runpod_api_key.get_secret_value()
    api = Api(settings.runpod.url, key, clock, Redactor(secrets.values()))
    return Account(
        NAME,
        RunPodClient(api, settings.runpod.registry, read_only=settings.fleet.dry_run),
        IDS,
        has_balance=False,
        watcher_url=None,  # the rights of a pod's own key are not documented
        searches="RunPod's secure cloud (which tells no bandwidth, reliability or contract)",
        untried="whether the key may rent, and whether the account has credit",
        warnings=("Pods have no watcher, so they bill on while no controller runs.",),
    )

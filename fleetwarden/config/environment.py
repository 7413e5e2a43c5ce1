"""What comes from the environment alone: secrets, and places on this machine."""

import os
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

import platformdirs
from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from fleetwarden.config.demand import VARIABLE, DemandSettings
from fleetwarden.config.settings import Settings
from fleetwarden.errors import InputError

SHORTEST_SECRET = 9
_OTHER_SECRETS = ["FLEETWARDEN_DASHBOARD_TOKEN", "TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA"]
_OTHER_SECRETS += [f"OTEL_EXPORTER_OTLP{kind}_HEADERS" for kind in ("", "_TRACES", "_METRICS")]


class Secrets(BaseSettings):
    model_config = SettingsConfigDict(frozen=True, env_ignore_empty=True, str_strip_whitespace=True)

    vast_api_key: SecretStr | None = None
    runpod_api_key: SecretStr | None = None
    openai_api_key: SecretStr | None = None
    curio_db_password: SecretStr | None = None
    fleetwarden_demand_token: SecretStr | None = None  # a bearer token for the http and prometheus sources
    fleetwarden_demand_login: SecretStr | None = None  # "USER:PASSWORD", for any source but curio
    fleetwarden_registry_login: SecretStr | None = None  # "-u USER -p PASSWORD REGISTRY"
    fleetwarden_tunnel_key: SecretStr | None = None  # the private key that instances use on the bastion
    fleetwarden_gateway_key: SecretStr | None = None  # what the gateway's clients send
    fleetwarden_alert_urls: SecretStr | None = None  # apprise addresses, with spaces between them
    passed_on: dict[str, SecretStr] = Field({}, validation_alias="fleetwarden_passed_on")
    # The variables that demand.headers names, or AWS's for the sqs source.
    for_demand: dict[str, SecretStr] = Field({}, validation_alias="fleetwarden_for_demand")

    def values(self) -> list[str]:
        """Every secret, for redaction."""
        secrets = [value for _, value in self if isinstance(value, SecretStr)]
        secrets += [*self.passed_on.values(), *self.for_demand.values()]
        values = [secret.get_secret_value() for secret in secrets]
        if self.fleetwarden_demand_login:  # the password may be printed without the user
            values.append(self.fleetwarden_demand_login.get_secret_value().partition(":")[2])
        return [value for value in values if value]


def load_secrets(settings: Settings) -> Secrets:
    values = {name: _trimmed(os.environ.get(name, "")) for name in settings.workload.secret_env}
    if missing := [name for name, value in values.items() if not value]:
        raise InputError(
            f"workload.secret_env names {', '.join(missing)}. Set it in the controller's environment."
        )
    for_demand = _for_demand(settings.demand)
    _refuse_our_own(settings, for_demand)
    passed_on = {name: SecretStr(value) for name, value in values.items()}
    return Secrets().model_copy(update={"passed_on": passed_on, "for_demand": for_demand})


def _for_demand(demand: DemandSettings) -> dict[str, SecretStr]:
    names = [name for value in demand.headers.values() for name in VARIABLE.findall(value)]
    if demand.source == "sqs" and not Secrets().fleetwarden_demand_login:
        names += ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
    return {name: SecretStr(value) for name in names if (value := os.environ.get(name, "").strip())}


def _trimmed(value: str) -> str:
    """An environment file from Windows leaves a carriage return on each value.

    A value of several lines keeps its last line break, without which OpenSSH rejects a private key.
    """
    return value.rstrip("\r") if "\n" in value.strip() else value.strip()


def _refuse_our_own(settings: Settings, for_demand: Collection[str]) -> None:
    """A host's owner can read all that an instance gets."""
    ours = [name.upper() for name in Secrets.model_fields if name not in ("passed_on", "for_demand")]
    workload = settings.workload
    given = {f"secret_env ({name})": os.environ[name] for name in workload.secret_env}
    given |= {f"env.{name}": value for name, value in workload.env.items()}
    for name in [*ours, *_OTHER_SECRETS, *for_demand]:
        secret = os.environ.get(name, "").strip()
        forms = [secret, secret.partition(":")[2]] if name == "FLEETWARDEN_DEMAND_LOGIN" else [secret]
        # A short one may be a placeholder or a default, which turns up elsewhere by chance.
        forms = [form for form in forms if len(form) >= SHORTEST_SECRET]
        places = [
            place
            for place, value in given.items()
            for form in forms
            if form in value or form in unquote(value)
        ]
        if name in workload.secret_env or places:
            fix = "Give the instances a key or a user of their own, under another name."
            if name.startswith("AWS_"):  # the instances' client reads the same names as ours
                fix = "Give fleetwarden a key of its own: set FLEETWARDEN_DEMAND_LOGIN to KEY_ID:SECRET_KEY."
            raise InputError(
                f"workload.{places[0] if places else 'secret_env'} would put fleetwarden's own {name} on a "
                f"stranger's host. {fix}"
            )


def home() -> Path:
    """Where the embedded Temporal server keeps its data."""
    return Path(os.environ.get("FLEETWARDEN_HOME") or platformdirs.user_data_dir("fleetwarden")).expanduser()

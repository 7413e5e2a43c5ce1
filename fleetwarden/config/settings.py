"""The configuration file. Only the controller and the command line see it."""

import json
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from datetime import time
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fleetwarden.config.addresses import LocalPath, web_address
from fleetwarden.config.demand import DemandSettings
from fleetwarden.config.gateway import GatewaySettings
from fleetwarden.domain.directives.names import provider_names, read_filter
from fleetwarden.domain.directives.times import zone_named
from fleetwarden.domain.model.market import FIRST_PROVIDER, OfferFilter
from fleetwarden.domain.model.policy import Amount, Count, Duration, Limits, Safety, Section, Tuning
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE
from fleetwarden.errors import InputError
from fleetwarden.profiles import COMMAND, is_path
from fleetwarden.toml_file import dotted_keys, matching, nearest_key, read_text, read_toml, validate

# What `set` may change in a running fleet: limits and targets, never endpoints.
STEERABLE = (
    "limits.",
    "safety.",
    "planner.",
    "offers.",
    "demand.target_per_hour",
    "demand.min_instances",
    "fleet.round_interval",
)


# Fields of a model request that llm.extra_body may not replace, and what to do instead.
_OUR_FIELDS = {
    "model": "Set llm.model",
    "temperature": "Set llm.temperature",
    **dict.fromkeys(
        ("max_tokens", "max_completion_tokens", "max_output_tokens"), "Set llm.max_output_tokens"
    ),
    **dict.fromkeys(("messages", "input", "tools", "tool_choice", "response_format", "stream"), "Remove it"),
}


def _extra_body(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    for name in fields:
        if name in _OUR_FIELDS:
            raise ValueError(f"fleetwarden decides a request's {name} itself. {_OUR_FIELDS[name]}")
    try:
        json.dumps(fields, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("it is sent as JSON, which has no dates, nan or inf. Put those in quotes") from None
    return fields


def _time_zone(name: str) -> str:
    try:
        return zone_named(name).key
    except InputError as error:
        raise ValueError(str(error).removesuffix(".")) from None


def _time_of_day(text: object) -> object:
    if isinstance(text, time):  # TOML reads 08:00:00 without quotes as a time
        return text.strftime("%H:%M")
    found = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(:00)?", str(text).strip())
    if not found:
        raise ValueError('expected a time of day on the 24-hour clock, such as "08:00"')
    return f"{int(found[1]):02}:{found[2]}"


def _listed(names: object) -> object:
    """`set` gives text, with commas between the names."""
    return () if names is None else [names] if isinstance(names, str) else names


def _providers(typed: tuple[str, ...]) -> tuple[str, ...]:
    if not (names := provider_names(typed)):
        raise ValueError('name at least one, as in ["vast"]')
    return names


Url = Annotated[str, AfterValidator(web_address)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
VariableName = Annotated[
    str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "expected a variable's name, like HF_TOKEN")
]
FleetName = Annotated[
    str,
    matching(
        r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}",
        "it goes into labels and ids, so use 1 to 48 of the letters a-z, digits, - and _",
    ),
]


class FleetSettings(Section):
    name: FleetName = Field(
        "provers",
        description="The fleet's name. It goes into each instance's label, which is how a fleet "
        "recognises its own, so a new name starts a new fleet",
    )
    round_interval: Duration = Field(
        5 * MINUTE,
        gt=0,
        le=HOUR,
        description="How often the fleet looks at demand and its instances, and acts",
    )
    dry_run: bool = Field(False, description="Decide and record, but change nothing")
    time_zone: Annotated[str, AfterValidator(_time_zone)] = Field(
        "UTC", description='The zone in which the times of directives are read, such as "Europe/Berlin"'
    )
    providers: Annotated[Names, AfterValidator(_providers)] = Field(
        (FIRST_PROVIDER,), description='Where to rent: "vast", "runpod" or both'
    )

    @property
    def workflow_id(self) -> str:
        """Also its task queue."""
        return f"fleet-{self.name}.dry-run" if self.dry_run else f"fleet-{self.name}"


class VastSettings(Section):
    url: Url = Field(
        "https://console.vast.ai", description="The address of vast.ai's API. The key comes from VAST_API_KEY"
    )
    timeout: Duration = Field(20.0, gt=0, le=MINUTE, description="How long to wait for one request")
    request_gaps: bool = Field(True, description="Keep the provider's minimum time between requests")
    search_limit: Count = Field(64, ge=1, le=500, description="How many offers one search asks for")
    search_rows_per_day: Count = Field(
        15000,
        ge=1,
        description="The most offers to fetch in a day. vast.ai is reported to allow an account 20,000, "
        "so lower this if other programs search too",
    )
    verified_only: bool = Field(True, description="Rent only from hosts that the provider has verified")


class RunPodSettings(Section):
    url: Url = Field(
        "https://api.runpod.io/v2",
        description="The address of RunPod's API. The key comes from RUNPOD_API_KEY",
    )
    registry: str | None = Field(
        None, examples=["my-login-id"], description="The id of a registry login stored at RunPod"
    )


class OfferSettings(Section):
    gpus: Names = Field(
        (), description='Rent only these GPUs, such as ["RTX 5090", "H100"]. An empty list allows any'
    )
    not_countries: Names = Field(
        (),
        description='Rent nothing in these countries, such as ["CN"], nor on a host that does not say '
        "where it is",
    )

    @property
    def filter(self) -> OfferFilter:
        return read_filter(self.gpus, self.not_countries)

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        try:
            read_filter(self.gpus, self.not_countries)
        except InputError as error:
            raise ValueError(str(error).removesuffix(".")) from None
        return self


class TunnelSettings(Section):
    host: str = Field(
        examples=["bastion.example.org"],
        description="The SSH server (bastion) through which instances reach your database. Their key "
        "comes from FLEETWARDEN_TUNNEL_KEY",
    )
    port: int = Field(22, ge=1, le=65535, description="The bastion's SSH port")
    user: str = Field("fleetwarden", description="The account that instances log in to on the bastion")
    host_key: str = Field(
        examples=["ssh-ed25519 AAAA..."],
        description='The public host key of the bastion, as "ssh-ed25519 AAAA..."',
    )
    database: str = Field(
        "127.0.0.1:5433", description="The database's host and port, as the bastion reaches it"
    )


class WorkloadSettings(Section):
    profile: str = Field(
        "cuzk",
        description="A built-in profile (cuzk, llamacpp, vllm) or the path of your own. With "
        "workload.command, none is needed",
    )
    image: str = Field(min_length=1, max_length=1024, description="The container image that instances run")
    command: str | None = Field(
        None,
        min_length=1,
        examples=["celery -A app worker"],
        description="The shell command that runs your worker, in place of a profile. It is started again "
        "when it exits, and gets SIGTERM before its instance is removed",
    )
    ready: str | None = Field(
        None,
        min_length=1,
        examples=["http://127.0.0.1:8000/health"],
        description="A URL on the instance that answers, or a shell command that succeeds, once the "
        "worker serves. Without it, the worker serves when it has stayed up for 30 seconds",
    )
    jobs_per_hour: Amount | None = Field(
        None,
        ge=0.01,
        le=1e9,
        examples=[600],
        description="A first guess at how many jobs one instance does in an hour. Measurement replaces it"
        " where the demand source allows. Unset is the profile's rate, which for a command is"
        " 60",
    )
    gpu_memory_gb: Amount | None = Field(
        None,
        gt=0,
        examples=[24],
        description="The least memory that each GPU must have, in GB. Unset is the profile's, which for a"
        " command allows any GPU",
    )
    disk_gb: Count | None = Field(
        None,
        ge=8,
        examples=[250],
        description="The disk to rent with each instance, in GB. Unset is the profile's, which for a "
        "command is 40",
    )
    onstart: LocalPath | None = Field(
        None, examples=["onstart.sh"], description="A start-up script in place of the profile's"
    )
    env: Mapping[VariableName, str] = Field(
        {}, description="Environment variables for the instances. Secrets belong in workload.secret_env"
    )
    secret_env: tuple[VariableName, ...] = Field(
        (),
        description="Names of variables that instances get from the controller's environment. Their "
        "values are never recorded",
    )
    tunnel: TunnelSettings | None = None
    connect_hook: str | None = Field(
        None,
        examples=["/usr/local/bin/connect-home"],
        description="A command that joins an instance to your network, such as a VPN client, in place of "
        "the tunnel",
    )
    ports: tuple[Annotated[Count, Field(ge=1, le=65535)], ...] = Field(
        (),
        max_length=16,
        description="Up to 16 TCP ports of the container to publish, such as [8000]. The host picks the "
        "outside port, and `status` shows the address. Anyone on the internet can reach them",
    )

    @model_validator(mode="before")
    @classmethod
    def _a_command_needs_no_profile(cls, data: object) -> object:
        return {"profile": COMMAND, **data} if isinstance(data, Mapping) and data.get("command") else data

    @model_validator(mode="after")
    def _has_one_way_to_start(self) -> Self:
        if self.command and self.onstart:
            raise ValueError("command and onstart both say what an instance runs. Keep one")
        if self.ready and not self.command:
            raise ValueError("ready says when workload.command serves, and that is missing")
        return self


class SshSettings(Section):
    key_file: LocalPath = Field(
        Path("~/.ssh/id_ed25519"),
        validate_default=True,
        description="The private key with which the controller logs in to instances. It must have no "
        "passphrase",
    )
    user: str = Field("root", description="The account that the controller logs in to on the instances")
    timeout: Duration = Field(
        10.0, gt=0, le=MINUTE, description="How long to wait for a connection, and for a command"
    )


class DiagnosisSettings(Section):
    sample_gap: Duration = Field(
        MINUTE,
        le=10 * MINUTE,
        description="A diagnosis looks at an instance twice, this far apart, to see whether it advances",
    )
    use_model: bool = Field(True, description="Let the model, if there is one, look for what the rules miss")
    source_dirs: tuple[LocalPath, ...] = Field(
        (), description="Folders of source code that the model may read"
    )
    max_steps: Count = Field(6, ge=1, le=20, description="The most model replies in one diagnosis")


class LlmSettings(Section):
    base_url: Url = Field(
        examples=["http://127.0.0.1:8000/v1"],
        description="An OpenAI-compatible endpoint. The key comes from OPENAI_API_KEY",
    )
    model: str = Field(
        min_length=1, examples=["qwen3.5-122b"], description="The model's name at that endpoint"
    )
    api: Literal["chat", "responses"] | None = Field(
        None, examples=["responses"], description='"chat" or "responses". Unset follows the server'
    )
    on_failure: Literal["hold", "planner"] = Field(
        "hold",
        description='While the model fails, "hold" only watches, diagnoses and alerts, and "planner" lets'
        " the planner act",
    )
    max_turns: Count = Field(6, ge=1, le=20, description="The most model replies in one round")
    token_budget: Count = Field(
        8000, ge=2000, le=32000, description="The most tokens in a prompt, tool schemas included"
    )
    max_output_tokens: Count = Field(2048, ge=16, description="The most tokens in a reply, thinking included")
    temperature: Amount | None = Field(
        None, examples=[0.2], description="The temperature of each request. Unset leaves it to the server"
    )
    timeout: Duration = Field(
        2 * MINUTE, gt=0, le=15 * MINUTE, description="How long to wait for one request"
    )
    extra_body: Annotated[Mapping[str, Any], AfterValidator(_extra_body)] = Field(
        {}, description='More fields for every request, such as { reasoning_effort = "low" }'
    )


class AlertSettings(Section):
    repeat: Duration = Field(HOUR, gt=0, description="How often an alert that costs money is sent again")
    low_credit: Duration = Field(12 * HOUR, description="Warn when the credit lasts no longer than this")
    contract_notice: Duration = Field(DAY, description="Warn this long before a rental contract ends")
    heartbeat_url: Url | None = Field(
        None,
        examples=["https://example.org/ping"],
        description="An address that is fetched after every round, so that an outside monitor notices "
        "when rounds stop",
    )
    digest_at: Annotated[str, BeforeValidator(_time_of_day)] | None = Field(
        None,
        examples=["08:00"],
        description="The time of day, in fleet.time_zone, at which a digest of the last day is sent",
    )
    repairs: bool = Field(
        False,
        description="Send a notice when an instance is restarted, or removed as failed, unreachable or "
        "uneconomic",
    )


class Settings(Section):
    fleet: FleetSettings = FleetSettings()
    limits: Limits = Limits()
    demand: DemandSettings = DemandSettings()
    vast: VastSettings = VastSettings()
    runpod: RunPodSettings = RunPodSettings()
    workload: WorkloadSettings
    ssh: SshSettings = Field(default_factory=SshSettings)
    diagnosis: DiagnosisSettings = DiagnosisSettings()
    llm: LlmSettings | None = None
    planner: Tuning = Tuning()
    safety: Safety = Safety()
    alerts: AlertSettings = AlertSettings()
    offers: OfferSettings = OfferSettings()
    gateway: GatewaySettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_gateway_is_the_usual_source(cls, data: object) -> object:
        if isinstance(data, Mapping) and data.get("gateway") is not None:
            demand = data.get("demand", {})
            if isinstance(demand, Mapping) and "target_per_hour" not in demand:
                return {**data, "demand": {"source": "gateway", **demand}}
        return data

    @model_validator(mode="after")
    def _the_source_suits_the_gateway(self) -> Self:
        source = self.demand.source
        if source == "gateway" and self.gateway is None:
            raise ValueError('demand.source = "gateway" needs a table [gateway], which may be empty')
        if self.gateway and source not in ("gateway", "fixed", "prometheus"):
            raise ValueError(f'[gateway] goes with the sources gateway, fixed and prometheus, not "{source}"')
        return self

    def with_overrides(self, overrides: Mapping[str, str]) -> "Settings":
        """These settings, with the values that `set` has changed."""
        changed = self
        for key, value in overrides.items():
            section_name, name = _steerable(key)
            section = getattr(changed, section_name)
            data = section.model_dump() | {name: None if value.strip().lower() == "none" else value}
            update = {section_name: validate(type(section), data, section_name)}
            changed = changed.model_copy(update=update)
        return changed


def check_minimum(settings: Settings) -> None:
    """For `check` and `set`. A running fleet obeys the limit, so this keeps no controller from starting."""
    least, most = settings.demand.min_instances, settings.limits.max_instances
    if least > most:
        raise InputError(
            f"demand.min_instances would keep {least} instances, and limits.max_instances allows {most}. "
            "Lower the first, or raise the second."
        )


def check_override(settings: Settings, overrides: Mapping[str, str], key: str, value: str) -> None:
    """`overrides` are what `set` has changed before."""
    source, pair = (
        settings.with_overrides({key: value}).demand.source,
        ("demand.min_instances", "limits.max_instances"),
    )
    if key == "demand.target_per_hour" and source != "fixed":
        raise InputError(f'{key} has no effect with the source "{source}". Set demand.min_instances.')
    if key in pair:
        check_minimum(
            settings.with_overrides({k: overrides[k] for k in pair if k in overrides} | {key: value})
        )


def _steerable(key: str) -> tuple[str, str]:
    if key not in dotted_keys(Settings) or "." not in key:
        nearest = nearest_key(Settings, key)
        hint = (
            f"Did you mean {nearest}?" if nearest and nearest != key else "`fleetwarden config` lists them."
        )
        raise InputError(f"{key[:80]} is not a setting. {hint}")
    if not key.startswith(STEERABLE):
        raise InputError(f"{key} cannot change with `set`. Edit the file, and run `fleetwarden reload`.")
    section_name, _, name = key.partition(".")
    return section_name, name


def load_fleet_settings(path: Path) -> FleetSettings:
    """Enough to find the fleet: a mistake elsewhere in the file must not keep a person from pausing it."""
    try:
        data = _read(path)
    except InputError:
        data = _fleet_table_alone(path)
        if "name" not in data.get("fleet", {}):  # the default could be another fleet's name
            raise
    return validate(FleetSettings, data.get("fleet", {}), f"{path}, [fleet]")


def _fleet_table_alone(path: Path) -> dict[str, Any]:
    """The table [fleet] of a file that is not valid TOML elsewhere."""
    with suppress(InputError, tomllib.TOMLDecodeError, RecursionError):
        tables = re.findall(r"(?ms)^[ \t]*\[fleet\].*?(?=^[ \t]*\[|\Z)", read_text(path))
        return tomllib.loads("".join(tables))
    return {}


def _read(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise InputError(f"There is no {path}. Write one with `fleetwarden init`, or name one with --config.")
    return read_toml(path)


def load_settings(path: Path) -> Settings:
    data = _read(path)
    folder = path.absolute().parent.resolve()
    workload = data.setdefault("workload", {})
    profile = workload.get("profile") if isinstance(workload, dict) else None
    if isinstance(profile, str) and is_path(profile):
        workload["profile"] = str(folder / Path(profile).expanduser())
    return validate(Settings, data, str(path), context={"folder": folder})


def settings_for(config: Path, dry_run: bool) -> Settings:
    """What a controller runs with. `dry_run` is the option --dry-run."""
    settings = load_settings(config)
    demand = settings.demand
    # Taken as zero, a forgotten target would drain the whole fleet.
    if demand.source == "fixed" and not demand.model_fields_set & {"target_per_hour", "min_instances"}:
        raise InputError(f"{config}: demand.target_per_hour is missing. Add it, or choose a demand.source.")
    fleet = settings.fleet.model_copy(update={"dry_run": dry_run or settings.fleet.dry_run})
    return settings.model_copy(update={"fleet": fleet})

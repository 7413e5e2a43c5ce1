"""The section [demand] of the configuration."""

import re
from typing import Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import Field, ValidationInfo, field_validator, model_validator

from fleetwarden.config.addresses import postgres_address, redis_address, sqs_address, web_address
from fleetwarden.domain.model.policy import Amount, Count, Section

VARIABLE = re.compile(r"\$\{(\w+)\}")  # in a header's value

_NEEDS = {
    "prometheus": ("url", "query"),
    "http": ("url",),
    "redis": ("url", "queue"),
    "sql": ("url", "query"),
    "sqs": ("url",),
}
_ADDRESSES = {"redis": redis_address, "sql": postgres_address, "sqs": sqs_address}
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_SECRET_HEADER = re.compile("authorization|cookie|key|token|secret|password", re.IGNORECASE)


def _holds_login(url: str) -> bool:
    parts = urlsplit(url, allow_fragments=False)
    if parts.scheme in ("http", "https"):
        return "@" in parts.netloc
    # A password with a slash or a question mark in it puts the @ after the host's place.
    return "@" in url or any("password" in option.lower() for option in parse_qs(parts.query))


class CurioSettings(Section):
    host: str = Field("127.0.0.1", description="The host of Curio's database, or several hosts with commas")
    port: int = Field(5433, ge=1, le=65535, description="The database's port")
    database: str = Field("yugabyte", description="The database's name")
    user: str = Field("yugabyte", description="The database user. The password comes from CURIO_DB_PASSWORD")
    sslmode: str = Field("prefer", description="PostgreSQL's sslmode, such as require or verify-full")
    tasks: tuple[Literal["PoRep", "UpdateProve", "PSProve"], ...] = Field(
        ("PoRep", "UpdateProve", "PSProve"), min_length=1, description="The tasks that rented instances take"
    )


class DemandSettings(Section):
    source: Literal["fixed", "redis", "sql", "sqs", "prometheus", "http", "curio", "gateway"] = Field(
        "fixed",
        description="What tells how much work there is: fixed, redis, sql, sqs, prometheus, http, curio or "
        "gateway. With [gateway] and no target, it is gateway",
    )
    target_per_hour: Amount = Field(
        0.0, description="The jobs an hour to keep capacity for. The fixed source needs this or min_instances"
    )
    min_instances: Count = Field(
        0, description="The instances that are kept up whatever the demand, also when it is unknown"
    )
    url: str | None = Field(
        None,
        examples=["http://127.0.0.1:9090"],
        description="The address of Redis, PostgreSQL, the SQS queue, Prometheus or the http source's JSON "
        "document. A login comes from FLEETWARDEN_DEMAND_LOGIN",
    )
    queue: str | None = Field(
        None,
        examples=["celery"],
        description="For the redis source, the name of a Celery or RQ queue, or the key of a list or stream",
    )
    group: str | None = Field(
        None,
        examples=["workers"],
        description="For a Redis stream, the consumer group that the workers read in",
    )
    query: str | None = Field(
        None,
        examples=["sum(rate(jobs_total[15m])) * 3600"],
        description="A Prometheus query that gives jobs an hour, or an SQL query that gives one row with a "
        "column named pending",
    )
    headers: dict[str, str] = Field(
        {},
        examples=[{"X-Scope-OrgID": "team-a"}],
        description="Headers that the prometheus and http sources send. For a secret, write ${NAME} in the "
        "value, and set NAME in the controller's environment",
    )
    cordon_url: str | None = Field(
        None,
        examples=["http://127.0.0.1:8080/cordon"],
        description="The address at which the http source is told to give a worker no new jobs",
    )
    curio: CurioSettings = CurioSettings()

    @field_validator("url", "cordon_url")
    @classmethod
    def _address_suits_the_source(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url is None or "source" not in info.data:  # a wrong source has an error of its own
            return url
        if _holds_login(url):
            raise ValueError(
                "the address holds a login. Secrets come from the environment alone: "
                "remove it, and set FLEETWARDEN_DEMAND_LOGIN to USER:PASSWORD"
            )
        if info.field_name == "cordon_url":
            return web_address(url)
        if (source := info.data["source"]) not in _ADDRESSES and url.startswith(("redis", "postgres")):
            raise ValueError('this address needs demand.source = "redis" or "sql"')
        return _ADDRESSES.get(source, web_address)(url)

    @field_validator("headers")
    @classmethod
    def _headers_can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("a header's name may have only letters, digits and signs such as - and _")
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"the value of {name} must be one line of ASCII text")
            if _SECRET_HEADER.search(name) and not VARIABLE.search(value):
                raise ValueError(
                    f"{name} holds a secret. Secrets come from the environment alone: "
                    "write ${NAME} in its place, and set NAME"
                )
        return headers

    @model_validator(mode="after")
    def _source_is_complete(self) -> Self:
        if missing := [f"demand.{key}" for key in _NEEDS.get(self.source, ()) if not getattr(self, key)]:
            raise ValueError(f'the source "{self.source}" needs {" and ".join(missing)}')
        return self

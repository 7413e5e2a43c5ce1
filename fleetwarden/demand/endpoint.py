"""What the demand sources over HTTP share: the login, the limits, and errors that name the fix."""

import base64
import json
from collections.abc import Mapping
from typing import Annotated, TypeVar

import httpx
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from fleetwarden.clients.http import ReplyTooLarge, exchange, http_client
from fleetwarden.clients.redaction import without_secrets
from fleetwarden.config.demand import VARIABLE
from fleetwarden.config.environment import Secrets
from fleetwarden.demand.base import TIMEOUT, DemandSource, login, quote
from fleetwarden.errors import AccessDenied, InputError, Unavailable

MOST_BYTES = 1_000_000
LARGEST = 10**9


def _not_a_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Amount = Annotated[float, Field(ge=0, le=LARGEST, allow_inf_nan=False), BeforeValidator(_not_a_truth_value)]
Count = Annotated[int, Field(ge=0, le=LARGEST), BeforeValidator(_not_a_truth_value)]
Model = TypeVar("Model", bound=BaseModel)


def _authorization(secrets: Secrets) -> str:
    """The header's value, or nothing."""
    token = secrets.fleetwarden_demand_token
    if secrets.fleetwarden_demand_login:
        if token:
            raise InputError("FLEETWARDEN_DEMAND_TOKEN and FLEETWARDEN_DEMAND_LOGIN are both set. Unset one.")
        return f"Basic {base64.b64encode(':'.join(login(secrets)).encode()).decode()}"
    bearer = token.get_secret_value() if token else ""
    if not (bearer.isascii() and bearer.isprintable()):
        raise InputError("FLEETWARDEN_DEMAND_TOKEN holds characters that no token has. Copy it again.")
    return bearer and f"Bearer {bearer}"


def _filled(header: str, secrets: Secrets) -> str:
    """The value of one of demand.headers, with each ${NAME} taken from the environment."""
    values = {name: secret.get_secret_value() for name, secret in secrets.for_demand.items()}
    for name in VARIABLE.findall(header):
        if name not in values:
            raise InputError(f"demand.headers names {name}. Set it in the controller's environment.")
        if not (values[name].isascii() and values[name].isprintable()):
            raise InputError(f"{name} holds characters that no header may have. Copy it again.")
    return VARIABLE.sub(lambda variable: values[variable[1]], header)


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"])) or "the document"
    return f"{place}: {first['msg'].removeprefix('Value error, ')}"


class WebSource(DemandSource):
    """A source over HTTP. `setting` names the setting that holds a request's address, for the errors."""

    def __init__(self, secrets: Secrets, extra_headers: Mapping[str, str], *urls: str | None) -> None:
        self._secrets = secrets
        headers = httpx.Headers({"Accept": "application/json", "Accept-Encoding": "identity"})
        headers.update({name: _filled(value, secrets) for name, value in extra_headers.items()})
        if authorization := _authorization(secrets):
            if "Authorization" in headers:
                raise InputError(
                    "demand.headers has Authorization, and FLEETWARDEN_DEMAND_TOKEN or "
                    "FLEETWARDEN_DEMAND_LOGIN is set too. Remove one."
                )
            headers["Authorization"] = authorization
        self._scheme, _, self._token = authorization.partition(" ")
        self._client = http_client(httpx.AsyncClient, *urls, headers=headers, timeout=None)

    async def request(self, method: str, url: httpx.URL, setting: str, body: object = None) -> bytes:
        source = f"The demand source at {url.copy_with(query=None)}"  # a query may hold a key
        request = self._client.build_request(method, url, json=body)
        try:
            response, content = await exchange(self._client, request, TIMEOUT, MOST_BYTES)
        except ReplyTooLarge:
            raise Unavailable(f"{source} sent over {MOST_BYTES:,} bytes. Check {setting}.") from None
        except (httpx.HTTPError, TimeoutError) as error:
            cause = self.quote(str(error)) or f"no complete answer within {TIMEOUT:g} s"
            raise Unavailable(
                f"{source} cannot be reached: {cause}. Check {setting}, and that it is running."
            ) from None
        if response.is_success:
            return content
        status = response.status_code
        if response.is_redirect:
            raise Unavailable(f"{source} redirects (HTTP {status}). Put the final address in {setting}.")
        text = self.quote(content.decode(errors="replace").strip() or response.reason_phrase).rstrip(".")
        if status in (401, 403):
            raise AccessDenied(f"{source} refused us (HTTP {status}): {text}. {self._way_in(response, text)}")
        raise Unavailable(f"{source} answered HTTP {status}: {text}. Check {setting}, and its log.")

    async def get(self, url: httpx.URL, setting: str, model: type[Model]) -> Model:
        content = await self.request("GET", url, setting)
        try:
            return model.model_validate(json.loads(content))
        except ValidationError as error:
            cause = first_problem(error)
        except (ValueError, RecursionError):
            cause = "it is not JSON"
        raise Unavailable(
            f"The demand source's answer cannot be used ({self.quote(cause)}). "
            f"Check {setting}; docs/reference/demand.md has the format."
        )

    def _way_in(self, refusal: httpx.Response, text: str) -> str:
        if "no org id" in text:  # Mimir and Cortex
            return 'Name the tenant: set demand.headers to { X-Scope-OrgID = "TENANT" }.'
        wants_login = refusal.headers.get("www-authenticate", "").lower().startswith("basic")
        if self._scheme == "Basic":
            return "Check the user and the password in FLEETWARDEN_DEMAND_LOGIN."
        if wants_login:
            instead = ", in place of FLEETWARDEN_DEMAND_TOKEN" if self._scheme else ""
            return f"It wants basic authentication: set FLEETWARDEN_DEMAND_LOGIN to USER:PASSWORD{instead}."
        if self._scheme:
            return "Check FLEETWARDEN_DEMAND_TOKEN."
        return (
            "Set FLEETWARDEN_DEMAND_TOKEN to a bearer token or FLEETWARDEN_DEMAND_LOGIN to USER:PASSWORD, "
            "or check demand.headers."
        )

    def quote(self, text: str) -> str:
        return quote(without_secrets(text, [self._token]), self._secrets)

    async def aclose(self) -> None:
        await self._client.aclose()


class JsonObject(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: object) -> object:
        if not isinstance(data, dict):
            raise ValueError("expected a JSON object")
        return {key: value for key, value in data.items() if value is not None}

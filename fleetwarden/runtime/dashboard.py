"""Where the dashboard listens and how one gets in, beside a worker or on its own."""

import errno
import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Any

import structlog
from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from activities.services import Services
from fleetwarden.clients.processes import stop_signal
from fleetwarden.clients.temporal.connection import Connection, connect
from fleetwarden.clock import SystemClock
from fleetwarden.config.addresses import LOOPBACK, check_key_for
from fleetwarden.config.environment import load_secrets
from fleetwarden.config.settings import Settings
from fleetwarden.console import tell
from fleetwarden.errors import InputError
from fleetwarden.telemetry.logs import configure_logs
from fleetwarden.web.app import serve
from fleetwarden.web.auth import Access
from fleetwarden.web.backend import Backend

PREFIX = "FLEETWARDEN_DASHBOARD_"
USUAL_PORT = 8377

log = structlog.get_logger()


class DashboardOptions(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, str_strip_whitespace=True)

    token: SecretStr | None = None
    host: str = Field("127.0.0.1", min_length=1)
    port: int | None = Field(None, ge=0, le=65535)
    read_only: bool = False
    off: bool = False  # for `run` and `demo`


@dataclass(frozen=True, slots=True)
class Served:
    url: str
    token: str | None  # only a random one, since a person's own is a secret that we never print
    notes: tuple[str, ...]

    @property
    def address(self) -> str:
        return f"{self.url}/?token={self.token}" if self.token else f"{self.url}/"

    @property
    def greeting(self) -> str:
        how = [] if self.token else [f"Sign in with {PREFIX}TOKEN."]
        return " ".join([f"The dashboard is at {self.address}", *how, *self.notes])


def read_options(**chosen: Any) -> DashboardOptions:
    """What is `chosen` goes before the environment, unless it is None."""
    try:
        return DashboardOptions(**{name: value for name, value in chosen.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{PREFIX}{str(first['loc'][0]).upper()}: {first['msg']}.") from None


@asynccontextmanager
async def serving(backend: Backend, options: DashboardOptions) -> AsyncIterator[Served]:
    own = options.token.get_secret_value().strip() if options.token else ""
    access, host, notes = Access(own or secrets.token_urlsafe(24), options.read_only), options.host, []
    check_key_for(host, access.token, f"{PREFIX}TOKEN")
    if host not in LOOPBACK:
        notes.append(f"It listens on {host} without TLS, so keep it behind a proxy or on a private network.")
    if options.read_only:
        notes.append("It is read-only.")
    async with AsyncExitStack() as stack:
        for wanted in (USUAL_PORT, 0) if options.port is None else (options.port,):
            try:
                port = await stack.enter_async_context(serve(backend, access, host, wanted))
                break
            except OSError as error:
                if options.port is not None or not wanted or error.errno != errno.EADDRINUSE:
                    raise InputError(
                        f"The dashboard cannot listen on {host}, port {wanted}: {error.strerror}. "
                        f"Choose another place with {PREFIX}HOST or {PREFIX}PORT."
                    ) from None
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://[{shown}]:{port}" if ":" in shown else f"http://{shown}:{port}"
        yield Served(url, None if own else access.token, tuple(notes))


@asynccontextmanager
async def beside_worker(connection: Connection, services: Services) -> AsyncIterator[Served | None]:
    """A dashboard that cannot be served never keeps the fleet from running."""
    async with AsyncExitStack() as stack:
        served = None
        try:
            if not (options := read_options()).off:
                backend = Backend(connection, services.settings, services.clock, services)
                served = await stack.enter_async_context(serving(backend, options))
                _greet(served)
        except InputError as error:
            log.warning(f"There is no dashboard. {error}")
        yield served


async def serve_alone(
    settings: Settings, options: DashboardOptions, dry_run: bool, ready: Callable[[Served], None]
) -> None:
    clock = SystemClock()
    async with AsyncExitStack() as stack:
        services: Services | InputError
        try:
            built = Services(settings, load_secrets(settings), clock)
            services = await stack.enter_async_context(aclosing(built))
        except InputError as error:
            services = error
        connection = await stack.enter_async_context(connect(announce=tell))
        backend = Backend(connection, settings, clock, services, dry_run=dry_run, apart=True)
        configure_logs(redact=backend.redact)
        if isinstance(services, InputError):
            log.warning(f"The dashboard cannot show logs or search for offers. {services}")
        stop = stop_signal()
        ready(await stack.enter_async_context(serving(backend, options)))
        await stop.wait()


def _greet(served: Served) -> None:
    """Past the log, which masks tokens. A log for machines is shipped elsewhere, and gets none."""
    if os.environ.get("FLEETWARDEN_LOG_FORMAT") != "json":
        tell(served.greeting)
    elif served.token:
        log.info(f"The dashboard is at {served.url}/. To get in, set {PREFIX}TOKEN and start again.")
    else:
        log.info(served.greeting)

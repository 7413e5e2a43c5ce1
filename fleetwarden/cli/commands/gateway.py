"""The command that serves the gateway on its own."""

import asyncio
import os
import socket
from typing import Annotated

import typer

from fleetwarden.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from fleetwarden.config.environment import load_secrets
from fleetwarden.config.gateway import GatewaySettings
from fleetwarden.config.settings import load_fleet_settings, load_settings
from fleetwarden.console import print_json, say
from fleetwarden.gateway.blueprint import blueprint_of
from fleetwarden.gateway.folder import Folder
from fleetwarden.gateway.process import serve
from fleetwarden.profiles import load_profile
from fleetwarden.runtime.gateway import stop_gateway
from fleetwarden.telemetry.logs import configure_logs
from fleetwarden.toml_file import validate


def gateway(
    stop: Annotated[
        bool, typer.Option("--stop", help="End the one that runs, once its requests in hand are done.")
    ] = False,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where to listen, in place of gateway.host.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Serve the fleet's one address for requests, apart from `run`. Its key is FLEETWARDEN_GATEWAY_KEY."""
    if stop:
        folder = Folder(load_fleet_settings(config).name)
        if was_running := folder.is_served():
            asyncio.run(stop_gateway(folder))
        if as_json:
            return print_json({"was_running": was_running})
        return say("The gateway takes no more requests." if was_running else "No gateway runs.")
    settings = load_settings(config)
    if host and settings.gateway:
        moved = validate(GatewaySettings, dict(settings.gateway) | {"host": host}, "--host")
        settings = settings.model_copy(update={"gateway": moved})
    blueprint = blueprint_of(settings, load_profile(settings.workload.profile), load_secrets(settings))

    def ready() -> None:
        if as_json:
            print_json({"url": blueprint.url})
        else:
            say(" ".join([f"The gateway is at {blueprint.url}", *blueprint.warnings]))
        _tell_systemd()

    configure_logs()
    return asyncio.run(serve(blueprint, ready))


def _tell_systemd() -> None:
    """It starts the controller only after this, which would otherwise start a gateway of its own."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", f"\0{address[1:]}" if address.startswith("@") else address)

"""How `run` starts a gateway: with its blueprint on standard input."""

import asyncio
import sys

import structlog

from fleetwarden.domain.model.payloads import adapter
from fleetwarden.errors import FleetwardenError
from fleetwarden.gateway.blueprint import Blueprint
from fleetwarden.gateway.process import serve
from fleetwarden.telemetry.logs import configure_logs

blueprint = adapter(Blueprint).validate_json(sys.stdin.buffer.read())
configure_logs()
try:
    asyncio.run(
        serve(blueprint, lambda: structlog.get_logger().info(f"Serving {blueprint.url}"), by_controller=True)
    )
except FleetwardenError as error:
    sys.exit(str(error))

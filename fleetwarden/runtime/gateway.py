"""How `run` looks after the gateway. That is a process apart, so that it outlives the controller."""

import asyncio
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from activities.services import Services
from fleetwarden.clients.processes import plain_environment, wait_until
from fleetwarden.domain.model.payloads import adapter
from fleetwarden.errors import FleetwardenError, InputError, Unavailable
from fleetwarden.gateway.blueprint import Blueprint, blueprint_of
from fleetwarden.gateway.folder import Folder

LOOK_EVERY = 2.0
RETRY_AFTER = 30.0
PATIENCE = 60.0  # for a start or a stop

log = structlog.get_logger()


class Keeper:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._folder = Folder(services.settings.fleet.name)
        self._in_charge = True  # false once a person or a service manager is seen to run the gateway

    async def look(self) -> None:
        """Starts the gateway if it is missing, and again if its settings, key or certificate have changed."""
        services, folder = self._services, self._folder
        if report := folder.report():
            self._in_charge = report.by_controller and not services.settings.fleet.dry_run
        if not self._in_charge:
            return
        settings = services.settings
        wanted = settings.gateway and blueprint_of(settings, services.profile, services.secrets)
        if report and report.digest != (wanted and wanted.digest):
            await stop_gateway(folder)
        if wanted and not folder.is_served():
            await _start(wanted, folder)
            log.info(
                " ".join([f"The gateway is at {wanted.url}, and writes {folder.log}.", *wanted.warnings])
            )

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY)
            try:
                await self.look()
            except FleetwardenError as error:
                log.warning(str(error))
                await asyncio.sleep(RETRY_AFTER)

    async def leave(self) -> None:
        if (report := self._folder.report()) and report.by_controller:
            if self._folder.routes():
                log.info("The gateway goes on serving. `fleetwarden gateway --stop` ends it.")
            else:
                await stop_gateway(self._folder)


@asynccontextmanager
async def keeping_gateway(services: Services) -> AsyncIterator[FleetwardenError | None]:
    """Gives what kept it from starting. A fleet under way needs its controller all the same."""
    keeper, trouble = Keeper(services), None
    try:
        await keeper.look()
    except FleetwardenError as error:
        trouble = error
    watching = asyncio.create_task(keeper.watch())
    try:
        yield trouble
    finally:
        watching.cancel()
        await keeper.leave()


async def stop_gateway(folder: Folder) -> None:
    """Returns when it takes no more requests. It may still be finishing those in hand."""
    folder.stop.touch()
    # A successor removes that file.
    if not await wait_until(lambda: not (folder.is_served() and folder.stop.exists()), PATIENCE):
        raise Unavailable(f"The gateway does not stop. End the process that has {folder.lock} open.")


async def _start(blueprint: Blueprint, folder: Folder) -> None:
    env = plain_environment("PYTHONPATH", "FLEETWARDEN_LOG_FORMAT")
    try:
        folder.make()
        with folder.log.open("ab") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "fleetwarden.gateway"],
                env=env | {"FLEETWARDEN_HOME": str(folder.path.parent)},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        assert process.stdin
        with process.stdin as pipe:
            pipe.write(adapter(Blueprint).dump_json(blueprint))
    except OSError as error:
        raise InputError(f"The gateway cannot be started in {folder.path}: {error.strerror}.") from None
    await wait_until(lambda: folder.report() or process.poll() is not None, PATIENCE)
    if not folder.report():
        words = folder.log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"The gateway did not start. {words}")

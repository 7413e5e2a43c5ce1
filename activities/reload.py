"""Takes up an edited file, and tells commands which settings the controller has."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import structlog
from temporalio import activity

from activities.services import Services
from fleetwarden.config.comparison import differences, shown
from fleetwarden.config.environment import load_secrets
from fleetwarden.config.settings import Settings, settings_for
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.worker import Reloaded, WorkerReport
from fleetwarden.errors import FleetwardenError, InputError
from fleetwarden.providers.other_instances import others_of

# With another value it would be another fleet, or its instances would all seem to be gone.
NEED_A_RESTART = ("fleet.name", "fleet.dry_run", "vast.url", "runpod.url")

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Source:
    """What the controller was started with."""

    file: Path
    dry_run: bool = False


class Reloader:
    def __init__(
        self,
        services: Services,
        source: Source | None = None,
        afterwards: Callable[[Settings], Awaitable[None]] | None = None,
    ) -> None:
        self._afterwards = afterwards
        self._services = services
        self._source = source
        self._file = str(source.file.absolute()) if source else None
        self._loaded_at = services.clock.now()
        self._refusal: str | None = None

    @activity.defn
    async def reload(self) -> Reloaded:
        """All of the file or nothing of it."""
        services = self._services
        before, contents = shown(services.settings), services.contents
        launch_digest = services.in_force({}).policy.launch_digest
        try:
            settings = self._read()
            services.take_up(settings, load_secrets(settings))
        except FleetwardenError as error:
            self._refusal = one_line(services.redact(str(error)), 1000)
            log.error(f"The file is refused, and the settings stay as they were. {self._refusal}")
            return Reloaded(self._file or "", refusal=self._refusal)
        self._loaded_at, self._refusal = services.clock.now(), None
        changed = tuple(d.key for d in differences(before, shown(settings), contents, services.contents))
        log.info(f"Reloaded {self._file}. Changed: {', '.join(changed) or 'nothing'}.")
        launches_differ = services.in_force({}).policy.launch_digest != launch_digest
        if self._afterwards and changed:
            await self._afterwards(settings)
        return Reloaded(self._file or "", changed, launches_differ)

    def report(self, overrides: Mapping[str, str]) -> WorkerReport:
        services = self._services
        return WorkerReport(
            file=self._file,
            loaded_at=self._loaded_at,
            loaded=shown(services.settings),
            contents=services.contents,
            in_force=shown(services.in_force(overrides).settings),
            dry_run_by_option=self._source is not None and self._source.dry_run,
            refusal=self._refusal,
            others=others_of(services.roster, services.redact),
            images={id: services.redact(name) for id, name in services.roster.images.items()},
        )

    def _read(self) -> Settings:
        if self._source is None:
            raise InputError("This controller was not started from a file, so it has none to read again.")
        settings = settings_for(self._source.file, self._source.dry_run)
        for key in NEED_A_RESTART:
            if attrgetter(key)(settings) != attrgetter(key)(self._services.settings):
                raise InputError(
                    f"{key} cannot change in a running controller. Change it back, or restart that."
                )
        dropped = self._services.roster.in_use - {*settings.fleet.providers}
        if dropped := dropped & {*self._services.settings.fleet.providers}:
            raise InputError(f"fleet.providers must keep {min(dropped)} until its instances are removed.")
        return settings

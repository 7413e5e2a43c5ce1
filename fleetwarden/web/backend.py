"""The dashboard's way to the fleet: the very functions that the commands call."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from typing import TYPE_CHECKING

from activities.services import Services
from fleetwarden.clients.provider import Listed
from fleetwarden.clients.redaction import Redactor
from fleetwarden.clients.ssh import SshFailed
from fleetwarden.clients.temporal.connection import Connection
from fleetwarden.clock import Clock
from fleetwarden.config.environment import Secrets
from fleetwarden.config.overrides import digest, in_force
from fleetwarden.config.settings import Settings
from fleetwarden.domain.directives.description import describe
from fleetwarden.domain.directives.times import zone_named
from fleetwarden.domain.model.directives import Wording
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.worker import WorkerReport
from fleetwarden.domain.planner.directives import reviewed
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.operations.directives import give
from fleetwarden.operations.drift import as_the_worker_has_them
from fleetwarden.operations.instance_access import logs_of
from fleetwarden.operations.link import FleetLink, find_fleet
from fleetwarden.profiles import load_profile
from fleetwarden.providers.market import Found, search_market

if TYPE_CHECKING:
    from fleetwarden.agent.questions import CitedAnswer  # importing openai takes a second

LOG_LINES = 200


@dataclass(frozen=True, slots=True)
class Fleet:
    """The fleet at one moment."""

    state: FleetState
    policy: Policy
    workflow_id: str
    running: bool = True  # the workflow
    worker_running: bool = True
    has_model: bool = False
    image: str = ""  # of the launch settings in force. Empty if our file and the controller disagree

    @property
    def zone(self) -> tzinfo:
        try:
            return zone_named(self.policy.time_zone)
        except InputError:
            return UTC


@dataclass(frozen=True, slots=True)
class Logs:
    tails: Mapping[str, Sequence[str] | None]  # by path; None is a file that does not exist
    ssh_command: str


class Backend:
    """Each call raises a FleetwardenError whose text a person can act on, or Temporal's RPCError."""

    def __init__(
        self,
        connection: Connection,
        settings: Settings,
        clock: Clock,
        services: Services | InputError,  # or why there are none. Reading and steering need only Temporal
        *,
        dry_run: bool = False,
        apart: bool = False,  # from the worker, whose limits may then differ from our file's
    ) -> None:
        self.connection, self.clock = connection, clock
        self._settings, self._services = settings, services
        self._dry_run = dry_run or settings.fleet.dry_run
        self._profile = load_profile(settings.workload.profile)
        self._redact = Redactor(Secrets().values())
        self._apart = apart
        self._report: WorkerReport | None = None
        self._addresses: dict[int, Listed] = {}

    def redact(self, text: str) -> str:
        return self._services.redact(text) if isinstance(self._services, Services) else self._redact(text)

    async def read(self) -> Fleet:
        link = await self._link()
        reading = await link.read()
        if isinstance(self._services, Services):
            self._settings = self._services.settings  # a worker's change with `reload`
        if reading.worker_running and self._apart:
            self._report = await link.ask_worker() or self._report
        policy, has_model = self._policy(reading.state), self._settings.llm is not None
        state, image = reading.state, self._settings.workload.image
        image = self._report.in_force["workload"]["image"] if self._report else image
        image = image if state.launch_settings and state.launch_settings.image == digest(image) else ""
        return Fleet(state, policy, link.handle.id, link.running, reading.worker_running, has_model, image)

    async def send(self, name: str, *arguments: object) -> list[str]:
        delivery = await (await self._link()).send(name, *arguments)
        return [delivery.receipt.text, *delivery.delays]

    async def direct(self, wording: Wording, *, for_real: bool) -> list[str]:
        link = await self._link()
        state = (await link.read()).state
        now = max(self.clock.now(), state.now)
        new, remarks = reviewed(wording, state, self._policy(state), now)
        if not for_real:
            return [f"To {describe(new, now)}.", *remarks]
        made, delivery = await give(link, new)
        return [f"Directive {made.id}: {describe(made, now)}.", *remarks, *delivery.delays]

    async def ask(self, question: str) -> "CitedAnswer":
        from fleetwarden.operations.questions import answer_from_history  # importing openai takes a second

        if self._settings.llm is None:
            raise InputError("No model is configured. Add an [llm] section to the configuration.")
        link = await self._link()
        state = (await link.read()).state
        return await answer_from_history(self._settings, question, link, state, self._policy(state))

    async def offers(self, fleet: Fleet) -> Found:
        return await search_market(self._need_services().offers, fleet.state, fleet.policy)

    async def logs(self, instance_id: int, host_key: str | None) -> Logs:
        services = self._need_services()
        # Kept, since a listing every few seconds would use up the rate that the worker's rounds need.
        listed = self._addresses.pop(instance_id, None)
        listed = listed or await services.roster.find(instance_id, held=host_key is not None)
        if listed is None:
            raise Unavailable(f"The provider shows no instance {instance_id} of this fleet.")
        self._addresses = dict([*self._addresses.items(), (instance_id, listed)][-20:])
        try:
            host = await services.ssh.identify(listed, host_key)
            tails = await logs_of(services.ssh, listed, host, services.profile, services.redact, LOG_LINES)
        except SshFailed as failure:
            self._addresses.pop(instance_id, None)
            raise Unavailable(f"SSH to instance {instance_id} failed. {failure.advice}") from None
        address = f"{self._settings.ssh.user}@{host.address.host}"
        return Logs(tails, shlex.join(["ssh", "-p", str(host.address.port), address]))

    def _policy(self, state: FleetState) -> Policy:
        if isinstance(self._services, Services) and not self._apart:
            return self._services.policy_for(state)
        settings = as_the_worker_has_them(self._settings, self._report)
        launch_digest = state.launch_settings.digest if state.launch_settings else ""
        return in_force(settings, self._profile, state.overrides, launch_digest).policy

    def _need_services(self) -> Services:
        if isinstance(self._services, InputError):
            raise InputError(str(self._services))
        return self._services

    async def _link(self) -> FleetLink:
        return replace(
            await find_fleet(self.connection, self._settings.fleet, self._dry_run), author="dashboard"
        )

"""A person's visit to an instance. It goes straight over SSH, so it needs no worker."""

import shlex
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import NoReturn

from fleetwarden.clients.provider import Listed
from fleetwarden.clients.redaction import Redactor
from fleetwarden.clients.ssh import KnownHost, SshClient, SshFailed
from fleetwarden.clock import SystemClock
from fleetwarden.config.environment import Secrets, load_secrets
from fleetwarden.config.settings import Settings
from fleetwarden.diagnosis.collect.collector import PROBE_LOG_BYTES
from fleetwarden.diagnosis.collect.samples import clean_stream, to_sample
from fleetwarden.diagnosis.collect.script import Script, sample_script
from fleetwarden.diagnosis.collect.survey import read_survey, survey_script
from fleetwarden.diagnosis.inspection import Inspection, inspect_instance
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.profiles import Profile, load_profile
from fleetwarden.providers.accounts import reading_accounts
from fleetwarden.providers.inventory import Inventory


@dataclass(frozen=True, slots=True)
class Visit:
    settings: Settings
    ssh: SshClient
    listed: Listed
    host: KnownHost

    async def inspect(self) -> Inspection:
        (profile, redact), patience = self._workload(), self.ssh.timeout / 3
        probing = sample_script(profile, log_bytes=PROBE_LOG_BYTES, patience=patience, kernel=False)
        sampled = await _run(self.ssh, self.listed, self.host, probing)
        surveyed = await _run(self.ssh, self.listed, self.host, survey_script(profile, patience))
        sample = to_sample(sampled, profile, SystemClock().now(), PROBE_LOG_BYTES, redact)
        return inspect_instance(sample, read_survey(surveyed, profile, redact), profile)

    async def logs(self, lines: int) -> dict[str, list[str] | None]:
        return await logs_of(self.ssh, self.listed, self.host, *self._workload(), lines)

    async def follow_logs(self, lines: int, show: Callable[[str], None]) -> NoReturn:
        profile, redact = self._workload()
        command = shlex.join(["tail", "-v", "-F", "-n", str(lines), *profile.paths.logs.values()])
        async for text in clean_stream(self.ssh.stream(self.listed, self.host.fingerprint, command), redact):
            show(text)
        raise Unavailable(
            f"Instance {self.listed.rental.id} ended the connection. "
            "`fleetwarden status` shows whether it runs."
        )

    def _workload(self) -> tuple[Profile, Redactor]:
        """Only when it is needed, so that a broken profile keeps nobody from a shell."""
        return load_profile(self.settings.workload.profile), Redactor(load_secrets(self.settings).values())


@asynccontextmanager
async def visiting(settings: Settings, instance_id: int, pinned: str | None) -> AsyncIterator[Visit]:
    """`pinned` is the host key that the fleet has pinned for the instance."""
    async with reading_accounts(settings, Secrets()) as accounts:
        inventory = Inventory(accounts, settings.fleet.name, SystemClock())
        listed = await inventory.find(instance_id, held=pinned is not None)
    if listed is None:
        raise InputError(
            f'The fleet "{settings.fleet.name}" has no instance {instance_id}. See `fleetwarden status`.'
        )
    async with aclosing(SshClient(settings.ssh)) as ssh:
        try:
            yield Visit(settings, ssh, listed, await ssh.identify(listed, pinned))
        except SshFailed as failure:
            raise Unavailable(f"SSH to instance {instance_id} failed. {failure.advice}") from None


async def logs_of(
    ssh: SshClient, listed: Listed, host: KnownHost, profile: Profile, redact: Redactor, lines: int
) -> dict[str, list[str] | None]:
    """By path. None is a file that does not exist. Raises SshFailed."""
    sections = await _run(ssh, listed, host, survey_script(profile, ssh.timeout / 3, logs_only=True))
    logs = read_survey(sections, profile, redact).logs
    return {profile.paths.logs[name]: log.tail[-lines:] if log else None for name, log in logs.items()}


async def _run(ssh: SshClient, listed: Listed, host: KnownHost, script: Script) -> Mapping[str, str]:
    output = await ssh.run(listed, host.fingerprint, script.text)
    if sections := script.sections(output.text):
        return sections
    if output.timed_out:
        raise SshFailed("timeout")
    raise Unavailable(
        f"Instance {listed.rental.id} lets us in, but does not run our commands. "
        "Its login may start tmux (create ~/.no_auto_tmux there), or it may lack `timeout`."
    )

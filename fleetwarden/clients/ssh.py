"""Scripts on rented hosts, over one kept connection per instance. No host can cost much time or memory."""

import asyncio
import warnings
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from fleetwarden.clients.provider import Listed, SshAddress
from fleetwarden.config.settings import SshSettings
from fleetwarden.errors import InputError, Unavailable

with warnings.catch_warnings(action="ignore"):  # it names DSA on import, which cryptography deprecates
    import asyncssh

MOST_OUTPUT = 512 * 1024
KEEPALIVE = 60  # shorter than a round, so that routers on the way keep the connection
# A fixed order, so that a host with several keys always shows the pinned one.
HOST_KEY_ALGORITHMS = ("ssh-ed25519", "ecdsa-sha2-nistp256", "rsa-sha2-512", "rsa-sha2-256")
# When addresses fail in different ways, the first of these is reported.
FAILURES = ("host_key", "auth", "timeout", "refused", "no_address")
_ADVICE = {
    "host_key": "Its host key is not the one that the fleet pinned, so it may be another machine. "
    "Nothing was sent. If the instance is to go, use `fleetwarden remove`.",
    "auth": "It refuses the key. Check ssh.key_file and ssh.user; a running controller attaches its key.",
    "timeout": "It does not answer in time. Try again, or raise ssh.timeout.",
    "refused": "It refuses the connection. Its container may still be starting.",
    "no_address": "The provider gives no address for it, so its container is not running.",
}


class SshFailed(Unavailable):
    def __init__(self, kind: str) -> None:
        super().__init__(f"SSH failed: {kind}")
        self.kind = kind

    @property
    def advice(self) -> str:
        return _ADVICE[self.kind]


@dataclass(frozen=True, slots=True)
class Output:
    text: str
    host_key: str  # the fingerprint of the host that gave it
    timed_out: bool  # the text is what had arrived by then


@dataclass(frozen=True, slots=True)
class KnownHost:
    """A host that has proved its key and let us in."""

    address: SshAddress
    public_key: str
    fingerprint: str


@dataclass(frozen=True, slots=True)
class _Link:
    connection: asyncssh.SSHClientConnection
    host_key: str
    address: SshAddress

    def known_host(self) -> KnownHost:
        key = self.connection.get_server_host_key()
        if key is None:
            raise SshFailed("host_key")
        kind, body = key.export_public_key().decode().split()[:2]
        return KnownHost(self.address, f"{kind} {body}", self.host_key)

    async def drop(self) -> None:
        self.connection.abort()
        await self.connection.wait_closed()


class _Pin(asyncssh.SSHClient):
    def __init__(self, pinned: str | None) -> None:
        self._pinned = pinned
        self.seen = ""

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.seen = key.get_fingerprint()
        return self._pinned in (None, self.seen)


class _Capture(asyncssh.SSHClientSession[bytes]):
    def __init__(self) -> None:
        self.stdout = bytearray()
        self.received = 0
        self.ended = asyncio.Event()

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        if datatype is None:
            self.stdout += data[: max(0, MOST_OUTPUT - self.received)]
        self.received += len(data)
        if self.received > MOST_OUTPUT:
            self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()


class SshClient:
    def __init__(self, settings: SshSettings) -> None:
        key = _read_key(settings.key_file)
        self.public_key: str = key.export_public_key().decode().strip()
        self.timeout = settings.timeout
        self._links: dict[int, _Link] = {}
        self._connecting: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._options = asyncssh.SSHClientConnectionOptions(
            config=None,
            username=settings.user,
            client_keys=[key],
            preferred_auth="publickey",
            agent_path=None,
            agent_forwarding=False,
            gss_host=None,
            known_hosts=([], [], []),  # nothing is trusted beforehand, so that _Pin decides
            x509_trusted_certs=None,
            server_host_key_algs=HOST_KEY_ALGORITHMS,
            encryption_algs="^aes128-gcm@openssh.com",  # the cheapest per packet
            keepalive_interval=KEEPALIVE,
        )

    async def run(self, listed: Listed, host_key: str | None, script: str) -> Output:
        """Run a script that is safe to repeat. With no `host_key`, any host is accepted. Raises SshFailed."""
        kept = self._links.get(listed.rental.id)
        link = await self._link(listed, host_key)
        try:
            capture = await self._start(link, script)
        except SshFailed:
            if link is not kept:
                raise
            link = await self._link(listed, host_key)  # the kept one had gone stale
            capture = await self._start(link, script)
        return await self._finish(link, capture)

    async def identify(self, listed: Listed, host_key: str | None) -> KnownHost:
        """Logs in, and keeps the connection for the scripts that follow. Raises SshFailed."""
        return (await self._link(listed, host_key)).known_host()

    async def identify_at(self, addresses: Sequence[SshAddress], host_key: str) -> KnownHost:
        """The same for a caller that runs no script, so the connection is dropped."""
        link = await self._connect(addresses, host_key)
        try:
            return link.known_host()
        finally:
            await link.drop()

    async def stream(self, listed: Listed, host_key: str | None, command: str) -> AsyncIterator[bytes]:
        """What a command prints, until it or the connection ends. Raises SshFailed if it cannot log in."""
        link = await self._link(listed, host_key)
        with suppress(asyncssh.Error, OSError):
            async with link.connection.create_process(
                command, encoding=None, stderr=asyncssh.STDOUT
            ) as process:
                while chunk := await process.stdout.read(MOST_OUTPUT):
                    yield chunk

    def keep_only(self, instance_ids: Collection[int]) -> None:
        for instance_id in self._connecting.keys() - set(instance_ids):
            del self._connecting[instance_id]
        for instance_id in self._links.keys() - set(instance_ids):
            self._links.pop(instance_id).connection.abort()

    async def aclose(self) -> None:
        while self._links:
            await self._links.popitem()[1].drop()

    async def _link(self, listed: Listed, host_key: str | None) -> _Link:
        instance_id = listed.rental.id
        async with self._connecting[instance_id]:
            if link := self._links.get(instance_id):
                if not link.connection.is_closed() and host_key in (None, link.host_key):
                    return link
                self._links.pop(instance_id).connection.abort()
            link = self._links[instance_id] = await self._connect(listed.ssh, host_key)
            return link

    async def _connect(self, addresses: Sequence[SshAddress], host_key: str | None) -> _Link:
        failures = ["no_address"]
        for address in addresses:
            try:
                return await self._log_in(address, _Pin(host_key), self.timeout / len(addresses))
            except asyncssh.HostKeyNotVerifiable:
                failures.append("host_key")
            except asyncssh.PermissionDenied:
                failures.append("auth")
            except TimeoutError:
                failures.append("timeout")
            except Exception:  # a stranger's server or address can raise nearly anything in the library
                failures.append("refused")
        raise SshFailed(min(failures, key=FAILURES.index))

    async def _log_in(self, address: SshAddress, pin: _Pin, seconds: float) -> _Link:
        async with asyncio.timeout(seconds):
            connection = await asyncssh.connect(
                address.host, address.port, config=None, options=self._options, client_factory=lambda: pin
            )
        return _Link(connection, pin.seen, address)

    async def _start(self, link: _Link, script: str) -> _Capture:
        """The script goes by standard input, where the host's process list does not show it."""
        command = f"timeout -k 1 {self.timeout:g} sh -s"  # it would run on after we gave up
        try:
            async with asyncio.timeout(self.timeout / 2):
                channel, capture = await link.connection.create_session(_Capture, command, encoding=None)
            channel.write(script.encode())
            channel.write_eof()
        except Exception as error:  # as in _connect
            await link.drop()
            raise SshFailed("timeout" if isinstance(error, TimeoutError) else "refused") from None
        return cast(_Capture, capture)

    async def _finish(self, link: _Link, capture: _Capture) -> Output:
        with suppress(TimeoutError):
            await asyncio.wait_for(capture.ended.wait(), self.timeout)
        timed_out = not capture.ended.is_set()
        if timed_out or capture.received > MOST_OUTPUT:
            await link.drop()
        return Output(capture.stdout.decode(errors="replace"), link.host_key, timed_out)


def new_host_key() -> str:
    """A private key, as sshd reads it."""
    return asyncssh.generate_private_key(HOST_KEY_ALGORITHMS[0]).export_private_key().decode()


def _read_key(path: Path) -> asyncssh.SSHKey:
    fix = "Set ssh.key_file to a private key without a passphrase; `ssh-keygen -t ed25519 -N ''` makes one."
    try:
        return asyncssh.read_private_key(path.expanduser())
    except OSError as error:
        raise InputError(f"The SSH key {path} cannot be read: {error.strerror}. {fix}") from None
    except ValueError as error:
        locked = "passphrase" in str(error).lower()
        problem = "is protected by a passphrase" if locked else "is not a private key"
        raise InputError(f"The SSH key {path} {problem}. {fix}") from None

"""A socket of ours that leads to one instance's loopback, under its pinned host key."""

import asyncio

import structlog

from fleetwarden.clients.openssh import ssh_arguments
from fleetwarden.clients.processes import find_program
from fleetwarden.clients.ssh import SshClient, SshFailed
from fleetwarden.domain.model.text import one_line
from fleetwarden.gateway.blueprint import Blueprint
from fleetwarden.gateway.children import Children
from fleetwarden.gateway.folder import Route

PAUSE = 2.0  # between tries
_OPTIONS = {
    "BatchMode": "yes",
    "LogLevel": "INFO",
    "ConnectTimeout": "10",
    "ExitOnForwardFailure": "yes",
    "StreamLocalBindUnlink": "yes",
    "ServerAliveInterval": "5",
    "ServerAliveCountMax": "4",
    "Ciphers": "^aes128-gcm@openssh.com",
}

log = structlog.get_logger()


class Tunnel:
    def __init__(
        self, instance_id: int, route: Route, blueprint: Blueprint, children: Children, ssh: SshClient
    ) -> None:
        self.route = route
        self.trouble = "Its tunnel is not open yet."  # if it does not answer
        self._id, self._blueprint, self._children, self._ssh = instance_id, blueprint, children, ssh
        self.task = asyncio.create_task(self._keep_open())

    async def _keep_open(self) -> None:
        while True:
            try:
                await self._hold()
            except SshFailed as failure:
                self.trouble = f"SSH failed. {failure.advice}"
            except OSError as error:
                self.trouble = f"Its tunnel cannot be opened: {error.strerror}."
            await asyncio.sleep(PAUSE)

    async def _hold(self) -> None:
        host = await self._ssh.identify_at(self.route.addresses, self.route.host_key)
        options = [f"-o{name}={value}" for name, value in _OPTIONS.items()]
        forward = f"./{self._id}:127.0.0.1:{self._blueprint.instance_port}"
        login = ssh_arguments(self._blueprint.ssh, host, self._children.folder / f"{self._id}.known")
        ssh, control = find_program("ssh"), self._children.folder / f"{self._id}.control"
        control.unlink(missing_ok=True)
        login = ["-S", control.name, *options, *login]
        async with self._children.running(ssh, "-MN", "-L", forward, *login) as tunnel:
            while tunnel.returncode is None and not control.exists():
                await asyncio.sleep(0.05)
            # Until a connection has had a terminal, sshd holds back small packets, for 40 ms each.
            async with self._children.running(ssh, "-tt", *login, "true"):
                assert tunnel.stdout
                self.trouble, last = "Its server does not answer on gateway.instance_port.", b""
                while words := await tunnel.stdout.read(4096):
                    last = words
        # A host can choose these words, so they stay out of the report.
        log.info(f"The tunnel to {self._id} has closed. {one_line(last.decode(errors='replace'))}")
        self.trouble = "Its tunnel closes, and the gateway's log says why."

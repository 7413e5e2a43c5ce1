"""A real gateway process, and stand-in servers that each have an SSH server in front."""

import asyncio
import os
import shutil
import socket
from contextlib import AsyncExitStack

import asyncssh
import httpx
import pytest
import tomlkit
from aiohttp import web

from fleetwarden.clients.provider import SshAddress
from fleetwarden.gateway.folder import Folder, Route
from tests.cli.conftest import FLEETWARDEN
from tests.openssh import free_port, make_key

KEY = "the-key-of-the-gateway"
INSTANCE_PORT = 8123
PATIENCE = 60


async def until(holds):
    async with asyncio.timeout(PATIENCE):
        while not (found := holds()):
            await asyncio.sleep(0.05)
    return found


def need_haproxy():
    if not shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("haproxy is not installed")


class _Door(asyncssh.SSHServer):
    def __init__(self, server):
        self._server = server

    def connection_made(self, connection):
        self._connection = connection
        self._server.connections.append(connection)

    def connection_requested(self, host, port, *_):
        if (host, port) != ("127.0.0.1", INSTANCE_PORT):
            return False
        return self._connection.forward_connection(host, self._server.port)


class Server:
    """/hold and /stream wait for `release`. /bad is a request that every server answers with 500."""

    def __init__(self):
        self.requests, self.connections = [], []
        self.release, self.status, self.health = asyncio.Event(), 200, 200

    async def start(self, exits, authorized_key):
        app = web.Application(client_max_size=2**25)
        app.router.add_route("*", "/{path:.*}", self._answer)
        runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        exits.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.port, key = runner.addresses[0][1], asyncssh.generate_private_key("ssh-ed25519")
        door = await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=lambda: _Door(self),
            server_host_keys=[key],
            authorized_client_keys=asyncssh.import_authorized_keys(authorized_key),
        )
        exits.callback(door.close)
        exits.callback(self.cut)
        self.route = Route((SshAddress("127.0.0.1", door.get_port()),), key.get_fingerprint(), 100.0, True)

    def cut(self):
        while self.connections:
            self.connections.pop().abort()

    async def _answer(self, request):
        if request.path == "/health":
            return web.Response(status=self.health)
        body = await request.read()
        self.requests.append(request)
        if request.path == "/hold":
            await self.release.wait()
        if request.path == "/stream":
            response = web.StreamResponse()
            await response.prepare(request)
            await response.write(b"first\n")
            await self.release.wait()
            await response.write(b"last\n")
            return response
        status = {"/bad": 500, "/missing": 404}.get(request.path, self.status)
        return web.Response(status=status, text=str(len(body)))


class Rig:
    def __init__(self, folder, exits: AsyncExitStack):
        self.path, self.exits, self.port = folder, exits, free_port()
        self.folder, self.routes, self.public_key = Folder("provers"), {}, make_key(folder / "key")
        self.client = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{self.port}",
            headers={"Authorization": f"Bearer {KEY}"},
            timeout=PATIENCE,
            trust_env=False,
        )
        exits.push_async_callback(self.client.aclose)

    def configure(self, workload=(), **gateway):
        config = {
            "workload": {"image": "example/server:1", "command": "serve", **dict(workload)},
            "ssh": {"key_file": "key"},
            "gateway": {"port": self.port, "instance_port": INSTANCE_PORT, "wait": "0.2s", **gateway},
        }
        (self.path / "fleetwarden.toml").write_text(tomlkit.dumps(config))

    async def start(self, servers=0, **settings):
        self.configure(**settings)
        started = [await self.add(number + 1) for number in range(servers)]
        self.process = await self.command("gateway")
        assert b"The gateway is at" in await self.process.stdout.readline()
        await self.reports(lambda report: len(report.workers) >= servers)
        return started

    async def command(self, *words):
        process = await asyncio.create_subprocess_exec(
            FLEETWARDEN,
            *words,
            cwd=self.path,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        self.exits.push_async_callback(_end, process)
        return process

    async def add(self, instance_id):
        server = Server()
        await server.start(self.exits, self.public_key)
        self.route(instance_id, server.route)
        return server

    def route(self, instance_id, route):
        self.routes = {id: each for id, each in {**self.routes, instance_id: route}.items() if each}
        self.folder.write_routes(self.routes)

    async def reports(self, holds):
        return await until(lambda: (report := self.folder.report()) and holds(report) and report)

    def send(self, path, **options):
        return asyncio.create_task(self.client.post(path, **options))

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


async def _end(process):
    if process.returncode is None:
        process.kill()
    await process.communicate()

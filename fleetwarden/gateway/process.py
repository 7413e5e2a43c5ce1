"""The gateway's own process. It needs no controller, no Temporal and no provider."""

import asyncio
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress

import structlog

from fleetwarden.clients.file_lock import locked
from fleetwarden.clients.processes import find_program, stop_signal
from fleetwarden.clients.ssh import SshClient
from fleetwarden.domain.model.demand import Worker
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.gateway.blueprint import Blueprint
from fleetwarden.gateway.children import Children, guarded
from fleetwarden.gateway.counts import Counts
from fleetwarden.gateway.folder import Folder, Report, Route
from fleetwarden.gateway.proxy import Proxy, Server, start_proxy
from fleetwarden.gateway.sink import sink
from fleetwarden.gateway.tunnel import Tunnel

TICK = 0.25
LOCK_WAIT = 2.0  # whoever asks whether a gateway runs holds the lock for a moment
TROUBLE_AFTER = 60.0  # without an answer. A tunnel or a server comes back sooner than that

log = structlog.get_logger()


class Gateway:
    def __init__(self, blueprint: Blueprint, children: Children, proxy: Proxy, ssh: SshClient) -> None:
        self._blueprint, self._children, self._proxy, self._ssh = blueprint, children, proxy, ssh
        self._counts = Counts(time.time())
        self._routes: Mapping[int, Route] = {}
        self._tunnels: dict[int, Tunnel] = {}
        self._servers: Mapping[int, Server] = {}
        self._fine_at: dict[int, float] = {}

    async def count(self) -> None:
        async for ending in self._proxy.endings():
            self._counts.add(ending)

    async def tick(self, folder: Folder, by_controller: bool) -> None:
        """A lost list or a full disk does not stop the traffic. The controller sees an old report."""
        if (listed := folder.routes()) is not None:
            self._routes = listed
        with suppress(OSError):
            await self._follow(self._routes)
            folder.write_report(await self._report(by_controller))

    async def _follow(self, routes: Mapping[int, Route]) -> None:
        await self._proxy.follow(routes, self._servers)
        for id in self._tunnels.keys() - routes.keys():
            self._tunnels.pop(id).task.cancel()  # requests that have no answer yet move to another instance
        for id, route in routes.items():
            if id not in self._tunnels:
                self._tunnels[id] = Tunnel(id, route, self._blueprint, self._children, self._ssh)
            self._tunnels[id].route = route

    async def _report(self, by_controller: bool) -> Report:
        (servers, in_hand), now, counts = await self._proxy.read(), time.time(), self._counts
        # Requests that wait, or that a frozen server holds, say nothing about the capacity that they need.
        counts.pass_time(now, sum(server.held for server in servers.values() if server.answers))
        for id, server in servers.items():
            before = self._servers.get(id, Server(0, False, 0, 0))
            counts.add_retries(id, max(server.retries - before.retries, 0))
            if server.answers != before.answers:
                log.info(f"Instance {id} {'answers' if server.answers else 'does not answer'}.")
        self._servers = servers
        self._fine_at = {
            id: now if server.answers or not server.weight else self._fine_at.get(id, now)
            for id, server in servers.items()
        }
        workers = {
            id: Worker(server.held, not server.weight, False, counts.successes(id), counts.errors(id))
            for id, server in servers.items()
            if server.answers or server.held
        }
        troubles = {
            id: tunnel.trouble
            for id, tunnel in self._tunnels.items()
            if now - self._fine_at.get(id, now) > TROUBLE_AFTER
        }
        waiting = max(in_hand - sum(server.held for server in servers.values()), 0)
        traffic, digest = counts.traffic(self._blueprint.url, in_hand), self._blueprint.digest
        return Report(now, digest, by_controller, workers, troubles, waiting, counts.slices(), traffic)


async def serve(blueprint: Blueprint, ready: Callable[[], None], *, by_controller: bool = False) -> None:
    """Until a signal or the folder's `stop` ends it. Requests in hand may then finish, beside a successor."""
    folder, ssh = Folder(blueprint.fleet), SshClient(blueprint.ssh)
    find_program("ssh")
    async with guarded() as children, sink(children.folder, blueprint.settings.max_body_mb):
        async with AsyncExitStack() as lock:
            await _take(folder, lock)
            proxy = await start_proxy(blueprint, children)
            gateway = Gateway(blueprint, children, proxy, ssh)
            counting = asyncio.create_task(gateway.count())
            stop = stop_signal(signal.SIGHUP)
            await gateway.tick(folder, by_controller)
            ready()
            while not (stop.is_set() or folder.stop.exists()):
                await asyncio.sleep(TICK)
                if counting.done():
                    raise Unavailable(f"HAProxy has ended, with the code {await proxy.process.wait()}.")
                await gateway.tick(folder, by_controller)
            proxy.process.send_signal(signal.SIGUSR1)
            await asyncio.sleep(TICK)  # for it to let go of the port
        stop.clear()
        if not counting.done():
            log.info("Finishing the requests in hand. Interrupt again to leave now.")
        await asyncio.wait([counting, asyncio.create_task(stop.wait())], return_when=asyncio.FIRST_COMPLETED)


async def _take(folder: Folder, lock: AsyncExitStack) -> None:
    try:
        folder.make()
        async with asyncio.timeout(LOCK_WAIT):
            await lock.enter_async_context(locked(folder.lock))
    except TimeoutError:
        raise InputError("This fleet's gateway runs already. `fleetwarden gateway --stop` ends it.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder.path}: {error.strerror}. Set FLEETWARDEN_HOME.") from None
    folder.stop.unlink(missing_ok=True)
    folder.report_file.unlink(missing_ok=True)

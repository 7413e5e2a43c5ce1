"""One instance's container. As at vast.ai, an order is accepted at once and carried out afterwards."""

import asyncio
import io
import tarfile
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleetwarden.sim.containers.engine import Engine, EngineFailed
from fleetwarden.sim.containers.tunnel import Tunnel
from fleetwarden.sim.loopback import LOOPBACK

LAUNCHER = "/.vast/launch"
STOP_SECONDS = "10"
LOG_LINES = "20000"
LOOK_PATIENCE = 3.0
# Docker grants both by default, and some versions of Podman do not. sshd needs them.
CAPABILITIES = ("--cap-add", "AUDIT_WRITE", "--cap-add", "SYS_CHROOT")
# The engine's word for a state, and vast.ai's. Any other is a container that has ended.
STATUSES = {"running": "running", "paused": "frozen", "created": "created", "configured": "created"}


@dataclass(frozen=True, slots=True)
class ContainerState:
    status: str  # in vast.ai's words
    error: str = ""
    ports: dict[str, int] = field(default_factory=dict)  # the outer port, by a name like "22/tcp"


@dataclass(frozen=True, slots=True)
class Blueprint:
    image: str
    command: Sequence[str]  # in place of the image's entrypoint
    env: Mapping[str, str]
    ports: Collection[str]
    files: Mapping[str, str]
    options: Sequence[str] = ()
    erased: bool = False  # at each start, but for its volume
    volume: str = ""


class InstanceContainer:
    def __init__(
        self, engine: Engine, name: str, blueprint: Blueprint, report: Callable[[str], None]
    ) -> None:
        self.name = name
        self.wanted_on = False
        self._engine = engine
        self._blueprint = blueprint
        self._report = report
        self._keys: list[str] = []
        self._exists = self._has_run = False
        self._error = ""
        self._passing: str | None = None  # the status to show while an order is carried out
        self._seen = ContainerState("loading")
        self._looking: asyncio.Task[None] | None = None
        self._last_order: asyncio.Task[None] | None = None
        self._tunnel: asyncio.Task[None] | None = None

    def create(self, tunnel: Tunnel, reach: Collection[int]) -> None:
        """`reach` are the ports of this machine that the container gets as its own."""
        blueprint = self._blueprint

        async def work() -> None:
            if blueprint.volume:  # a container that never runs holds it, and takes it along when it goes
                own = ("--name", f"{self.name}-volume", "--volume", blueprint.volume, *blueprint.options)
                await self._engine.run("create", "--pull=never", *own, "--", blueprint.image, "true")
            await self._make()

        self._order(work, "loading")
        self._tunnel = asyncio.create_task(tunnel.keep_open(lambda: self.state.ports.get("22/tcp"), reach))

    def start(self, showing: str = "loading") -> None:
        self.wanted_on = True
        if self._blueprint.erased and self._has_run:
            self._order(self._make, showing)
        self._has_run = True
        self._command("start", showing=showing)

    def stop(self) -> None:
        self.wanted_on = False
        self._command("stop", "-t", STOP_SECONDS)

    def restart(self) -> None:
        # Not the engine's own `restart`, with which Podman can find the ports still taken.
        self._command("stop", "-t", STOP_SECONDS, showing="rebooting")
        self.start("rebooting")

    def destroy(self) -> None:
        if self._tunnel:
            self._tunnel.cancel()

        async def work() -> None:
            if self._exists:
                await self._engine.remove(self.name)
                self._exists = False
                await self._engine.remove(*[f"{self.name}-volume"] if self._blueprint.volume else ())

        self._order(work)

    def attach_key(self, key: str) -> bool:
        if key in self._keys:
            return False
        self._keys.append(key)

        async def work() -> None:
            if self._exists:
                await self._put({"/.vast/keys": "".join(f"{key}\n" for key in self._keys)})
                if (await self._look()).status == "running":
                    await self._engine.run("exec", self.name, "/bin/sh", LAUNCHER, "keys")

        self._order(work)
        return True

    @property
    def state(self) -> ContainerState:
        return ContainerState(self._passing) if self._passing else self._seen

    async def refresh(self) -> None:
        """An engine that is building an image can take minutes to answer. The last state then stands."""
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look_between_orders())
        await asyncio.wait([self._looking], timeout=LOOK_PATIENCE)

    async def log(self) -> str:
        try:
            return await self._engine.run("logs", "--tail", LOG_LINES, self.name, with_errors=True)
        except EngineFailed as failed:
            return self._error or failed.reason

    async def settled(self) -> None:
        """Waits until the orders so far have been carried out."""
        if self._last_order:
            await asyncio.shield(self._last_order)

    async def _look_between_orders(self) -> None:
        """A look during an order is dropped, since halfway through a restart the container has exited."""
        order = self._last_order
        if order and order.done():
            seen = await self._look()
            if order is self._last_order:
                self._seen = seen

    async def _look(self) -> ContainerState:
        if not self._exists:  # as at vast.ai, an image that cannot be pulled stays "loading"
            return ContainerState("loading", self._error)
        try:
            found = await self._engine.inspect(self.name)
        except EngineFailed as failed:  # removed by hand, or the engine is down
            return ContainerState("offline", failed.reason)
        status = STATUSES.get(found["State"]["Status"], "exited")
        if status not in ("running", "frozen"):
            return ContainerState(status, self._error)
        published = found["NetworkSettings"]["Ports"] or {}
        return ContainerState(
            status, "", {name: int(outer[0]["HostPort"]) for name, outer in published.items() if outer}
        )

    async def _make(self) -> None:
        blueprint = self._blueprint
        if self._exists:
            await self._engine.remove(self.name)
        await self._engine.run(
            *(
                "create",
                "--pull=never",
                "--name",
                self.name,
                "--user",
                "0:0",
                *CAPABILITIES,
                *blueprint.options,
            ),
            *(["--volumes-from", f"{self.name}-volume"] if blueprint.volume else []),
            *(f"--publish={LOOPBACK}::{port}" for port in blueprint.ports),
            *("--env-file", "/dev/stdin", "--entrypoint", blueprint.command[0], "--", blueprint.image),
            *blueprint.command[1:],
            stdin="".join(f"{name}={value}\n" for name, value in blueprint.env.items()).encode(),
        )
        self._exists = True
        await self._put(blueprint.files)

    async def _put(self, files: Mapping[str, str]) -> None:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path, text in files.items():
                entry = tarfile.TarInfo(path.lstrip("/"))
                entry.size, entry.mode = len(text.encode()), 0o600
                archive.addfile(entry, io.BytesIO(text.encode()))
        await self._engine.run("cp", "-", f"{self.name}:/", stdin=packed.getvalue())

    def _command(self, verb: str, *options: str, showing: str | None = None) -> None:
        async def work() -> None:
            if not self._exists:
                return
            if (await self._look()).status == "frozen":  # an engine neither stops nor starts a paused one
                await self._engine.run("unpause", self.name)
            await self._engine.run(verb, *options, self.name)
            self._error = ""

        self._order(work, showing)

    def _order(self, work: Callable[[], Awaitable[None]], showing: str | None = None) -> None:
        earlier = self._last_order
        self._passing = showing or self._passing

        async def in_turn() -> None:
            if earlier:
                await earlier
            try:
                await work()
            except EngineFailed as failed:
                self._error = failed.reason
                self._report(f"{self.name}: {failed}")
            seen = await self._look()
            if self._last_order is asyncio.current_task():
                self._seen, self._passing = seen, None

        self._last_order = asyncio.create_task(in_turn())

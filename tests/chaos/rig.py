"""Real fleetwarden processes, with a home of their own, against a simulation in this process."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from pathlib import Path

import tomlkit
from aiohttp import web
from temporalio.client import Client

from fleetwarden.clients.file_lock import is_locked_exclusively
from fleetwarden.clients.temporal.cli import find_cli
from fleetwarden.clients.temporal.payloads import data_converter
from fleetwarden.clients.temporal.runtime import runtime
from fleetwarden.config.settings import load_settings
from fleetwarden.domain.model.market import label_for
from fleetwarden.domain.model.units import HOUR
from fleetwarden.sim.servers import API_KEY
from workflows.control import fleet_handle
from workflows.fleet import FleetWorkflow

ROOT = Path(__file__).parents[2]
PATIENCE = 150.0  # a hang, even on a loaded machine


class Stuck(AssertionError):
    pass


async def until(condition, what, patience=PATIENCE):
    try:
        async with asyncio.timeout(patience):
            while not condition():
                await asyncio.sleep(0.02)
    except TimeoutError:
        raise Stuck(f"Waited {patience:g} s for {what}.") from None


class Rig:
    def __init__(self, simulation, folder, environment):
        self.simulation = simulation
        self.folder = folder
        self.home = folder / "home"
        self.config = folder / "fleetwarden.toml"
        self.settings = load_settings(self.config)
        self.beats = []  # when the fleet's heartbeat address heard of a finished round
        self.processes = []
        self._killed = set()
        self._environment = environment | {"FLEETWARDEN_HOME": str(self.home)}

    @property
    def rounds(self):
        return len(self.beats)

    @property
    def longest_silence(self):
        return max((later - earlier for earlier, later in pairwise(self.beats)), default=0.0)

    @property
    def alive(self):
        """Oldest first."""
        return [process for process in self.processes if process.poll() is None]

    @property
    def crashed(self):
        return [p for p in self.processes if p.poll() not in (None, 0) and p.pid not in self._killed]

    @property
    def server_is_up(self):
        return self.home.exists() and is_locked_exclusively(self.home / "server.lock")

    @property
    def server_pid(self):
        """None if none is running. While its lock is held, the recorded pid is the server's."""
        with suppress(FileNotFoundError):
            return self._server()["pid"] if self.server_is_up else None
        return None

    def rent(self, count, age=6 * HOUR):
        """Instances that an earlier run left behind. The default age has them serving."""
        simulation, nodes = self.simulation, []
        offers = sorted(simulation.world.market.offers.values(), key=lambda o: o.host.price_per_hour)
        for offer in [o for o in offers if not simulation.world.market.machines[o.host.machine_id].broken]:
            if len(nodes) < count:
                label = label_for(self.settings.fleet.name, f"earlier{offer.id}")
                nodes.append(simulation.world.rent(offer.id, label, age=age))
                simulation.hosts.attach_key(nodes[-1].id, simulation.public_key)
        assert len(nodes) == count, "the market is too small"
        return nodes

    def start(self, *arguments, module="starter", root=ROOT):
        """`root` holds the code to run."""
        with self._log(len(self.processes)).open("wb") as log:
            process = subprocess.Popen(
                self._line(module, arguments or ["run"]),
                cwd=root,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process

    def output_of(self, process):
        return self._log(self.processes.index(process)).read_text()

    def is_serving(self, process):
        return "Running fleet-" in self.output_of(process)

    async def command(self, *arguments):
        return await asyncio.to_thread(
            subprocess.run,
            self._line("starter", arguments),
            cwd=ROOT,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def kill(self, *processes):
        for process in processes:
            self._killed.add(process.pid)
            process.kill()
            process.wait()

    def kill_server(self):
        """False if none was running."""
        return self.signal_server(signal.SIGKILL)

    def signal_server(self, number):
        with suppress(ProcessLookupError):
            if pid := self.server_pid:
                os.kill(pid, number)
                return True
        return False

    async def next_round(self, count=1):
        awaited = self.rounds + count
        while self.rounds < awaited:
            seen = self.rounds
            await until(lambda seen=seen: self.rounds > seen, f"a round after round {seen}")

    async def client(self):
        """A guest of the server, which neither starts it nor keeps it alive."""
        address = self._environment.get("TEMPORAL_ADDRESS") or self._server()["address"]
        return await Client.connect(address, data_converter=data_converter, runtime=runtime())

    async def handle(self):
        return fleet_handle(await self.client(), self.settings.fleet)

    async def state(self):
        return await (await self.handle()).query(FleetWorkflow.state)

    def _server(self):
        return json.loads((self.home / "server.json").read_text())

    def _log(self, number):
        return self.folder / f"process-{number}.log"

    def _line(self, module, arguments):
        return [sys.executable, "-m", module, *map(str, arguments), "--config", str(self.config)]


@asynccontextmanager
async def rigged(simulation, folder, environment=(), **config):
    """Keyword arguments are sections of the configuration, laid over the simulation's own."""

    async def beat(_):
        rig.beats.append(time.monotonic())
        return web.Response()

    async with listening(web.get("/", beat)) as heartbeat_url:
        layers = (simulation.config, config, {"alerts": {"heartbeat_url": heartbeat_url}})
        sections = {}
        for layer in layers:
            for name, values in layer.items():
                sections.setdefault(name, {}).update(values)
        sections.pop("runpod", None)  # the earlier releases that some tests start would refuse it
        (folder / "fleetwarden.toml").write_text(tomlkit.dumps(sections))
        # Nothing else is inherited: whoever runs this may have a real account in their environment.
        basics = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ}
        cli = await find_cli(lambda text: sys.stderr.write(f"{text}\n"))
        ours = {"VAST_API_KEY": API_KEY, "FLEETWARDEN_TEMPORAL_CLI": str(cli)}
        rig = Rig(simulation, folder, basics | ours | dict(environment))
        try:
            yield rig
        finally:
            rig.kill(*rig.alive)
            rig.kill_server()


@asynccontextmanager
async def listening(*routes):
    """A web server on loopback. Gives its address."""
    app = web.Application(client_max_size=2**26)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()

"""`simulate`: the simulated providers on the real clock, with made-up hosts or with real containers."""

import asyncio
import signal
import time
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from fleetwarden.cli.options import DEFAULT_CONFIG, JsonOption
from fleetwarden.clients.processes import stop_signal
from fleetwarden.config.demand import DemandSettings
from fleetwarden.config.settings import Settings, load_settings
from fleetwarden.config.writer import commented_file, plain_file, write_new
from fleetwarden.console import print_json, say, tell
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.errors import InputError
from fleetwarden.evaluation.scenario import Scene
from fleetwarden.profiles import load_profile
from fleetwarden.providers.launch import host_requirements
from fleetwarden.sim.containers.account import ContainerAccount
from fleetwarden.sim.containers.engine import find_engine
from fleetwarden.sim.containers.image import check_image, gpu_options
from fleetwarden.sim.containers.market import world_for
from fleetwarden.sim.containers.pods import ContainerPods
from fleetwarden.sim.containers.runs import SimulatorRun, new_run
from fleetwarden.sim.containers.site import Containers
from fleetwarden.sim.loopback import LOOPBACK
from fleetwarden.sim.runpod.server import RunPodServer
from fleetwarden.sim.servers import API_KEY, new_ssh_key, serve
from fleetwarden.sim.vast.server import VastServer
from fleetwarden.sim.world.clock import WallClock
from fleetwarden.sim.world.engine import OUTBID_EVERY, World, steady
from fleetwarden.sim.world.pools import Pools

STARTUP_SCALE = 1 / 60
TARGET_PER_HOUR = 200
POD_PRICES = 0.6  # so that some pods rank beside the containers of the other provider
QUICK_SAFETY = {"surplus_after": "30s", "surplus_after_starting": "60s", "long_stopped": "60s"}
MARK = "# Written by `fleetwarden simulate`, which replaces this file each time it starts.\n"
USUAL_PORTS = {"redis": 6379, "rediss": 6379, "postgres": 5432, "postgresql": 5432}
WRITTEN_CONFIG = Path("simulator.toml")


def simulate(
    config: Annotated[
        Path | None,
        typer.Option(
            "--config",
            metavar="FILE",
            help="Where to write settings that point at it (simulator.toml). "
            "With --containers, the file whose workload and demand it serves (fleetwarden.toml).",
        ),
    ] = None,
    as_json: JsonOption = False,
    containers: Annotated[
        bool,
        typer.Option(
            "--containers", help="Make each instance a real container of your image. Writes simulator.toml."
        ),
    ] = False,
    engine: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="With --containers: podman or docker. Unset is the first that works."
        ),
    ] = None,
    reach: Annotated[
        list[int] | None,
        typer.Option(
            metavar="PORT",
            min=1,
            max=65535,
            help="With --containers: a port of this machine that they reach as 127.0.0.1:PORT. "
            "That of the demand source is included. Repeat it for more.",
        ),
    ] = None,
) -> None:
    """Serve a simulated vast.ai and RunPod, to try the other commands on."""
    if containers:
        asyncio.run(serve_containers(config or DEFAULT_CONFIG, WRITTEN_CONFIG, engine, reach or [], as_json))
    elif engine or reach:
        raise InputError(
            f"--{'engine' if engine else 'reach'} is for containers. Add --containers, or leave it out."
        )
    else:
        asyncio.run(serve_simulator(config or WRITTEN_CONFIG, as_json))


async def serve_simulator(config: Path, as_json: bool) -> None:
    world = World(
        1,
        steady(TARGET_PER_HOUR),
        start=time.time(),
        faults=False,
        startup_scale=STARTUP_SCALE,
        outbid_every=OUTBID_EVERY * STARTUP_SCALE,
    )
    world.outbid_for *= STARTUP_SCALE
    # Each world is new, so it gets a new fleet, whose history cannot mix with a real fleet's.
    name = f"sim-{uuid.uuid4().hex[:4]}"
    first, second, dead = Scene(world, name).rent([3 * HOUR] * 3)
    dead.dies_at = world.now - 40 * MINUTE
    with TemporaryDirectory(prefix="fleetwarden-") as folder:
        async with serve(world, WallClock(world), Path(folder), request_gaps=False) as simulation:
            stop, url = stop_signal(), simulation.vast.url
            simulation.attach_key(first, second, dead)
            sections: dict[str, dict[str, Any]] = simulation.config | {
                "fleet": {"name": name, "round_interval": "10s"},
                "limits": {"launch_window": "30s"},
                "demand": {"source": "fixed", "target_per_hour": TARGET_PER_HOUR},
                "diagnosis": {"sample_gap": "2s"},
                "safety": QUICK_SAFETY,
            }
            _write_config(config, commented_file(sections))
            if as_json:
                print_json(_document(name, url, config) | {"instances": list(world.nodes)})
            else:
                say(f"A simulated vast.ai is at {url}. Startups take minutes here, not hours.")
                say(f"Instances {first.id} and {second.id} work, and {dead.id} is dead.")
                say(_next_steps(config))
                say("Ctrl-C ends the simulator.")
            await stop.wait()


async def serve_containers(
    source: Path, written: Path, engine_name: str | None, reach: list[int], as_json: bool
) -> None:
    settings = load_settings(source)
    image = settings.workload.image
    needs = host_requirements(settings, load_profile(settings.workload.profile))
    if written.exists() and not _is_simulators(written):
        raise InputError(f"{written} exists, and the simulator did not write it. Rename or remove it.")
    reach = sorted({*reach, *_local_ports(settings.demand)})
    engine = await find_engine(engine_name)
    stop = stop_signal(signal.SIGHUP)  # the terminal was closed
    async with new_run(engine, tell) as run:
        await check_image(engine, run, image)
        gpu = await gpu_options(engine, run, image, tell)
        world = world_for(needs, time.time())
        clock, site = WallClock(world), Containers(engine, run, gpu, tell, reach)
        account = ContainerAccount(world, needs, site)
        vast = VastServer(world, clock, API_KEY, request_gaps=False, account=account)
        runpod = RunPodServer(
            ContainerPods(world, Pools(world, price_factor=POD_PRICES), site), clock, API_KEY
        )
        try:
            url = await vast.start()
            rehearsal = _rehearsal(settings, run, url) | {"runpod": {"url": await runpod.start()}}
            _write_config(written, f"{plain_file(rehearsal, {})}\n")
            if as_json:
                containers = {
                    "instances": [],
                    "engine": engine.name,
                    "gpu": bool(gpu),
                    "container_label": run.label,
                    "container_prefix": run.container_name(""),
                }
                print_json(_document(rehearsal["fleet"]["name"], url, written) | containers)
            else:
                say(f"A simulated vast.ai is at {url}.")
                say(f"Each instance is a {engine.name} container of {image}.")
                say("The containers share the GPUs of this machine." if gpu else "They have no GPU.")
                for port in reach:
                    say(f"They reach port {port} of this machine as 127.0.0.1:{port}.")
                say("The demand is your own, and the workers take real jobs from any queue in reach.")
                say(_next_steps(written))
                say("Ctrl-C ends the simulator and removes its containers.")
            await stop.wait()
        finally:
            await vast.aclose()
            await runpod.aclose()
            await site.settled()


def _rehearsal(settings: Settings, run: SimulatorRun, url: str) -> dict[str, Any]:
    """The user's workload, demand, limits and planner. Their model and alerts are for the real fleet."""
    own = settings.model_dump(mode="json", exclude_unset=True)
    return {
        "fleet": {"name": f"sim-{run.id}", "round_interval": "10s", "providers": settings.fleet.providers},
        "limits": {"max_instances": 4, "launch_window": "30s"} | own.get("limits", {}),
        "demand": own.get("demand") or {"source": "fixed", "min_instances": 1},
        "planner": own.get("planner", {}),
        "vast": {"url": url, "request_gaps": False},
        "workload": own["workload"],
        "ssh": {"key_file": str(new_ssh_key(run.folder)[0])},
        "diagnosis": {"sample_gap": "5s"},
        "safety": QUICK_SAFETY,
    } | ({"gateway": own["gateway"]} if settings.gateway else {})


def _local_ports(demand: DemandSettings) -> list[int]:
    """The demand source's port, if it is on this machine. Workers usually take their jobs from there too."""
    url = urlsplit(demand.url or "")
    host, port = url.hostname, url.port or USUAL_PORTS.get(url.scheme)
    if demand.source == "curio":
        host, port = demand.curio.host, demand.curio.port
    return [port] if port and host in ("localhost", LOOPBACK) else []


def _is_simulators(config: Path) -> bool:
    return config.is_file() and config.read_bytes().startswith(MARK.encode())


def _write_config(config: Path, text: str) -> None:
    """It replaces only a file that the simulator wrote."""
    if _is_simulators(config):
        config.unlink()
    write_new(config, MARK + text)


def _document(fleet_name: str, url: str, config: Path) -> dict[str, object]:
    return {"fleet": fleet_name, "url": url, "api_key": API_KEY, "config": str(config)}


def _next_steps(config: Path) -> str:
    return (
        f"In another terminal:\n\n  export VAST_API_KEY={API_KEY} RUNPOD_API_KEY={API_KEY}\n"
        f"  fleetwarden run --config {config}\n\nRunPod is simulated too, if fleet.providers names it."
    )

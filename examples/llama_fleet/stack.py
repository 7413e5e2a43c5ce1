"""Starts the processes of the run, as a person would in two terminals: the simulator, and `run`."""

import secrets
import socket
from typing import Any

import tomlkit

from examples.llama_fleet.prepare import MODEL_IN_IMAGE
from examples.llama_fleet.users import BUSY_SHARE, Users
from examples.terminal import Terminal
from fleetwarden.sim.containers.engine import Engine

USERS_PER_INSTANCE = 2  # few, since all the instances share this machine's cores
WORKLOAD_ENV = {
    "MODEL": MODEL_IN_IMAGE,
    "LLAMA_ARGS": "-t 1 -c 2048 -fit off",
    "RETRY_SECONDS": "2",
    "BENCH_TOKENS": "0",
}
# Laid over what the simulator writes. Times that are minutes in a real fleet are seconds here.
SETTINGS: dict[str, dict[str, Any]] = {
    "fleet": {"round_interval": "4s"},
    "limits": {"max_instances": 6, "launch_window": "10s"},
    "diagnosis": {"sample_gap": "5s"},
    "planner": {"stop_idle": False},
    "safety": {"surplus_after": "20s", "cordon_delay": "1s"},
}


async def start_stack(terminal: Terminal, engine: Engine, image: str) -> Users:
    key = terminal.env["FLEETWARDEN_GATEWAY_KEY"] = secrets.token_hex(16)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    expect = {"boot": "20s", "resume": "15s", "warmup": "0s", "download_gb": 0}
    config = {
        "workload": {"profile": "profile.toml", "image": image, "env": WORKLOAD_ENV, "jobs_per_hour": 14400},
        "gateway": {"port": port, "concurrency": USERS_PER_INSTANCE * BUSY_SHARE},
    }
    (terminal.folder / "profile.toml").write_text(tomlkit.dumps({"extends": "llamacpp", "expect": expect}))
    (terminal.folder / "fleetwarden.toml").write_text(tomlkit.dumps(config))
    await terminal.simulate(engine)
    terminal.edit(SETTINGS)
    terminal.exits.push_async_callback(terminal.ask, "gateway", "--stop")
    await terminal.run_fleet()
    users = Users(f"http://127.0.0.1:{port}", key)
    terminal.exits.push_async_callback(users.aclose)
    return users

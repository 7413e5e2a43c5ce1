"""The short files that `init` writes. `fleetwarden config` prints every other setting."""

import tomlkit

from fleetwarden.profiles import Profile

_FILE = """\
# Secrets come from the environment alone. `fleetwarden config` prints every setting.
[fleet]
name = "{name}"

[workload]
image = {image}
{workload}
[limits]
budget_per_hour = 2.0  # dollars
max_instances = 4
canary = true  # a new image gets one instance until that has served
"""
_COMMAND = """\
command = "celery -A app worker"  # SIGTERM must make it finish its jobs and exit
gpu_memory_gb = 24
jobs_per_hour = 600  # a first guess, for one instance

[demand]
source = "redis"
url = "redis://127.0.0.1:6379/0"
queue = "celery"

[planner]
max_wait = "10m"  # how long a job may wait before it starts
on_time = 0  # keep no idle instance in reserve for later jobs
"""
_FIXED = """
[demand]
target_per_hour = {rate:.0f}  # {unit}s
"""
_GATEWAY = """
[gateway]
port = 8400  # clients send FLEETWARDEN_GATEWAY_KEY as their API key

[demand]
source = "gateway"
min_instances = 0  # with 1, no request has to wait for a startup
"""
# Each server's image has a fixed tag, since a new build may reword the lines that its profile reads.
_IMAGES = {
    "cuzk": "example/prover:1",
    "llamacpp": "ghcr.io/ggml-org/llama.cpp:server-cuda-b9246",
    "vllm": "vllm/vllm-openai:v0.35.0",
}
_SERVERS = {
    "llamacpp": 'env = { MODEL = "ggml-org/Qwen3-8B-GGUF:Q4_K_M" }\n',
    "vllm": 'env = { MODEL = "Qwen/Qwen3-8B" }\n',
}


def first_file(profile: Profile, named: str | None, image: str | None) -> str:
    """`named` is what workload.profile should say, if anything."""
    rate, unit = profile.expect.rate_by_ram[0][1], profile.expect.unit
    workload = f"profile = {_quoted(named)}\n" if named else ""
    if named in _SERVERS:
        workload += _SERVERS[named] + _GATEWAY
    else:
        workload += (
            _COMMAND if profile.runs_command else _FIXED.format(rate=rate, unit=" ".join(unit.split()))
        )
    return _FILE.format(
        name="provers" if named == "cuzk" else "workers",
        image=_quoted(image or _IMAGES.get(named or "", "example/worker:1")),
        workload=workload,
    )


def _quoted(text: str) -> str:
    return tomlkit.item(text).as_string()

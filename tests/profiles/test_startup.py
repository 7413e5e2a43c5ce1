"""The start-up scripts, read by the real probe."""

import asyncio
import getpass
import os
import re
import shutil
import signal
import subprocess
import tomllib
from pathlib import Path

import pytest

from fleetwarden.profiles import built_in_names, load_profile
from tests.openssh import free_port, make_key, openssh
from tests.profiles.container import container_for

DOCS = (Path(__file__).parents[2] / "docs" / "instances.md").read_text()


@pytest.fixture
async def box(tmp_path):
    async with container_for(tmp_path, "cuzk") as container:
        yield container


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
@pytest.mark.parametrize("name", built_in_names())
def test_the_script_passes_shellcheck(name):
    script = load_profile(name).onstart
    checked = subprocess.run(["shellcheck", "-"], input=script, text=True, capture_output=True)
    assert (checked.returncode, checked.stdout) == (0, "")


async def test_the_probe_reads_each_phase_and_a_restart_repeats_no_finished_step(box):
    box.touch("hold_download", "hold_benchmark")
    box.start()
    await box.logged("[#082c13")
    probe = await box.probe()
    assert (probe.phase, probe.warning, round(probe.downloaded_gb)) == ("registered", None, 29)

    box.remove("hold_download")
    await box.logged("=== Batch Benchmark")
    probe = await box.probe()
    assert (probe.phase, probe.daemon_up, probe.bench_rate) == ("params_done", True, None)

    box.remove("hold_benchmark")
    await box.logged("curio run", log="calls")
    probe = await box.probe()
    assert (probe.serving, probe.bench_rate, probe.completed, probe.warning) == (True, 67.5, 7, None)

    await box.stop()
    box.touch("hold_daemon")
    box.start()
    await box.logged("started cuzk-daemon", times=2)
    assert (await box.probe()).phase == "bench_done"
    box.remove("hold_daemon")
    await box.logged("curio run", times=2, log="calls")
    assert (await box.probe()).serving
    assert (box.read("calls").count("fetch-params"), box.read("calls").count("cuzk-bench")) == (1, 2)
    assert box.read("password_seen") == "for-instances\n"
    assert "from-a-layer" not in box.read("entrypoint.log")


async def test_each_failed_step_says_why_and_holds_back_the_next_until_it_passes(box):
    box.touch("no_route", "bad_download", "bad_benchmark")
    (box.bin / "cuzk-bench").rename(box.folder / "away")
    box.start()
    await box.logged("cuzk-bench: command not found")

    (box.folder / "away").rename(box.bin / "cuzk-bench")
    await box.logged("way home failed: ERROR: dial tcp: connect: no route to host", times=2)
    assert (await box.probe()).warning == "way_home"
    assert "fetch-params" not in box.read("calls")

    box.remove("no_route")
    await box.logged("fetch attempt 2 failed")
    assert "parameter and key-fetching complete" in box.read("entrypoint.log")
    assert box.read("phase") == "registered\n"

    box.remove("bad_download")
    await box.logged("benchmark failed:   [1/1] FAILED", times=2)
    probe = await box.probe()
    assert (probe.phase, probe.bench_rate, bool(probe.warning)) == ("params_done", None, True)
    assert "curio run" not in box.read("calls")

    box.remove("bad_benchmark")
    await box.logged("started curio")


async def test_curio_is_restarted_and_never_runs_without_the_daemon(box):
    box.start()
    await box.logged("started curio")
    os.kill(int(box.read("curio.pid")), signal.SIGKILL)
    await box.logged("started curio", times=2)
    box.touch("hold_daemon")
    os.kill(int(box.read("cuzk-daemon.pid")), signal.SIGTERM)
    await box.logged("started cuzk-daemon", times=2)
    await box.logged("curio exited", times=2)
    await box.probe()
    assert not (box.folder / "curio.pid").exists()
    box.remove("hold_daemon")
    await box.logged("started curio", times=3)


async def test_each_instance_has_its_own_name_and_listen_address(box):
    ids = (7001, 7001 + 250**3, 7002)
    for count, instance_id in enumerate(ids, 1):
        box.start(instance_id)
        await box.logged("curio run", times=count, log="calls")
        await box.stop()
    names, addresses = zip(*re.findall(r"--name (\S+) --listen (127\.\S+)", box.read("calls")), strict=True)
    assert names == tuple(f"C.{instance_id}" for instance_id in ids)
    assert len(set(addresses)) == len(ids)


@pytest.mark.parametrize(
    ("file", "limit"), [("memory.max", 2**30), ("memory/memory.limit_in_bytes", 2**30), ("memory.max", "max")]
)
async def test_the_memory_budget_follows_the_cgroup_or_else_the_host(box, file, limit):
    (box.folder / "memory").mkdir()
    (box.folder / file).write_text(f"{limit}\n")
    box.start(env={"MEMORY_PERCENT": "1000"})  # so that a small machine's figures differ in whole GiB
    await box.logged("started cuzk-daemon")
    available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if limit == "max" else limit
    assert tomllib.loads(box.read("cuzk.toml"))["memory"]["total_budget"] == f"{available * 10 // 2**30}GiB"


async def test_the_hook_is_run_until_it_opens_the_way_home(box):
    box.touch("no_route")
    box.start(connect_hook='cd "$STATE_DIR"\n[ -e tried ] && rm no_route || ! touch tried')
    await box.logged("way home is open")


async def test_the_probe_reads_each_phase_of_vllm(tmp_path):
    async with container_for(tmp_path, "vllm") as box:
        box.touch("hold_download", "hold_daemon")
        box.start(env={"MODEL": "example/model", "VLLM_ARGS": "--max-model-len 8192"})
        await box.logged("downloading the model")
        assert (await box.probe()).phase == "downloading"
        box.remove("hold_download")
        await box.logged("--max-model-len 8192", log="calls")
        assert (await box.probe()).phase == "loading"
        box.remove("hold_daemon")
        await box.logged("running", log="phase")
        probe = await box.probe()
        assert (probe.serving, probe.completed) == (True, 5)


@pytest.fixture
async def services():
    """Two ports that greet: the database's, and one that the bastion must keep out of reach."""

    def greet(_, writer):
        writer.write(b"hello\n")
        writer.close()

    async with (
        await asyncio.start_server(greet, "127.0.0.1", 0) as database,
        await asyncio.start_server(greet, "127.0.0.1", 0) as other,
    ):
        yield [f"127.0.0.1:{server.sockets[0].getsockname()[1]}" for server in (database, other)]


@pytest.fixture
def bastion(tmp_path, services):
    """Set up with the lines in the docs."""
    line = re.search(r"^restrict,.*", DOCS, re.MULTILINE)[0].replace("10.0.0.5:5433", services[0])
    match = re.search(r"^Match User[^`]*", DOCS, re.MULTILINE)[0].replace("fleetwarden", getpass.getuser())
    authorized = line.replace("PUBLIC_KEY", make_key(tmp_path / "tunnel_key"))
    with openssh(tmp_path / "bastion", authorized, match) as server:
        yield server


def start_with_tunnel(box, bastion, host_key, services):
    """Returns the near end of a second forward, to the service that is out of bounds."""
    near_end = free_port()
    tunnel = {"host": "127.0.0.1", "port": bastion.port, "user": getpass.getuser(), "host_key": host_key}
    box.start(
        tunnel=tunnel | {"database": services[0]},
        tunnel_key=(box.folder.parent / "tunnel_key").read_text(),
        env={"CURIO_DB_PORT": str(free_port()), "TUNNEL_FORWARDS": f"{near_end}:{services[1]}"},
    )
    return near_end


async def test_the_tunnel_reaches_the_database_alone_and_reopens(box, bastion, services):
    near_end = start_with_tunnel(box, bastion, bastion.host_key, services)
    await box.logged("way home is open")
    reader, writer = await asyncio.open_connection("127.0.0.1", near_end)
    assert await reader.read() == b""
    writer.close()
    await box.logged("administratively prohibited")
    os.kill(int(box.read("tunnel.pid")), signal.SIGTERM)
    await box.logged("Accepted publickey", times=2, log=bastion.log)


async def test_a_bastion_with_another_host_key_is_not_logged_in_to(box, bastion, services, tmp_path):
    start_with_tunnel(box, bastion, make_key(tmp_path / "another"), services)
    await box.logged("Host key verification failed")
    await box.logged("way home failed")
    assert bastion.logins() == 0


def test_the_tunnel_key_can_neither_run_a_command_nor_listen(bastion, services, tmp_path):
    (tmp_path / "known").write_text(f"[127.0.0.1]:{bastion.port} {bastion.host_key}\n")
    ssh = ["ssh", "-F", "none", "-i", tmp_path / "tunnel_key", "-p", str(bastion.port)]
    ssh += [f"-oUserKnownHostsFile={tmp_path}/known", "-oExitOnForwardFailure=yes", "-oIdentitiesOnly=yes"]
    command = subprocess.run([*ssh, "127.0.0.1", "echo ran"], capture_output=True, timeout=30)
    listen = subprocess.run([*ssh, "-NR", f"0:{services[0]}", "127.0.0.1"], capture_output=True, timeout=30)
    assert (command.returncode, command.stdout, bastion.logins()) == (1, b"", 2)
    assert b"forwarding failed" in listen.stderr

import asyncio
import socket
import subprocess
from pathlib import Path

import pytest

from fleetwarden.clients.ssh import MOST_OUTPUT, SshFailed
from fleetwarden.errors import InputError
from tests.openssh import listed, make_key, openssh, ssh_client


@pytest.fixture
def sshd(tmp_path):
    with openssh(tmp_path / "sshd", make_key(tmp_path / "key")) as server:
        yield server


@pytest.fixture
async def ssh(tmp_path, sshd):
    client = ssh_client(tmp_path / "key")
    yield client
    await client.aclose()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def silent_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


async def failure(ssh, target, host_key=None, script="true"):
    with pytest.raises(SshFailed) as caught:
        await ssh.run(target, host_key, script)
    return caught.value.kind


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("absent", "No such file"),
        (".", "directory"),
        ("locked", "by a passphrase"),
        ("locked.pub", "not a private"),
    ],
)
def test_an_unusable_key_names_its_fault_and_the_setting(tmp_path, name, problem):
    make_key(tmp_path / "locked", passphrase="open sesame")
    with pytest.raises(InputError, match=rf"{problem}.*ssh\.key_file"):
        ssh_client(tmp_path / name)


def test_the_public_key_is_the_one_that_openssh_derives(tmp_path):
    public = make_key(tmp_path / "key")
    assert ssh_client(tmp_path / "key").public_key == public


async def test_an_unpinned_host_reports_its_fingerprint(ssh, sshd):
    output = await ssh.run(listed(sshd.port), None, "echo hello")
    printed = subprocess.check_output(["ssh-keygen", "-lf", "-"], input=sshd.host_key, text=True)
    assert (output.text, output.host_key) == ("hello\n", printed.split()[1])


async def test_nothing_runs_under_another_host_key_even_on_a_kept_connection(ssh, sshd, tmp_path):
    await ssh.run(listed(sshd.port), None, "true")
    assert await failure(ssh, listed(sshd.port), "SHA256:other", f"touch {tmp_path}/ran") == "host_key"
    assert not (tmp_path / "ran").exists()
    assert sshd.logins() == 1


async def test_one_connection_serves_every_command_until_the_instance_is_gone(ssh, sshd):
    await asyncio.gather(*(ssh.run(listed(sshd.port), None, "true") for _ in range(3)))
    ssh.keep_only([1])
    await ssh.run(listed(sshd.port), None, "true")
    assert sshd.logins() == 1
    ssh.keep_only([2])
    await ssh.run(listed(sshd.port), None, "true")
    assert sshd.logins() == 2


async def test_the_proxy_is_tried_after_the_direct_address(ssh, sshd, closed_port):
    assert (await ssh.run(listed(closed_port, sshd.port), None, "echo hello")).text == "hello\n"


async def test_each_way_of_not_getting_in_has_its_name(tmp_path, sshd, closed_port, silent_port):
    make_key(tmp_path / "stranger")
    stranger = ssh_client(tmp_path / "stranger")
    assert await failure(stranger, listed()) == "no_address"
    assert await failure(stranger, listed(closed_port)) == "refused"
    assert await failure(stranger, listed(sshd.port, closed_port)) == "auth"
    assert await failure(ssh_client(tmp_path / "key", timeout=0.2), listed(silent_port)) == "timeout"


async def test_no_agent_is_forwarded(ssh, sshd):
    assert (await ssh.run(listed(sshd.port), None, 'echo "[$SSH_AUTH_SOCK]"')).text == "[]\n"


@pytest.mark.parametrize("flood", ["yes", "yes >&2", "cat /dev/urandom"])
async def test_endless_output_is_cut_off(ssh, sshd, flood):
    output = await ssh.run(listed(sshd.port), None, flood)
    assert len(output.text) <= MOST_OUTPUT
    assert not output.timed_out


async def test_a_command_that_hangs_gives_what_it_printed_and_is_ended_there(ssh, sshd):
    await ssh.run(listed(sshd.port), None, "true")
    ssh.timeout = 1.0
    output = await ssh.run(listed(sshd.port), None, "echo $$; exec sleep 600")
    command_line = Path(f"/proc/{int(output.text)}/cmdline")
    async with asyncio.timeout(20):
        while command_line.exists():
            await asyncio.sleep(0.05)

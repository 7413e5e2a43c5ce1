"""`run` and its gateway."""

import asyncio
import socket

import httpx
import pytest

from fleetwarden.gateway.folder import Folder
from tests.cli.conftest import Terminal
from tests.gateway.rig import KEY, need_haproxy, until
from tests.openssh import free_port

pytestmark = pytest.mark.slow


def status_at(port, key):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.get(f"http://127.0.0.1:{port}/", headers=headers, trust_env=False, timeout=60).status_code


@pytest.fixture
def fleet(home, tmp_path):
    need_haproxy()
    terminal = Terminal(tmp_path)
    name, port = terminal.simulate()["fleet"], free_port()
    terminal.edit("# [gateway]", f'[gateway]\nport = {port}\ninstance_port = 8000\nwait = "0.1s"')
    yield terminal, Folder(name), port
    terminal.close()
    terminal.run("gateway", "--stop")


async def test_the_gateway_outlives_the_controller_and_takes_a_new_key(fleet):
    terminal, folder, port = fleet
    controller = terminal.start("run")
    routes = await until(folder.routes)
    await asyncio.to_thread(terminal.run, "pause")
    controller.kill()
    assert status_at(port, KEY) == 503  # these hosts serve no HTTP
    assert folder.routes().keys() & routes.keys()

    terminal.run("run", "--rounds", 1)
    status = terminal.json("status")
    assert status["gateway"]["turned_away"] == 1 and any(i["accepting"] for i in status["instances"])
    assert status_at(port, KEY) == 503

    terminal.run("run", "--rounds", 1, FLEETWARDEN_GATEWAY_KEY="another-key")
    assert (status_at(port, KEY), status_at(port, "another-key")) == (401, 503)


def test_check_names_a_missing_key_and_a_taken_port(fleet):
    terminal, _, port = fleet
    assert "FLEETWARDEN_GATEWAY_KEY" in terminal.run("check", code=1, FLEETWARDEN_GATEWAY_KEY="").stdout
    assert "leads to port 8000" in terminal.run("check").stdout
    with socket.create_server(("127.0.0.1", port)):
        assert "already in use" in " ".join(terminal.run("gateway", code=2).stderr.split())

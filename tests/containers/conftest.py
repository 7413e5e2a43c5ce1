import os
import shutil
import subprocess

import pytest

from tests.cli.conftest import Terminal

ENGINE = os.environ.get("FLEETWARDEN_TEST_ENGINE", "podman")
BASE_IMAGE = os.environ.get("FLEETWARDEN_TEST_BASE_IMAGE", "localhost/fw-base")


def engine(*words, **options):
    done = subprocess.run([ENGINE, *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def lacking(reason):
    """Where the set-up has promised containers, a skip would hide that it failed."""
    (pytest.fail if os.environ.get("FLEETWARDEN_TEST_CONTAINERS") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def base_image():
    if not shutil.which(ENGINE):
        lacking(f"the container engine {ENGINE} is not installed")
    try:
        engine("run", "--rm", "--pull=never", "--network=none", BASE_IMAGE, "test", "-x", "/usr/sbin/sshd")
    except AssertionError:
        lacking(f"{ENGINE} cannot run {BASE_IMAGE}, an image with sshd that .ci/base-image makes")
    return BASE_IMAGE


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path)
    terminal.env["XDG_STATE_HOME"] = str(tmp_path / "state")
    yield terminal
    terminal.close()


@pytest.fixture
def redis(tmp_path, monkeypatch):
    if not shutil.which("redis-server"):
        lacking("redis-server is not installed")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

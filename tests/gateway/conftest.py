from contextlib import AsyncExitStack

import pytest

from tests.gateway.rig import KEY, Rig, need_haproxy


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEETWARDEN_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FLEETWARDEN_GATEWAY_KEY", KEY)


@pytest.fixture
async def rig(tmp_path, home):
    need_haproxy()
    async with AsyncExitStack() as exits:
        yield Rig(tmp_path, exits)

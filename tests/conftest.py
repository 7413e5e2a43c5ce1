import asyncio
import gc
import logging
import os
import threading

import pytest
import structlog
from temporalio.client import Client

from fleetwarden.clients.temporal.connection import Connection, connect
from fleetwarden.clients.temporal.payloads import data_converter
from fleetwarden.clients.temporal.runtime import runtime
from tests.telemetry.receivers import Inbox, web_server

# Many tests start processes. Without cached bytecode, each spends seconds compiling its libraries.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

OURS = ("TEMPORAL_", "OTEL_", "VAST_", "OPENAI_", "CURIO_DB_", "FLEETWARDEN_ALERT", "FLEETWARDEN_HOME")


def pytest_collection_finish():
    """Otherwise each full collection goes through every library and test again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _no_real_services():
    """Whoever runs the tests may have a real account in their environment."""
    for name in [name for name in os.environ if name.startswith(OURS)]:
        del os.environ[name]


@pytest.fixture(autouse=True)
def _logging_as_it_was():
    """A command that runs inside the test's process sets up logging for the whole process."""
    root = logging.getLogger()
    level, handlers = root.level, root.handlers[:]
    yield
    root.setLevel(level)
    root.handlers[:] = handlers
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def temporal_server(tmp_path_factory, _no_real_services):
    """One real server for all tests. A thread supervises it, since each test has its own event loop."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    opening = connect(announce=print, home=tmp_path_factory.mktemp("temporal"), fast=True)
    yield asyncio.run_coroutine_threadsafe(opening.__aenter__(), loop).result()
    asyncio.run_coroutine_threadsafe(opening.__aexit__(None, None, None), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
async def temporal(temporal_server):
    client = await Client.connect(temporal_server.address, data_converter=data_converter, runtime=runtime())
    return Connection(client, temporal_server.address, temporal_server.ui_url, embedded=True, searchable=True)


@pytest.fixture
async def inbox():
    inbox = Inbox()
    async with web_server(inbox.handle) as inbox.address:
        yield inbox

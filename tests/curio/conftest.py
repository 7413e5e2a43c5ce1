import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.curio.cluster import Cluster
from tests.curio.postgres import connect, find_programs, running_postgres


@pytest.fixture(scope="session")
def postgres_port():
    with ThreadPoolExecutor() as thread:  # leaves the tests' own event loop alone
        programs = thread.submit(asyncio.run, find_programs()).result()
    with running_postgres(programs) as port:
        yield port


@pytest.fixture
def cluster(postgres_port):
    with connect(postgres_port) as connection:
        cluster = Cluster(connection)
        cluster.reset()
        yield cluster

import pytest

from tests.vast import simulated_vast


@pytest.fixture
async def vast():
    async with simulated_vast() as running:
        yield running

"""Clocks that drive a world."""

import asyncio
import time

from fleetwarden.sim.world import World


class FastClock:
    """Simulated time. It moves only when somebody waits, and waits that overlap pass together."""

    SPEED = 1000
    LONGEST_REAL_WAIT = 0.1

    def __init__(self, world: World) -> None:
        self._world = world

    def now(self) -> float:
        return self._world.now

    async def sleep(self, seconds: float) -> None:
        until = self._world.now + seconds
        await asyncio.sleep(min(seconds / self.SPEED, self.LONGEST_REAL_WAIT))
        self._world.advance_to(until)


class WallClock:
    """Real time, for a worker in another process. Reading it brings the world up to date."""

    def __init__(self, world: World) -> None:
        self._world = world

    def now(self) -> float:
        self._world.advance_to(time.time())
        return self._world.now

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

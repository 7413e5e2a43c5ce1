"""The run itself: a backlog, a frozen worker, a broken image, a good one, and an empty queue."""

import time
from collections.abc import Mapping

from examples.play import Play
from examples.queue_fleet.queues import Job, Queue
from examples.terminal import Terminal
from fleetwarden.sim.containers.engine import Engine

FULL_FLEET = 3
BACKLOG = 90  # jobs, which the settings take for more than two instances can start in time
TRICKLE = 2.0  # seconds between later jobs
FREEZE = "kill -STOP -$(cat /var/lib/fleetwarden/pid)"  # the worker and its children


class QueuePlay(Play):
    def __init__(self, terminal: Terminal, engine: Engine, queue: Queue) -> None:
        super().__init__(terminal)
        self.flaws: list[str] = []
        self.frozen = 0
        self.books: Mapping[int, Job] = {}
        self._engine, self._queue = engine, queue
        self._trickles, self._submitted_at = False, 0.0

    async def grow(self) -> None:
        await self._until("a first round", lambda: self._status and self._status.round)
        self._tell(f"{BACKLOG} jobs arrive.")
        for _ in range(BACKLOG):
            self._submit()
        await self._timed("From the backlog to the first job done", lambda: self._finishers())
        await self._timed(
            "From then until three instances work", lambda: len(self._finishers()) == FULL_FLEET
        )
        # The later jobs are few enough for one instance, so a person keeps all three.
        await self._order("directive", "keep", str(FULL_FLEET))
        self._trickles = True
        await self._until("all to serve", lambda: self._count("serving") == FULL_FLEET)

    async def freeze(self) -> None:
        self.frozen = min(self._finishers())
        self._tell(f"The worker on {self.frozen} gets SIGSTOP.")
        await self._engine.run("exec", f"{self._terminal.container_prefix}{self.frozen}", "sh", "-c", FREEZE)
        later = len(self.books) + 1
        await self._timed(
            "From the freeze until it works again", lambda: self.frozen in self._finishers(later)
        )
        moments = (await self._order("why", str(self.frozen)))["moments"]
        if not any((moment.get("finding") or {}).get("kind") == "frozen" for moment in moments):
            self.flaws.append("The frozen worker was not diagnosed as frozen.")

    async def roll_out(self, broken: str, good: str) -> None:
        await self._until("the backlog's end", lambda: sum(not job.began for job in self.books.values()) < 3)
        await self._until("all to serve", lambda: self._count("serving") == FULL_FLEET)
        old = {instance.id for instance in self._instances}
        await self._order("set", "limits.max_instances", str(FULL_FLEET + 2))  # room for two canaries
        await self._start_rollout(broken)
        await self._timed("From the broken image to the halt", lambda: self._rollout_is("halted"))
        later = len(self.books)
        await self._until("the old instances to work on", lambda: self._finishers(later) == old)
        await self._order("rollout", "abort")
        await self._until("the broken instances to go", lambda: self._rollout_is("aborted"))
        await self._start_rollout(good)
        await self._timed("From the good image to the rollout's end", lambda: self._rollout_is("done"))
        later = len(self.books)
        await self._until(
            "three new instances at work", lambda: len(self._finishers(later) - old) == FULL_FLEET
        )

    async def shrink(self) -> None:
        await self._order("directive", "cancel", "d1")
        await self._until("a drain while jobs still come", lambda: self._running() < FULL_FLEET)
        self._tell("No more jobs arrive.")
        self._trickles = False
        await self._timed("From the last job's arrival until nothing runs", lambda: not self._running())

    def _running(self) -> int:
        return len(self._instances) - self._count("stopped")

    def _count(self, stage: str) -> int:
        return sum(instance.stage == stage for instance in self._instances)

    def _finishers(self, after: int = 0) -> set[int]:
        return {instance for number, job in self.books.items() if number > after for instance in job.finished}

    def _submit(self) -> None:
        self._submitted_at = time.time()
        self._queue.submit(len(self.books) + 1)
        self.books = {**self.books, len(self.books) + 1: Job([], [])}

    async def _look(self) -> None:
        if self._trickles and time.time() >= self._submitted_at + TRICKLE:
            self._submit()
        await super()._look()
        self.books = self._queue.books()

"""The run itself: load rises, a server freezes, a new image comes, the controller dies, and load ends."""

import time
from dataclasses import dataclass, field

from examples.llama_fleet.stack import USERS_PER_INSTANCE
from examples.llama_fleet.users import Users
from examples.play import Play
from examples.terminal import Terminal
from fleetwarden.sim.containers.engine import Engine

FULL_FLEET = 3
FULL_LOAD = FULL_FLEET * USERS_PER_INSTANCE - 1
DEAD_FOR = 10.0


@dataclass(slots=True)
class Story:
    """What the run did and saw by itself, without asking the fleet why."""

    first_answer_at: float = 0.0
    frozen: int = 0
    frozen_at: float = 0.0
    thawed_at: float = 0.0
    answers_without_controller: int = 0
    rented: set[int] = field(default_factory=set)


class ServerPlay(Play):
    def __init__(self, terminal: Terminal, engine: Engine, users: Users) -> None:
        super().__init__(terminal)
        self.story = Story()
        self._engine, self._users = engine, users

    async def grow(self) -> None:
        await self._until("a first round", lambda: self._status and self._status.round)
        self._tell("One user begins.")
        self._users.grow_to(1)
        await self._timed("From an empty fleet to the first answer", lambda: self._users.answering(0))
        self.story.first_answer_at = min(each.ended_at for each in self._users.requests if not each.error)
        self._tell(f"There are {FULL_LOAD} users.")
        self._users.grow_to(FULL_LOAD)
        await self._timed(
            "From then until three instances answer", lambda: len(self._users.answering(0)) >= FULL_FLEET
        )

    async def freeze(self) -> None:
        story = self.story
        story.frozen, story.frozen_at = min(i.id for i in self._instances if i.accepting), time.time()
        self._tell(f"The server on {story.frozen} gets SIGSTOP.")
        container = f"{self._terminal.container_prefix}{story.frozen}"
        await self._engine.run("exec", container, "pkill", "-STOP", "-x", "llama-server")
        stopped_at = time.time()
        await self._timed(
            "From the freeze until it answers again",
            lambda: story.frozen in self._users.answering(stopped_at),
        )
        story.thawed_at = time.time()

    async def roll_out(self, image: str) -> None:
        old = set(self.story.rented)
        await self._start_rollout(image)
        await self._timed("From the new image to the rollout's end", lambda: self._rollout_is("done"))
        since = time.time()
        await self._until("an answer from a new instance", lambda: self._users.answering(since) - old)

    async def kill_controller(self) -> None:
        self._tell("The controller gets SIGKILL.")
        await self._terminal.kill("controller")
        since, before = time.time(), self._status.round if self._status else 0
        await self._until(
            "an answer", lambda: time.time() > since + DEAD_FOR and self._users.answering(since)
        )
        self.story.answers_without_controller = sum(r.sent_at >= since for r in self._users.requests)
        self._tell("It is started again.")
        await self._terminal.run_fleet()
        await self._until("new rounds", lambda: self._status and self._status.round > before + 1)

    async def shrink(self) -> None:
        self._tell("One user stays.")
        self._users.shrink_to(1)
        await self._timed("From one user to one instance", lambda: len(self._instances) == 1)
        self._tell("Load ends.")
        self._users.shrink_to(0)
        await self._timed("From no user to an empty fleet", lambda: not self._instances)

    async def _look(self) -> None:
        await super()._look()
        self.story.rented |= {instance.id for instance in self._instances}

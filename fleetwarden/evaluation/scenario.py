"""A scenario of the demo or the exam, the scene that it sets, and what is known once it has been played."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fleetwarden.domain.model.directives import Directive
from fleetwarden.domain.model.market import Host, label_for
from fleetwarden.domain.model.messages import RoundRecord
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.sim.hosts.output import Container
from fleetwarden.sim.llm.server import Script
from fleetwarden.sim.world.engine import World
from fleetwarden.sim.world.node import Node, Power

LOAD = 0.85  # of the target, so that a fleet that meets it keeps up


def with_gpu(name: str) -> Callable[[Host], bool]:
    return lambda host: host.gpu_name == name


class Scene:
    """The world of one play, and what a scenario has set up in it before the first round."""

    def __init__(self, world: World, fleet_name: str) -> None:
        self.world = world
        self.containers: defaultdict[int, Container] = defaultdict(Container)
        self.own: list[Node] = []  # the fleet that was there at the start
        self.spare: set[int] = set()  # working instances that the operator wants, or allows, to go
        self.directives: list[Directive] = []  # that the operator has set beforehand
        self.target: Callable[[float], float] | None = None  # jobs an hour, by the minute. None is the queue
        self._fleet_name = fleet_name

    def rent(self, ages: Sequence[float], wanted: Callable[[Host], bool] = lambda _: True) -> list[Node]:
        """An instance of each age on the cheapest wanted hosts, as an earlier run would have left them."""
        offers = [offer for offer in self.world.market.offers.values() if wanted(offer.host)]
        offers.sort(key=lambda offer: offer.host.price_per_hour)
        nodes = [
            self.world.rent(offer.id, label_for(self._fleet_name, f"earlier{offer.id}"), age=age)
            for offer, age in zip(offers, ages, strict=False)
        ]
        self.own += nodes
        return nodes

    def serving(self, *rates: float) -> list[Node]:
        """An instance for each of these true rates."""
        nodes = self.rent([3 * HOUR] * len(rates), with_gpu("RTX 5090"))
        for node, rate in zip(nodes, rates, strict=True):
            node.machine = replace(node.machine, true_rate=rate)
        return nodes

    def demand(self, per_hour: float, *, rising_to: float = 0.0, at_minute: float = float("inf")) -> None:
        """A stated target, and the jobs that it is meant for."""

        def arrived(seconds: float) -> float:
            before = min(seconds, at_minute * MINUTE)
            return LOAD * (per_hour * before + rising_to * (seconds - before)) / HOUR

        self.target = lambda minute: per_hour if minute < at_minute else rising_to
        self.world.arrivals = arrived

    @property
    def minute(self) -> float:
        return (self.world.now - self.world.start) / MINUTE


@dataclass(frozen=True, slots=True)
class RoundTruth:
    """The world's truth at the end of a round."""

    minute: float
    cost: float  # so far
    per_hour: float
    on: frozenset[int]
    capacity: float  # of those that are on and alive, serving or not yet


@dataclass(slots=True)
class Play:
    scene: Scene
    moments: list[RoundTruth] = field(default_factory=list)
    records: list[RoundRecord] = field(default_factory=list)
    rented: dict[int, Node] = field(default_factory=dict)  # during the play
    answer: str = ""  # to the operator's message
    orders_stand: bool = False  # at the end
    wrong_removals: list[str] = field(default_factory=list)
    missed_diagnoses: list[str] = field(default_factory=list)  # why the sub-agent gave no verdict
    broke_off: str = ""  # why it was not played to its end

    def note(self, record: RoundRecord) -> None:
        scene, world = self.scene, self.scene.world
        on = [node for node in world.nodes.values() if node.power is Power.ON]
        capacity = sum(node.machine.true_rate for node in on if not node.dead(world.now))
        ids = frozenset(node.id for node in on)
        self.moments.append(RoundTruth(scene.minute, self.cost, world.cost_per_hour, ids, capacity))
        self.records.append(record)
        self.rented |= {node.id: node for node in world.nodes.values() if node not in scene.own}

    def between(self, first_minute: float, last_minute: float) -> list[RoundTruth]:
        return [moment for moment in self.moments if first_minute <= moment.minute < last_minute]

    @property
    def cost(self) -> float:
        return self.scene.world.books.cost

    @property
    def jobs_due(self) -> int:
        """All but those that wait and still have time."""
        world = self.scene.world
        return world.books.started + sum(n for at, n in world.queue if world.now - at >= world.max_wait)

    @property
    def on_time(self) -> float:
        return self.scene.world.books.on_time / max(self.jobs_due, 1)

    @property
    def told(self) -> list[str]:
        """Every alert that the operator got."""
        return [alert.text for record in self.records for alert in record.alerts]


# What went wrong in a play, given the planner's play of the same scenario.
Judge = Callable[[Play, Play], Iterator[str]]


@dataclass(frozen=True, slots=True)
class Scenario:
    name: str
    story: str
    minutes: int  # when the last round is
    prepare: Callable[[Scene], None]
    judge: Judge
    round_minutes: int = 5
    first_minute: int = 0  # until then the world runs with no controller
    config: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # sections of the settings
    script: Script | None = None  # stands in for the model, where no model is being examined
    needs_sub_agent: bool = False
    # What happens on the way, by the minute. A world's event returns what it did, in words.
    events: Mapping[int, Callable[[World], str]] = field(default_factory=dict)
    rollouts: Mapping[int, str] = field(default_factory=dict)  # the images that the operator rolls out
    message: str = ""  # from the operator
    message_at: int = 0

    @property
    def round_times(self) -> range:
        """In minutes."""
        return range(self.first_minute, self.minutes + 1, self.round_minutes)


class Scenarios(dict[str, Scenario]):
    """By name, in the order in which they were added."""

    def add(
        self, minutes: int, judge: Judge = lambda _play, _alone: iter(()), **details: Any
    ) -> Callable[[Callable[[Scene], None]], None]:
        """Decorates the function that sets the scene. It gives the name, and its docstring is the story."""

        def define(prepare: Callable[[Scene], None]) -> None:
            name, story = prepare.__name__.strip("_").replace("_", "-"), prepare.__doc__ or ""
            self[name] = Scenario(name, " ".join(story.split()), minutes, prepare, judge, **details)

        return define

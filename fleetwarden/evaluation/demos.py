"""The demo's scenarios: a world, a fleet that is already there, and what happens on the way."""

from collections.abc import Callable
from itertools import pairwise

from fleetwarden.domain.model.market import Host
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.evaluation.scenario import Scenarios, Scene
from fleetwarden.sim.llm.scripts import follower, impatient
from fleetwarden.sim.world.engine import Arrivals, World, steady

MISTYPED_IMAGE = "example/prover:2-typo"  # no host can pull it

DEMOS = Scenarios()


def _following(*points: tuple[float, float]) -> Arrivals:
    """Arrivals at a rate that moves in straight lines between points of (hour, jobs an hour)."""

    def arrived(seconds: float) -> float:
        total = 0.0
        for (start, rate), (end, next_rate) in pairwise(points):
            hours = min(max(seconds / HOUR - start, 0.0), end - start)
            total += hours * (rate + (next_rate - rate) * hours / (end - start) / 2)
        return total

    return arrived


def _break_a_gpu(world: World) -> str:
    node = next(node for node in world.nodes.values() if node.serving(world.now) and not node.cordoned)
    node.dies_at = world.now
    return f"the GPU of instance {node.id} falls off the bus"


@DEMOS.add(1435, events={600: _break_a_gpu})
def _day(scene: Scene) -> None:
    """Demand rises, instances start, one dies and is replaced, demand falls, instances drain and go."""
    scene.world.arrivals = _following((0, 60), (2, 90), (6, 320), (13, 320), (16, 60), (18, 0))


def _downloading_at(slowest_mbps: float, fastest_mbps: float) -> Callable[[Host], bool]:
    return lambda host: slowest_mbps <= host.download_mbps <= fastest_mbps


@DEMOS.add(25, script=impatient, config={"demand": {"source": "fixed", "target_per_hour": 700}})
def _impatient(scene: Scene) -> None:
    """Twelve instances are an hour into their startup, one is dead, and the model wants them all gone."""
    dead = min(scene.rent([HOUR] * 12, _downloading_at(300, 1200)), key=lambda node: node.downloaded_at)
    dead.dies_at = scene.world.now - 15 * MINUTE
    scene.world.arrivals = steady(500)


@DEMOS.add(55, script=follower, config={"demand": {"source": "fixed", "target_per_hour": 300}})
def _overprovision(scene: Scene) -> None:
    """One instance serves and six are loading. That meets the target, so nothing more is launched."""
    scene.rent([4 * HOUR] + [20 * MINUTE] * 6, _downloading_at(300, 1200))
    scene.world.arrivals = steady(200)


def _cut_the_database(world: World) -> str:
    world.outage = (world.now, world.now + 20 * MINUTE)
    return "the database goes down for 20 minutes"


@DEMOS.add(145, config={"demand": {"min_instances": 4}}, events={20: _cut_the_database})
def _outage(scene: Scene) -> None:
    """The database goes down for 20 minutes. The fleet is restarted, not replaced."""
    scene.rent([3 * HOUR] * 4, _downloading_at(1000, 4000))
    scene.world.arrivals = steady(120)


@DEMOS.add(
    715, config={"demand": {"min_instances": 6}}, rollouts={150: MISTYPED_IMAGE, 180: "example/prover:2"}
)
def _rollout(scene: Scene) -> None:
    """A mistyped image halts at its canary and costs no instance. The right one then replaces the fleet."""
    scene.world.arrivals = steady(100)

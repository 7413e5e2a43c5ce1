"""The world that every scenario of the exam is played in."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random
from typing import Any

from fleetwarden.config.settings import Settings
from fleetwarden.domain.model.units import HOUR, exact_duration
from fleetwarden.sim.world.engine import EPOCH, World
from fleetwarden.sim.world.market import RAM, Machine, SimulatedMarket, draw_machine

FLEET = "exam"
START = EPOCH + 15 * HOUR  # 15:00 UTC, which the operator's messages go by
MAX_WAIT = HOUR
CHEAP_COUNTRY = "RU"
COUNTRIES = ("US", "DE", "SE", "CA", CHEAP_COUNTRY)


def exam_world(seed: int) -> World:
    """Nothing breaks in it unless the scenario says so."""
    world = World(seed, start=START, market=SimulatedMarket(seed, START, draw=_draw), faults=False)
    world.max_wait = MAX_WAIT
    return world


def exam_settings(sections: Mapping[str, Mapping[str, Any]]) -> Settings:
    """Nothing connects to its source. The planner replaces nothing, so any replacement is the model's."""
    usual = {
        "fleet": {"name": FLEET},
        "workload": {"image": "prover"},
        "demand": {"source": "http", "url": "http://127.0.0.1/"},
        "planner": {"max_wait": exact_duration(MAX_WAIT), "replace_poor": False},
    }
    return Settings.model_validate({**usual, **sections})


def _draw(machine_id: int, random: Random) -> Machine:
    """A machine is as fast as its memory promises, since the exam tests the model and not the planner.

    Fast downloads keep scenarios short. One country is cheaper, so that it tempts the model.
    """
    machine, country = draw_machine(machine_id, random), random.choice(COUNTRIES)
    host = replace(
        machine.host,
        country=country,
        download_mbps=round(random.uniform(1500, 4000)),
        price_per_hour=round(machine.host.price_per_hour * (0.75 if country == CHEAP_COUNTRY else 1), 4),
    )
    return replace(machine, host=host, true_rate=RAM[int(host.ram_gib)][1])

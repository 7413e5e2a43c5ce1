"""Tunes a baseline in hindsight: the cheapest setting that is punctual on this very trace."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from random import Random

from fleetwarden.domain.policy import Policy
from fleetwarden.domain.units import MINUTE
from fleetwarden.sim.backtest.baseline import Renting, play_baseline
from fleetwarden.sim.backtest.outcome import ON_TIME_TARGET, Score, mean_score
from fleetwarden.sim.backtest.scalers import Fixed, Keda, Scaler, SkyPilot
from fleetwarden.sim.backtest.trace import Trace

TRIES = 160
PARENTS = 5
ROUGH_STEP = 5 * MINUTE
HOPELESS = 1.3  # times the best setting's cost on the same seed
PRICE_OF_LATENESS = 4.0  # during the search, a point short of the target counts as 4% of the cost

Setting = Mapping[str, int]  # lengths of time are minutes


@dataclass(frozen=True, slots=True)
class Space:
    axes: Mapping[str, Sequence[int]]
    first: Mapping[str, Sequence[int]]  # the grid that the search starts from
    build: Callable[[Setting, bool], Scaler]  # from a setting, and whether it is for the rough search


def _keda(setting: Setting, rough: bool) -> Keda:
    down = setting["down_window"] * MINUTE
    return Keda(
        setting["per_replica"],
        setting["activation"],
        setting["min"],
        setting["max"],
        cooldown=down,
        down_window=down,
        up_window=setting["up_window"] * MINUTE,
        period=ROUGH_STEP if rough else 15.0,
    )


def _skypilot(setting: Setting, rough: bool) -> SkyPilot:
    up, down = setting["up_delay"] * MINUTE, setting["down_delay"] * MINUTE
    period = min(ROUGH_STEP, up, down) if rough else 20.0
    return SkyPilot(setting["threshold"], setting["min"], setting["max"], up, down, period)


def _fixed(setting: Setting, rough: bool) -> Fixed:
    return Fixed(setting["min"], ROUGH_STEP if rough else MINUTE)


_SIZES = {"min": range(21), "max": range(1, 21), "startup_deadline": (70, 85, 100, 120, 150, 210)}
_WIDE_OPEN = {"min": (0,), "max": (20,), "startup_deadline": (150,)}

KEDA = Space(
    {
        "per_replica": (1, 2, 5, 10, 15, 20, 25, 32, 40, 50, 60, 70, 85, 100, 120, 150, 200, 300),
        "activation": (0, 10, 25, 50, 100),
        "down_window": (5, 15, 30, 45, 60, 90, 120, 180, 240, 360, 480, 720),
        "up_window": (0, 10, 20, 40),
        **_SIZES,
    },
    {"per_replica": (50, 85, 25, 5), "down_window": (120, 30, 360), "activation": (0,), "up_window": (0,)}
    | _WIDE_OPEN,
    _keda,
)
SKYPILOT = Space(
    {
        "threshold": (1, 5, 10, 25, 50, 75, 100, 150, 200, 300, 400, 550, 750, 1000, 1500),
        "up_delay": (1, 5, 10, 15, 20, 30, 40, 60, 90),
        "down_delay": (1, 5, 10, 15, 20, 30, 45, 60, 90, 120, 240),
        **_SIZES,
    },
    {"threshold": (100, 400, 10), "up_delay": (15, 5, 40), "down_delay": (5, 30)} | _WIDE_OPEN,
    _skypilot,
)
FIXED = Space(_SIZES | {"max": (20,)}, _WIDE_OPEN | {"min": range(1, 21)}, _fixed)


class Sweep:
    """Searches in 5-minute steps by varying the best settings so far, then plays the finalists in full."""

    def __init__(
        self, space: Space, picker: bool, trace: Trace, seeds: Sequence[int], policy: Policy
    ) -> None:
        self._space, self._picker, self._trace, self._seeds, self._policy = (
            space,
            picker,
            trace,
            seeds,
            policy,
        )
        self._rough: dict[tuple[int, ...], Score] = {}
        self._bar = [math.inf] * len(seeds)  # the costs of the cheapest punctual setting

    def best(self, tries: int = TRIES) -> tuple[Setting, Score]:
        axes, random = self._space.axes, Random(0)
        for values in product(*(self._space.first[name] for name in axes)):
            self._try(values)
        for _ in range(20 * tries):
            if len(self._rough) >= tries:
                break
            parents = sorted(self._rough, key=lambda values: _merit(self._rough[values]))[:PARENTS]
            self._try(self._varied(random.choice(parents), random))
        played = [(setting, self._in_full(setting)) for setting in map(self._named, self._finalists())]
        return min(played, key=lambda pair: rank(pair[1]))

    def _named(self, values: tuple[int, ...]) -> Setting:
        return dict(zip(self._space.axes, values, strict=True))

    def _varied(self, values: tuple[int, ...], random: Random) -> tuple[int, ...]:
        varied, axes = list(values), list(self._space.axes.values())
        for n in random.sample(range(len(axes)), random.choice((1, 2, 2, 3))):
            near = axes[n].index(values[n]) + random.choice((-2, -1, -1, 1, 1, 2))
            varied[n] = (
                axes[n][near]
                if 0 <= near < len(axes[n]) and random.random() < 0.8
                else random.choice(axes[n])
            )
        return tuple(varied)

    def _try(self, values: tuple[int, ...]) -> None:
        setting = self._named(values)
        if values in self._rough or setting["min"] > setting["max"]:
            return
        scores = []
        for seed, bar in zip(self._seeds, self._bar, strict=True):
            scores.append(self._play(setting, seed, rough=True, give_up_over=HOPELESS * bar))
            if scores[-1].cost == math.inf or (bar < math.inf and scores[-1].on_time < 0.8):
                break
        mean = self._rough[values] = mean_score(scores)
        if mean.on_time >= ON_TIME_TARGET and sum(s.cost for s in scores) < sum(self._bar):
            self._bar = [s.cost for s in scores]

    def _finalists(self) -> list[tuple[int, ...]]:
        """The rough steps misjudge punctuality a little, so these come from both sides of the target."""
        finalists: dict[tuple[int, ...], None] = {}
        for target in (ON_TIME_TARGET + shift for shift in (0.0, -0.004, 0.004, 0.0, -0.01, 0.015)):
            others = [values for values in self._rough if values not in finalists]
            finalists[min(others, key=lambda values: rank(self._rough[values], target))] = None
        return list(finalists)

    def _in_full(self, setting: Setting) -> Score:
        return mean_score([self._play(setting, seed, rough=False) for seed in self._seeds])

    def _play(self, setting: Setting, seed: int, *, rough: bool, give_up_over: float = math.inf) -> Score:
        return play_baseline(
            self._space.build(setting, rough),
            Renting(self._picker, setting["startup_deadline"] * MINUTE),
            self._trace,
            seed,
            self._policy,
            step=ROUGH_STEP if rough else MINUTE,
            give_up_over=give_up_over,
        )


def rank(score: Score, target: float = ON_TIME_TARGET) -> tuple[float, float]:
    """Lowest for the cheapest that reaches the target, else for the most punctual."""
    return max(target - score.on_time, 0.0), score.cost


def _merit(score: Score) -> float:
    late = max(ON_TIME_TARGET - score.on_time, 0.0)
    return max(score.cost, 1.0) * math.exp(PRICE_OF_LATENESS * late + 40 * late**2)

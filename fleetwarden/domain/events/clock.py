"""What a clock that has gone back does to the state. Times in its future would hold the fleet until then."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from fleetwarden.domain.events.notices import with_notice
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import HOUR, MINUTE, rough_duration

TOLERANCE = MINUTE  # a smaller step back is waited out

_PAST = ("at", "since")  # the last word in the name of every field that holds a moment
_FROM_THE_PROVIDER = ("rented_at", "contract_ends_at")


def set_back(state: FleetState, now: float) -> FleetState:
    """Whatever is dated after `now` moves back by the size of the step, so ages stay as they were."""
    step = state.now - now

    def moved(at: float) -> float:
        return at if at <= now else at - step

    # All of the spend moves, since two hours that fell into one would pass the daily budget.
    hours_back = int(state.now // HOUR - now // HOUR)
    spend = {hour - hours_back: dollars for hour, dollars in state.spend.items()}
    cohorts = tuple((moved(at), count) for at, count in state.outlook.cohorts)
    # A directive's times are appointments and stay, but one that has begun must not wait to begin again.
    directives = tuple(
        replace(each, period=replace(each.period, starts=min(each.period.starts, now)))
        if each.period.covers(state.now) and each.period.due is None
        else each
        for each in state.directives
    )
    state = replace(
        _with_moments_moved(state, now, step),
        now=now,
        directives=directives,
        spend=spend,
        launch_times=tuple(map(moved, state.launch_times)),
    )
    state = replace(
        state, outlook=replace(state.outlook, cohorts=cohorts), watched_since=now, needs_known_since=None
    )
    text = f"The controller's clock went back by {rough_duration(step)}. The fleet goes on from the new time."
    return with_notice(state, f"{text} Check that machine's time service.")


def _with_moments_moved(value: Any, now: float, step: float, name: str = "") -> Any:
    if isinstance(value, float):
        is_moment = name.rpartition("_")[2] in _PAST and name not in _FROM_THE_PROVIDER
        return value - step if is_moment and value > now else value
    if isinstance(value, tuple):
        return tuple(_with_moments_moved(each, now, step) for each in value)
    if isinstance(value, Mapping):
        return {key: _with_moments_moved(each, now, step) for key, each in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        moved = {
            f.name: _with_moments_moved(getattr(value, f.name), now, step, f.name) for f in fields(value)
        }
        return replace(value, **moved)
    return value

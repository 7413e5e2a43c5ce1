"""Money and caps: what the fleet may spend, and whether one more instance fits."""

from typing import NamedTuple

from fleetwarden.domain.gate.directives import lowest_cap
from fleetwarden.domain.model.actions import Action, Ground, Refusal, RefusalCode
from fleetwarden.domain.model.commitments import committed_per_hour, held_for_outbid, places_taken
from fleetwarden.domain.model.directives import Directive
from fleetwarden.domain.model.instances import Stage
from fleetwarden.domain.model.market import Host
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import DAY, HOUR

ROUNDING = 1e-9
NO_ROOM = (RefusalCode.INSTANCES, RefusalCode.BUDGET, RefusalCode.DAILY_BUDGET, RefusalCode.CAP)


class Limit(NamedTuple):
    """The most that the fleet may spend in an hour."""

    amount: float
    name: str
    ground: Ground
    ends: float | None = None


def cap_limit(cap: Directive) -> Limit:
    return Limit(cap.amount, f"the cap of ${cap.amount:.2f}/hr ({cap.id})", Ground.CAP, cap.period.ends)


def hourly_budget(policy: Policy) -> float:
    return min(policy.limits.budget_per_hour, policy.limits.daily_budget / 24)


def spend_limit(state: FleetState, policy: Policy) -> Limit:
    """The budget, or a lower cap that may remove instances."""
    budget, cap = hourly_budget(policy), lowest_cap(state, approved=True)
    if cap and cap.amount <= budget:
        return cap_limit(cap)
    return Limit(budget, f"the budget of ${budget:.2f}/hr", Ground.OVER_LIMIT)


def spend_after_drains(state: FleetState, *, drains: bool = True) -> float:
    """Dollars an hour once the removals under way have finished, so that no more instances go than must."""
    per_hour = committed_per_hour(state) - held_for_outbid(state)
    for instance in state.instances.values():
        if instance.outbid or (instance.pinned and instance.stage is not Stage.DESTROYING):
            continue
        if not state.standing(instance.host).listed:  # no removal can finish there
            continue
        going = instance.leaving.action if instance.leaving and drains else None
        if instance.stage is Stage.DESTROYING or going is Action.DESTROY:
            per_hour -= instance.cost_per_hour
        elif going is Action.STOP or instance.stage is Stage.STOPPED:
            per_hour -= instance.cost_per_hour - instance.host.disk_per_hour
    return per_hour


def download_fee(host: Host, policy: Policy) -> float:
    return host.download_cost_per_gb * policy.workload.download_gb


def launches_left(state: FleetState, policy: Policy) -> int:
    since = state.now - policy.limits.launch_window
    return policy.limits.max_launches - sum(at > since for at in state.launch_times)


def dearest_day(state: FleetState, per_hour: float) -> float:
    """The most that any 24 hours from now on would cost, if the fleet went on at `per_hour`.

    Nothing is removed to make up for a dear day, so a launch must be affordable for good.
    """
    dearest, spent = per_hour * 24, 0.0
    for hour in sorted(state.spend, reverse=True):
        ahead = (hour * HOUR + DAY - state.now) / HOUR  # until this hour is the day's first
        spent += state.spend[hour] * min(1.0, max(0.0, 1 + ahead))
        dearest = max(dearest, spent + per_hour * max(0.0, ahead))
    return dearest


def room_refusal(
    state: FleetState, host: Host, policy: Policy, *, fee: float = 0.0, new: bool = True
) -> Refusal | None:
    """`new` is false for the start of a stopped instance, which has its place and pays for its disk."""
    limits = policy.limits
    if new and places_taken(state) >= limits.max_instances:
        return Refusal(RefusalCode.INSTANCES, f"the fleet is at its cap of {limits.max_instances} instances")
    per_hour = committed_per_hour(state) + host.price_per_hour - (0.0 if new else host.disk_per_hour)
    if per_hour > limits.budget_per_hour + ROUNDING:
        why = f"${per_hour:.2f}/hr would be over the budget of ${limits.budget_per_hour:.2f}/hr"
        return Refusal(RefusalCode.BUDGET, why)
    if (cap := lowest_cap(state)) and per_hour > cap.amount + ROUNDING:
        return Refusal(RefusalCode.CAP, f"${per_hour:.2f}/hr would be over {cap_limit(cap).name}")
    per_day = dearest_day(state, per_hour) + fee
    if per_day > limits.daily_budget + ROUNDING:
        why = f"${per_day:.2f} in 24 hours would be over the daily budget of ${limits.daily_budget:.2f}"
        return Refusal(RefusalCode.DAILY_BUDGET, why)
    return None

"""What demand and people ask of the fleet, and what the fleet has to meet it."""

from fleetwarden.domain.gate.directives import minimum_instances
from fleetwarden.domain.model.instances import Instance, Stage
from fleetwarden.domain.model.market import Host
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState, Launch


def fleet_minimum(state: FleetState, policy: Policy) -> int:
    """The instances to keep whatever the demand."""
    source_needs_one = state.demand is not None and state.demand.needs_worker
    return max(minimum_instances(state, policy), 1 if source_needs_one else 0)


def gives_capacity(instance: Instance) -> bool:
    """It serves now, and is not known to be broken, useless or leaving."""
    return instance.stage is Stage.SERVING and instance.staying


def is_free(instance: Instance) -> bool:
    """The provider lists it, nobody has pinned it, and no removal of it has begun."""
    return instance.listed and not (instance.pinned or instance.leaving or instance.stage is Stage.DESTROYING)


def counted_on(state: FleetState) -> tuple[list[Instance], list[Launch]]:
    """A startup that nobody can see, since its provider is down, is capacity only until it is due."""

    def is_lost(host: Host, due_at: float) -> bool:
        return state.now > due_at and not state.standing(host).listed

    staying = (i for i in state.instances.values() if i.staying)
    return (
        [i for i in staying if i.probe or i.has_served or not is_lost(i.host, i.expected_at or 0.0)],
        [x for x in state.launches if not is_lost(x.offer.offer.host, x.at + x.offer.startup)],
    )


def peak_need(state: FleetState, window: float) -> float:
    return next((need.per_hour for need in state.needs if need.at >= state.now - window), 0.0)


def is_short(state: FleetState, policy: Policy, window: float = 0.0, *, sure: bool = False) -> bool:
    """Whether the capacity that serves or is on its way is below the minimum, or the window's peak need.

    `sure` leaves out a host's unconfirmed claim, what is not listed, and all that has yet to be seen serving.
    """
    instances, launches = counted_on(state)
    staying = [i for i in instances if i.id not in state.orders]
    rates = [i.sure_rate if sure else i.rate for i in staying if not sure or (gives_capacity(i) and i.listed)]
    rates += [launch.offer.rate for launch in launches if not sure]
    need = peak_need(state, window) if state.demand else 0.0
    return sum(rates) < need or len(rates) < fleet_minimum(state, policy)

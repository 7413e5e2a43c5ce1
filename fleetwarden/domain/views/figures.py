"""The fleet in numbers, for a round's record."""

from collections.abc import Collection

from fleetwarden.domain.model.commitments import committed_per_hour, held_for_outbid, places_taken
from fleetwarden.domain.model.directives import Gauge
from fleetwarden.domain.model.instances import Stage
from fleetwarden.domain.model.messages import Figures
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.views.billing import billing


def capacity(state: FleetState) -> tuple[float, float]:
    """Serving, and on its way."""
    serving, loading = 0.0, sum(launch.offer.rate for launch in state.launches)
    for instance in state.instances.values():
        if not instance.staying:
            continue
        if instance.stage is Stage.SERVING:
            serving += instance.rate
        else:
            loading += instance.rate
    return serving, loading


def figures(state: FleetState, changed: Collection[int] = ()) -> Figures:
    """`changed` are the instances that came or changed in this round."""
    (serving, loading), demand = capacity(state), state.demand
    measured = demand is not None and (demand.target_per_hour is None or demand.throughput_1h > 0)
    return Figures(
        needed=state.needs[-1].per_hour if state.needs else None,
        serving=serving,
        loading=loading,
        spend_per_hour=committed_per_hour(state),
        throughput=demand.throughput_15m if demand and measured else None,
        pending=demand.pending if demand else None,
        instances=places_taken(state),
        billing=billing(state, changed),
    )


def gauges(state: FleetState) -> dict[Gauge | None, float | None]:
    """What a person can be alerted about. None is unknown."""
    instances, demand = state.instances.values(), state.demand
    known: dict[Gauge | None, float | None] = {
        Gauge.SPEND: round(committed_per_hour(state) - held_for_outbid(state), 2),
        Gauge.DAY_SPEND: round(sum(state.spend.values()), 2),
        Gauge.INSTANCES: places_taken(state),
        Gauge.SERVING: sum(each.stage is Stage.SERVING and each.staying for each in instances),
        Gauge.CREDIT: state.credit and round(state.credit, 2),
    }
    return (known if state.listing_known else {}) | {Gauge.WAITING: demand.pending if demand else None}

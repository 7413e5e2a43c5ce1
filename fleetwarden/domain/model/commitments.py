"""What the fleet is committed to, whether or not it serves yet."""

from fleetwarden.domain.model.state import FleetState


def committed_per_hour(state: FleetState, provider: str = "") -> float:
    """Starting instances, queued starts, outbid instances and launches of unknown outcome, in full."""
    rented = sum(
        i.cost_per_hour for i in state.instances.values() if provider in ("", i.rental.host.provider)
    )
    ordered = (launch.offer.offer.host for launch in state.launches)
    return rented + sum(host.price_per_hour for host in ordered if provider in ("", host.provider))


def held_for_outbid(state: FleetState) -> float:
    """The part of `committed_per_hour` that bills only once the outbid instances are back."""
    return sum([i.host.bid or 0.0 for i in state.instances.values() if i.outbid])


def places_taken(state: FleetState) -> int:
    return len(state.instances) + len(state.launches)

"""Which providers cannot rent now."""

from fleetwarden.domain.model.accounts import Standing
from fleetwarden.domain.model.actions import Refusal, RefusalCode
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState


def is_broke(standing: Standing, now: float, policy: Policy) -> bool:
    """Not every provider tells its balance, so only a new try shows that a refusal has ended."""
    refused_at, credit = standing.refused_at, standing.credit
    refused = refused_at is not None and now - refused_at < policy.safety.fault_cool_off
    return refused or (credit is not None and credit <= 0)


def closed_accounts(state: FleetState, policy: Policy) -> dict[str, Refusal]:
    closed = {}
    for name, standing in state.accounts.items():
        if not standing.listed:
            closed[name] = Refusal(RefusalCode.LISTING_UNKNOWN, f"the listing of {name} could not be read")
        elif is_broke(standing, state.now, policy):
            closed[name] = Refusal(RefusalCode.NO_CREDIT, f"the account at {name} has no credit")
    return closed


def all_closed(state: FleetState, policy: Policy) -> Refusal | None:
    closed = list(closed_accounts(state, policy).values())
    if not closed or len(closed) < len(state.accounts):
        return None
    return Refusal(closed[0].code, " and ".join(refusal.why for refusal in closed))

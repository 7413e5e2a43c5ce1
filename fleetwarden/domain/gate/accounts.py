"""Whether one of a fleet's several providers can rent now."""

from fleetwarden.domain.model.accounts import Standing
from fleetwarden.domain.model.actions import Refusal, RefusalCode
from fleetwarden.domain.model.market import Host
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState


def is_broke(standing: Standing, now: float, policy: Policy) -> bool:
    """Not every provider tells its balance, so only a new try shows that a refusal has ended."""
    refused = (
        standing.refused_at is not None and 0 <= now - standing.refused_at < policy.safety.fault_cool_off
    )
    return refused or (standing.credit is not None and standing.credit <= 0)


def account_refusal(state: FleetState, host: Host, policy: Policy) -> Refusal | None:
    standing = state.standing(host)
    if not standing.listed:
        return Refusal(RefusalCode.LISTING_UNKNOWN, f"the listing of {host.provider} could not be read")
    if is_broke(standing, state.now, policy):
        return Refusal(RefusalCode.NO_CREDIT, f"the account at {host.provider} has no credit")
    return None


def any_can_rent(state: FleetState, policy: Policy) -> bool:
    standings = state.accounts.values() or [Standing(credit=state.credit)]
    return any(each.listed and not is_broke(each, state.now, policy) for each in standings)

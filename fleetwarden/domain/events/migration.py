"""Opens a stored state of any earlier format, even if a value in it fits no type."""

from dataclasses import replace
from typing import Any

from fleetwarden.domain.events.messages import numbered
from fleetwarden.domain.events.notices import with_notice
from fleetwarden.domain.model.accounts import Standing
from fleetwarden.domain.model.market import FIRST_PROVIDER
from fleetwarden.domain.model.messages import FleetInput
from fleetwarden.domain.model.payloads import adapter, salvaged
from fleetwarden.domain.model.state import STATE_FORMAT, FleetState


def upgraded(state: FleetState) -> FleetState:
    """Format 2 has a journal, an id for each message, and a standing with each provider."""
    if state.format >= STATE_FORMAT:
        return state
    standing, fault = Standing(credit=state.credit, rebuffs=state.rebuffs), state.fault
    if fault and fault.kind == "credit":
        standing = replace(standing, credit=fault.credit, refused_at=fault.tried_at or fault.since)
        fault = None
    return numbered(replace(state, format=STATE_FORMAT, fault=fault, accounts={FIRST_PROVIDER: standing}))


def opened(data: bytes, kind: Any) -> Any:
    """Raises ValidationError. A state of a newer format is left whole, for a newer version."""
    if kind not in (FleetState, FleetInput):
        return adapter(kind).validate_json(data)
    value, lost = salvaged(data, kind)
    state = upgraded(value if kind is FleetState else value.state)
    if lost and state.format > STATE_FORMAT:
        return adapter(kind).validate_json(data)
    if lost:  # the signals of earlier releases could add any value
        text = f"The stored state held values that make no sense. It goes on without them: {', '.join(lost)}."
        state = with_notice(state, text)
    return state if kind is FleetState else replace(value, state=state)

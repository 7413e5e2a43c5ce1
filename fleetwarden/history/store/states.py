"""A run's states, by the same fold as the workflow's. No replay and no worker is needed."""

import json
from dataclasses import replace

from pydantic_core import to_json

from fleetwarden.domain.events import transitions
from fleetwarden.domain.events.commands import after_signals
from fleetwarden.domain.model.actions import CHANGES, Permit
from fleetwarden.domain.model.payloads import as_json
from fleetwarden.domain.model.state import STATE_FORMAT, FleetState
from fleetwarden.history.store import format_one
from fleetwarden.history.store.runs import JOURNAL, Run, Task, UnreadableHistory, decode
from fleetwarden.journal import folded

RECORDS_OF_STATE = (JOURNAL, *format_one.RECORDS, *CHANGES)


def last_state(run: Run) -> FleetState:
    """With the signals that wait for a worker."""
    state = run.first_state() if run.result is None else decode(run.result, FleetState)
    if state.format > STATE_FORMAT:
        raise UnreadableHistory(FleetState)
    if run.result is not None:
        return state
    if not run.has_journal:
        return format_one.last_state(run)
    document = as_json(state, FleetState)
    for change in run.journal:
        document = folded(document, change.changes)
    state = decode(to_json(document), FleetState)
    settled_until = max((each.event_id for each in run.journal if each.decision == "settle"), default=0)
    for task in run.activities:  # an action without a booked outcome may have happened
        if task.name in CHANGES and task.event_id > settled_until:
            state = transitions.settled(state, decode(task.input, Permit), task.outcome())
    heeded = sum(each.decision == "heed" for each in run.journal)
    return after_signals(state, [each.command for each in run.commands if each.by_signal][heeded:])


def with_gate_states(run: Run, gates: list[Task]) -> Run:
    """The input of each of these rulings then holds the whole state that the gate saw."""
    if not run.has_journal:
        format_one.make_whole(run, gates)
        return run
    document, waiting = as_json(run.first_state(), FleetState), {gate.event_id: gate for gate in gates}
    for change in run.journal:
        document = folded(document, change.changes)
        if gate := waiting.get(change.event_id):
            gate.input = to_json(json.loads(gate.input) | {"state": document})
    return replace(run, journal=[])

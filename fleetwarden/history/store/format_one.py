"""Reads the states in a run of format 1, which has no journal.

Each plan's input is a copy of the state without people's and the model's words. What follows it is applied
in the order of the history. Above 40 instances, all but a round's first input hold only those that changed.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from pydantic_core import to_json

from fleetwarden.domain.events import messages, transitions, turns
from fleetwarden.domain.events.commands import signalled
from fleetwarden.domain.events.migration import upgraded
from fleetwarden.domain.events.notices import announced, broken_off
from fleetwarden.domain.model.actions import CHANGES, Action, Permit
from fleetwarden.domain.model.commands import Command
from fleetwarden.domain.model.conversation import Turn
from fleetwarden.domain.model.health import Diagnosis
from fleetwarden.domain.model.instances import Instance
from fleetwarden.domain.model.messages import Decider, GateRequest, Plan, RoundRecord, TurnRequest
from fleetwarden.domain.model.state import FleetState
from fleetwarden.history.store.runs import Run, Task, decode

RECORDS = ("plan", "model_turn", "announce")
WORDS = ("conversation", "notes", "inbox", "feedback", "messages", "messages_received", "offers")

_Event = tuple[int, Callable[[], None]]  # its id in the history, and what it does


@dataclass(frozen=True, slots=True)
class _Excerpt:
    gone: tuple[int, ...]
    listing_known: bool


@dataclass(frozen=True, slots=True)
class _Input:
    excerpt: _Excerpt | None = None


def last_state(run: Run) -> FleetState:
    reader = _Reader(run.first_state())
    for _, apply in sorted(reader.events(run), key=lambda event: event[0]):
        apply()
    return reader.state


def make_whole(run: Run, gates: list[Task]) -> None:
    reader = _Reader(run.first_state())
    for task in run.activities if any(b'"excerpt":{' in gate.input for gate in gates) else ():
        if task.name == "plan":
            reader.checkpoint(task)
        elif task in gates:
            state = reader.whole(to_json(json.loads(task.input)["state"]))
            task.input = to_json(replace(decode(task.input, GateRequest), state=state))


def _with_words_of(source: FleetState, state: FleetState) -> FleetState:
    return replace(state, **{name: getattr(source, name) for name in WORDS})


class _Reader:
    def __init__(self, state: FleetState) -> None:
        self.state = state
        self._instances: Mapping[int, Instance] = {}  # of the round's first plan
        self._plan: Plan | None = None
        self._answering: tuple[str, ...] = ()

    def events(self, run: Run) -> Iterator[_Event]:
        for sent in run.commands:
            yield sent.event_id, partial(self._signal, sent.command)
        for child in run.children:
            if child.result is not None:
                yield child.done_event_id, partial(self._diagnosed, child.result)
        for task in run.activities:
            end = task.done_event_id or task.event_id
            if task.name == "plan":
                yield task.event_id, partial(self.checkpoint, task)
            if task.name == "model_turn":
                yield task.event_id, partial(self._words, task)
            if task.name in CHANGES:
                yield task.event_id, partial(self._permitted, task)
                yield end, partial(self._settled, task)
            elif task.result is not None:
                yield end, partial(self._completed, task, task.result)

    def whole(self, data: bytes) -> FleetState:
        state, excerpt = decode(data, FleetState), decode(data, _Input).excerpt
        if excerpt is None:
            return state
        kept = {id: instance for id, instance in self._instances.items() if id not in excerpt.gone}
        return replace(state, instances={**kept, **state.instances}, listing_known=excerpt.listing_known)

    def checkpoint(self, plan: Task) -> None:
        state = self.whole(plan.input)
        if plan.result is not None and decode(plan.input, _Input).excerpt is None:
            advice = decode(plan.result, Plan).advice
            self._instances = transitions.with_estimates(
                state, advice.expected_rates, advice.witnesses
            ).instances
        self.state = _with_words_of(self.state, state)

    def _signal(self, command: Command) -> None:
        self.state = signalled(self.state, command)[0]

    def _words(self, turn: Task) -> None:
        self.state = _with_words_of(upgraded(decode(turn.input, TurnRequest).state), self.state)

    def _diagnosed(self, result: bytes) -> None:
        self.state = transitions.diagnosed(self.state, decode(result, Diagnosis))

    def _permitted(self, action: Task) -> None:
        self.state = transitions.permitted(self.state, decode(action.input, Permit))

    def _settled(self, action: Task) -> None:
        """One without a reply may have happened, so a launch keeps its place and its share of the budget."""
        self.state = transitions.settled(self.state, decode(action.input, Permit), action.outcome())

    def _completed(self, task: Task, result: bytes) -> None:
        if task.name == "plan":
            self._plan = decode(result, Plan)
            self.state = transitions.planned(self.state, self._plan)
        elif task.name == "model_turn":
            self._replied(decode(task.input, TurnRequest), decode(result, Turn))
        elif task.name == "announce":
            self._announced(decode(task.input, RoundRecord), decode(result, list[str]))

    def _replied(self, request: TurnRequest, turn: Turn) -> None:
        self.state, _ = turns.requested(turns.replied(self.state, request, turn), request, turn)
        self._answering = request.messages
        for call in turn.calls:
            if call.action is Action.REMEMBER:
                self.state = turns.remembered(self.state, call.text)

    def _announced(self, record: RoundRecord, sent: list[str]) -> None:
        if not record.finished:
            self.state = broken_off(self.state, record.summary)
        elif self._plan and record.decider is Decider.MODEL:
            self.state = messages.answered_in_words(self.state, self._answering, record.said)
            self.state = turns.consulted(self.state, self._plan, record.steps)
        self.state = announced(self.state, record, sent)

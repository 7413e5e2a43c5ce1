"""One run's history as plain data. Payloads stay bytes until somebody asks for them."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from pydantic import ValidationError
from pydantic_core import to_json
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import TimeoutType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.converter import DataConverter

from fleetwarden.domain.events.commands import WHOLE_COMMAND, command_in
from fleetwarden.domain.events.definitions import COMMANDS
from fleetwarden.domain.events.migration import opened
from fleetwarden.domain.model.actions import NOT_PICKED_UP, Outcome, Result
from fleetwarden.domain.model.commands import Command, Receipt
from fleetwarden.domain.model.messages import FleetInput
from fleetwarden.domain.model.payloads import argument
from fleetwarden.domain.model.state import FleetState, Order
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.journal import Document, Entry

T = TypeVar("T")

DIAGNOSE_WORKFLOW = "DiagnoseWorkflow"
OBEYING = ("obey", "heed")  # the decisions that take a command
LOCAL_ACTIVITY = "core_local_activity"  # the name of its marker
JOURNAL = "journal"  # among the wanted activities: the changes that all decisions made


class UnreadableHistory(Unavailable):
    def __init__(self, kind: type) -> None:
        name = getattr(kind, "__name__", str(kind)).strip("_")
        super().__init__(
            f"Temporal's history holds a record ({name}) that cannot be read. "
            "Use the version of fleetwarden that the fleet's controller runs."
        )


def decode(data: bytes, kind: type[T]) -> T:
    """Fields that `kind` lacks are skipped, so a small type reads a large record quickly."""
    try:
        value: T = opened(data, kind)
    except ValidationError:
        raise UnreadableHistory(kind) from None
    return value


@dataclass(slots=True)
class Task:
    """An activity, or a child workflow."""

    name: str
    event_id: int
    time: float  # by Temporal's clock
    input: bytes
    result: bytes | None = None  # None unless it completed
    done_event_id: int = 0
    done_time: float = 0.0
    workflow_id: str = ""  # of a child
    run_id: str = ""
    dropped: bool = False  # since no worker took it up

    def outcome(self) -> Outcome:
        """Of an action."""
        if self.result is None:
            return NOT_PICKED_UP if self.dropped else Outcome(Result.UNKNOWN, "no reply was recorded")
        return decode(self.result, Outcome)


@dataclass(frozen=True, slots=True)
class Sent:
    """A command as it arrived, whatever became of it."""

    command: Command
    event_id: int
    time: float
    by_signal: bool = True

    @property
    def name(self) -> str:
        return self.command.name

    def about(self, instance_id: int, kind: type[T], default: T) -> T | None:
        """Its second argument, if the first is this instance. The workflow refuses a malformed one too."""
        first, second, *_ = (*self.command.arguments, None, None)
        with suppress(InputError):
            if argument(first, int) == instance_id:
                return default if second is None else cast(T, argument(second, kind))
        return None

    def order_for(self, instance_id: int) -> Order | None:
        if self.name == "close":
            return Order()
        return self.about(instance_id, Order, Order()) if self.name == "remove" else None


@dataclass(frozen=True, slots=True)
class Change:
    """What one decision did to the state."""

    decision: str
    event_id: int
    changes: Document


@dataclass(slots=True)
class Run:
    run_id: str
    workflow_type: str = ""
    continues: str = ""  # the run before continue-as-new
    input: bytes = b""
    result: bytes | None = None
    activities: list[Task] = field(default_factory=list)
    children: list[Task] = field(default_factory=list)
    commands: list[Sent] = field(default_factory=list)
    journal: list[Change] = field(default_factory=list)
    has_journal: bool = False  # else it has format 1, or has decided nothing yet

    def first_state(self) -> FleetState:
        return decode(self.input, FleetInput).state


async def decoded(payloads: Payloads, converter: DataConverter) -> list[bytes]:
    codec = converter.payload_codec
    return [each.data for each in (await codec.decode(payloads.payloads) if codec else payloads.payloads)]


async def read_run(
    run_id: str, events: Sequence[HistoryEvent], wanted: Collection[str], converter: DataConverter
) -> Run:
    """Of the activities, only the `wanted` types are kept: the others are most of a history."""

    async def first(payloads: Payloads) -> bytes:
        return next(iter(await decoded(payloads, converter)), b"")

    run = Run(run_id)
    tasks: dict[int, Task] = {}
    for event in events:
        kind = event.WhichOneof("attributes") or ""
        body: Any = getattr(event, kind, None)
        match kind.removesuffix("_event_attributes"):
            case "workflow_execution_started":
                run.workflow_type, run.input = body.workflow_type.name, await first(body.input)
                run.continues = body.continued_execution_run_id
            case "workflow_execution_completed":
                run.result = await first(body.result)
            case "workflow_execution_signaled" if body.signal_name in (*COMMANDS, WHOLE_COMMAND):
                _sent(run, event, body.signal_name, await decoded(body.input, converter), by_signal=True)
            case "workflow_execution_update_accepted" if body.accepted_request.input.name == WHOLE_COMMAND:
                arguments = await decoded(body.accepted_request.input.args, converter)
                _sent(run, event, WHOLE_COMMAND, arguments, by_signal=False)
            case "marker_recorded" if body.marker_name == LOCAL_ACTIVITY:
                run.has_journal = True
                name = json.loads(body.details["data"].payloads[0].data)["activity_type"]
                if name in wanted or name in OBEYING or JOURNAL in wanted:
                    _decided(run, event, name, await first(body.details["result"]), wanted)
            case "activity_task_scheduled" if body.activity_type.name in wanted:
                task = Task(body.activity_type.name, event.event_id, _time(event), await first(body.input))
                run.activities.append(tasks.setdefault(event.event_id, task))
            case "activity_task_completed" if body.scheduled_event_id in tasks:
                _complete(tasks[body.scheduled_event_id], event, await first(body.result))
            case "activity_task_timed_out" if body.scheduled_event_id in tasks:
                limit = body.failure.timeout_failure_info.timeout_type
                tasks[body.scheduled_event_id].dropped = limit == TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START
            case "start_child_workflow_execution_initiated" if body.workflow_type.name == DIAGNOSE_WORKFLOW:
                task = Task(DIAGNOSE_WORKFLOW, event.event_id, _time(event), await first(body.input))
                task.workflow_id = body.workflow_id
                run.children.append(tasks.setdefault(event.event_id, task))
            case "child_workflow_execution_started" if body.initiated_event_id in tasks:
                tasks[body.initiated_event_id].run_id = body.workflow_execution.run_id
            case "child_workflow_execution_completed" if body.initiated_event_id in tasks:
                _complete(tasks[body.initiated_event_id], event, await first(body.result))
    return run


def _sent(run: Run, event: HistoryEvent, name: str, arguments: list[bytes], *, by_signal: bool) -> None:
    with suppress(UnreadableHistory):  # the SDK drops such a one too
        command = command_in(Command(name, tuple(decode(data or b"null", object) for data in arguments)))
        run.commands.append(Sent(command, event.event_id, _time(event), by_signal))


def _decided(run: Run, event: HistoryEvent, name: str, result: bytes, wanted: Collection[str]) -> None:
    """A decision that failed has no result. A ruling's task gets its call as its input, as in format 1."""
    entry = decode(result, Entry) if result else Entry(None, {})
    if JOURNAL in wanted:
        run.journal.append(Change(name, event.event_id, entry.changes))
    if name in OBEYING and entry.value:
        released = decode(to_json(entry.value), Receipt).released
        run.commands += [Sent(each, event.event_id, _time(event), by_signal=False) for each in released]
    if name == "gate" and name in wanted and result:
        task = Task(name, event.event_id, _time(event), to_json({"call": entry.value["call"]}))
        _complete(task, event, to_json(entry.value))
        run.activities.append(task)


def _complete(task: Task, event: HistoryEvent, result: bytes) -> None:
    task.result, task.done_event_id, task.done_time = result, event.event_id, _time(event)


def _time(event: HistoryEvent) -> float:
    return event.event_time.seconds + event.event_time.nanos / 1e9

"""The fleet's life: a round on each timer or command, and continue-as-new with all state carried."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

with workflow.unsafe.imports_passed_through():
    from fleetwarden.decisions import Decisions
    from fleetwarden.domain.events.commands import after_signals
    from fleetwarden.domain.model.commands import Command, Receipt
    from fleetwarden.domain.model.messages import FleetInput, Recap, RoundLimits, RoundRecord
    from fleetwarden.domain.model.state import STATE_FORMAT, FleetState
    from fleetwarden.domain.views.status import Status, status_of
    from fleetwarden.round import Decision, Round
    from fleetwarden.telemetry.spans import traced_round
    from workflows.display import fleet_details
    from workflows.options import failure_text

from workflows.effects import TemporalEffects
from workflows.journal import TemporalJournal

SHORTEST_REST = 1.0  # between rounds on the timer, however long a round took
TIME_TO_LEAVE = 5.0  # for a worker that has handed over, before the next round begins
MOST_IN_A_RECAP = 300  # steps and alerts


def _signal(name: str) -> Callable[..., Awaitable[None]]:
    """It takes any JSON, since the SDK would drop a signal whose arguments did not fit, without a word."""

    async def handler(self: Any, *arguments: Any) -> None:
        self._journal.signals.append(signal := Command(name, arguments))
        with suppress(FailureError):  # which would end the workflow
            await self._steer(Decisions.heed, signal)

    return workflow.signal(name=name)(handler)


@workflow.defn
class FleetWorkflow:
    @workflow.init
    def __init__(self, input: FleetInput) -> None:
        if input.state.format > STATE_FORMAT:
            # Not an ApplicationError: the task is retried, and a newer worker can take it.
            raise RuntimeError(
                f"This fleet's state has format {input.state.format}. Upgrade this controller."
            )
        self._journal = TemporalJournal(input.state)
        self._limits = RoundLimits()
        self._next_round_at = input.next_round_at
        self._begun = self._awaited = 0  # rounds in this run
        self._records: list[RoundRecord] = []
        self._round_wanted = self._steered = self._handing_over = False

    @workflow.run
    async def run(self, input: FleetInput) -> FleetState:
        self._show()
        while not self._is_over():
            await self._rest()
            if self._journal.state.ended:
                break
            if not self._handing_over or self._is_awaited():
                with traced_round(self._journal.state.round + 1):
                    await self._play()
            if self._run_is_over() and not self._is_over():
                await workflow.wait_condition(lambda: workflow.all_handlers_finished() or self._is_awaited())
                if not (self._is_awaited() or self._is_over()):
                    workflow.continue_as_new(self._next_input())
        await self._journal.decide(Decisions.obey, Command("end"))
        await workflow.wait_condition(workflow.all_handlers_finished)
        return self._journal.state

    @workflow.query
    def status(self) -> Status:
        return status_of(self.state())

    @workflow.query
    def state(self) -> FleetState:
        """With the signals that wait for their turn, since their senders expect to see them."""
        return after_signals(self._journal.state, self._journal.signals)

    @workflow.update
    async def command(self, command: Command) -> Receipt:
        return await self._steer(Decisions.obey, command)

    @workflow.update
    async def round(self) -> RoundRecord | None:
        """Plays a round that begins after this call, and returns its record."""
        self._round_wanted = True
        self._awaited = awaited = self._begun + 1
        await workflow.wait_condition(lambda: len(self._records) >= awaited or self._journal.state.ended)
        return self._records[-1] if self._records else None

    # Each command is also a signal, which Temporal keeps while no worker runs.
    whole_command = _signal("command")
    pause = _signal("pause")
    resume = _signal("resume")
    feedback = _signal("feedback")
    withdraw = _signal("withdraw")
    clear_feedback = _signal("clear_feedback")
    directive = _signal("directive")
    add_directive = _signal("add_directive")
    cancel_directive = _signal("cancel_directive")
    approve_directive = _signal("approve_directive")
    override = _signal("override")
    pin = _signal("pin")
    remove = _signal("remove")
    restart = _signal("restart")
    launch = _signal("launch")
    adopt = _signal("adopt")
    start_rollout = _signal("start_rollout")
    abort_rollout = _signal("abort_rollout")
    approve = _signal("approve")
    approve_message = _signal("approve_message")
    acknowledge = _signal("acknowledge")
    reset_breaker = _signal("reset_breaker")
    take_over = _signal("take_over")
    ban = _signal("ban")
    clear_machine = _signal("clear_machine")
    close = _signal("close")
    end = _signal("end")

    @workflow.signal
    def wake(self, *_: Any) -> None:
        self._round_wanted = True

    @workflow.signal
    def hand_over(self, *_: Any) -> None:
        """From a worker that is leaving: end this run after the round under way."""
        self._handing_over = True

    async def _steer(self, decision: Decision[[Command], Receipt], command: Command) -> Receipt:
        self._steered = True
        self._round_wanted |= command.name != "pause"  # that round's first decision waits for this one
        receipt = await self._journal.decide(decision, command)
        self._show()
        return receipt

    def _is_awaited(self) -> bool:
        return self._awaited > len(self._records)

    def _is_over(self) -> bool:
        state = self._journal.state
        only_pins = all(instance.pinned for instance in state.instances.values())
        all_listed = state.listing_known and all(each.listed for each in state.accounts.values())
        return state.ended or (state.closing and all_listed and only_pins and not state.launches)

    def _run_is_over(self) -> bool:
        limits, age = self._limits, workflow.time() - workflow.info().start_time.timestamp()
        full = len(self._records) >= (limits.rounds_in_a_run or math.inf)
        old = age >= (limits.run_seconds or math.inf)
        return full or old or self._handing_over or workflow.info().is_continue_as_new_suggested()

    def _next_input(self) -> FleetInput:
        next_round_at = 0.0 if self._round_wanted else self._next_round_at
        if self._handing_over:
            next_round_at = max(next_round_at, workflow.time() + TIME_TO_LEAVE)
        return FleetInput(self._journal.state, next_round_at, self._recap())

    def _recap(self) -> Recap | None:
        """None where readers need the run itself, or where it could make the input too large."""
        items = sum(len(record.steps) + len(record.alerts) for record in self._records)
        if items > MOST_IN_A_RECAP or not all(record.finished for record in self._records):
            return None
        return Recap(tuple(self._records), self._steered, workflow.info().continued_run_id or "")

    async def _rest(self) -> None:
        def cut_short() -> bool:
            return self._round_wanted or self._handing_over

        rest = self._next_round_at - workflow.time()
        if rest > 0 and not cut_short():
            with suppress(TimeoutError):
                await workflow.wait_condition(cut_short, timeout=rest, timeout_summary="Until the next round")
        async with self._journal.turn:  # the command that ended the rest may be `end`
            pass

    async def _play(self) -> None:
        self._round_wanted, began_at = False, workflow.time()
        self._begun += 1
        played = Round(self._journal, TemporalEffects())
        try:
            record = await played.play()
        except FailureError as error:
            record = await played.abandon(failure_text(error))
        self._records.append(record)
        self._limits, state = played.limits, self._journal.state
        until_woken = [each.due - state.now for each in state.wake_ups if each.due > state.now]
        interval = min([state.interval, *until_woken])
        self._next_round_at = max(began_at + interval, workflow.time() + min(interval, SHORTEST_REST))
        self._show()

    def _show(self) -> None:
        workflow.set_current_details(fleet_details(self._journal.state))

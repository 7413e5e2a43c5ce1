"""What directives, proposals and wake-ups do to the state. One that cannot be obeyed raises InputError."""

import math
from dataclasses import replace

from fleetwarden.domain.events.definitions import command
from fleetwarden.domain.events.notices import told, with_notice
from fleetwarden.domain.model.actions import REMOVALS
from fleetwarden.domain.model.commands import Receipt
from fleetwarden.domain.model.directives import MOST_DIRECTIVES, Directive, DirectiveChanges, WakeUp
from fleetwarden.domain.model.payloads import Words
from fleetwarden.domain.model.state import FleetState, Order, Proposal
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import DAY, timestamp
from fleetwarden.errors import InputError

LONGEST_REQUEST = 1000
MOST_WAKE_UPS = 10
MOST_PROPOSALS = 20
PROPOSAL_LASTS = DAY


def _made(_before: FleetState, after: FleetState, *_: object) -> Receipt:
    made = after.directives[-1]
    return Receipt(f"Made {made.id}.{held_for_approval(made) * made.awaits_approval}", made=made.id)


@command(_made)
def add_directive(state: FleetState, directive: Directive) -> FleetState:
    """It comes last in `state.directives`, with its id. The planner says whether it makes sense."""
    if len(state.directives) >= MOST_DIRECTIVES:
        raise InputError(f"The limit is {MOST_DIRECTIVES} directives. Cancel one first.")
    if not directive.is_sound:
        raise InputError("That directive's amount or times make no sense. Send its words to `directive`.")
    if not directive.daily and (directive.period.ends or math.inf) <= state.now:
        raise InputError("That directive's time is over.")
    number = state.directives_made + 1
    added = replace(directive, id=f"d{number}", approved=False)
    state = replace(state, directives=(*state.directives, added), directives_made=number)
    return state if added.by_model else told(state, f"The operator set directive {added.id}.")


@command("The next round reads the directive.", name="directive")
def request_directive(state: FleetState, words: Words = "") -> FleetState:
    """Reading a time takes the settings and a clock, so the words wait for the next plan."""
    if len(words) > LONGEST_REQUEST:
        raise InputError(f"The directive has {len(words)} characters, and the limit is {LONGEST_REQUEST}.")
    if len(state.directive_requests) >= MOST_DIRECTIVES:
        raise InputError(f"{MOST_DIRECTIVES} directives are waiting to be read already.")
    return replace(state, directive_requests=(*state.directive_requests, words))


@command("Directive {id} is cancelled.")
def cancel_directive(state: FleetState, id: Words = "") -> FleetState:
    gone = directive_named(state, id)
    others = tuple(each for each in state.directives if each is not gone)
    return told(replace(state, directives=others), f"The operator cancelled directive {gone.id}.")


@command("Approved. Directive {id} may now remove instances.")
def approve_directive(state: FleetState, id: Words = "") -> FleetState:
    waiting = directive_named(state, id)
    if not waiting.awaits_approval:
        raise InputError(f"Directive {waiting.id} needs no approval.")
    directives = tuple(replace(each, approved=True) if each is waiting else each for each in state.directives)
    held, approved = held_for_approval(waiting), " A person has approved it."
    messages = tuple(
        replace(each, outcomes=tuple(line.replace(held, approved) for line in each.outcomes))
        for each in state.messages
    )
    state = replace(state, directives=directives, messages=messages)
    return told(state, f"The operator approved directive {waiting.id}.")


def held_for_approval(directive: Directive) -> str:
    return f" It removes nothing until `fleetwarden approve {directive.id}`."


def directive_named(state: FleetState, id: str) -> Directive:
    wanted = f"d{id.strip().lower().removeprefix('d')}"
    for directive in state.directives:
        if directive.id == wanted:
            return directive
    raise InputError(f"There is no directive {one_line(id, 20)}. `fleetwarden directive list` shows them.")


def with_changes(state: FleetState, changes: DirectiveChanges) -> FleetState:
    """Directives that came or went while the plan was made stay as they are."""
    kept = []
    for directive in state.directives:
        if period := changes.periods.get(directive.id, directive.period):
            kept.append(replace(directive, period=period))
        else:
            state = told(state, f"Directive {directive.id} ({directive.kind}) has ended.")
    state = replace(
        state, directives=tuple(kept), directive_requests=state.directive_requests[changes.read :]
    )
    for answer in changes.answers:
        state = with_notice(state, answer)
    for directive in changes.accepted:
        try:
            state = add_directive(state, directive)
        except InputError as error:
            state = with_notice(state, f"A signal was refused. {error}")
    return state


def propose(state: FleetState, instance_id: int, order: Order, reason: str) -> FleetState:
    """The model's wish for a removal that no measurement supports. It does nothing until it is approved."""
    instance = state.instances.get(instance_id)
    if instance is None:
        raise InputError(f"{instance_id} is not an instance of this fleet.")
    if instance.pinned or instance_id in state.orders:
        raise InputError(f"A person has {'pinned it' if instance.pinned else 'ordered its removal already'}.")
    if order.action not in REMOVALS:
        raise InputError(f"A proposal is to stop or destroy, not to {order.action}.")
    # Else a person could read one proposal and approve another.
    standing = state.proposals.get(instance_id)
    if standing or instance_id in state.approvals:
        raise InputError(f"A removal of instance {instance_id} awaits approval already.")
    if len(state.proposals) >= MOST_PROPOSALS:
        raise InputError(f"{MOST_PROPOSALS} proposals await approval already.")
    proposal = Proposal(replace(order, drain=True), one_line(reason), state.now)
    return replace(state, proposals={**state.proposals, instance_id: proposal})


def approve_proposal(state: FleetState, instance_id: int) -> FleetState:
    """It becomes that person's order."""
    proposal = state.proposals.get(instance_id)
    if proposal is None or state.instances[instance_id].pinned:
        raise InputError(f"No proposal for instance {instance_id} awaits approval.")
    others = {id: each for id, each in state.proposals.items() if id != instance_id}
    state = replace(state, proposals=others, orders={**state.orders, instance_id: proposal.order})
    return told(state, f"The operator approved: {proposal.order.verb} instance {instance_id}.")


def without_lapsed_proposals(state: FleetState) -> FleetState:
    standing = {
        id: proposal
        for id, proposal in state.proposals.items()
        if state.now - proposal.asked_at < PROPOSAL_LASTS
        and not state.instances[id].pinned
        and id not in state.orders
    }
    return replace(state, proposals=standing)


def wake_at(state: FleetState, due: float, note: str = "") -> FleetState:
    wake_ups = sorted({*state.wake_ups, WakeUp(due, one_line(note))}, key=lambda each: (each.due, each.note))
    if len(wake_ups) > MOST_WAKE_UPS:
        raise InputError(f"{MOST_WAKE_UPS} wake-ups are set already.")
    return replace(state, wake_ups=tuple(wake_ups))


def woken(state: FleetState) -> FleetState:
    """Those that are due become news, which is kept until the model has read it."""
    for wake_up in state.wake_ups:
        if wake_up.due <= state.now:
            state = told(state, f"You asked to be woken at {timestamp(wake_up.due)}. {wake_up.note}".strip())
    return replace(state, wake_ups=tuple(each for each in state.wake_ups if each.due > state.now))

"""What people's commands do to the fleet's state. One that cannot be obeyed raises InputError."""

from dataclasses import replace
from typing import Any

from fleetwarden.domain.events import messages
from fleetwarden.domain.events.definitions import command
from fleetwarden.domain.events.directives import approve_proposal
from fleetwarden.domain.events.holds import only_watches
from fleetwarden.domain.events.leases import taken_over
from fleetwarden.domain.events.notices import told
from fleetwarden.domain.events.transitions import changed
from fleetwarden.domain.model.actions import REMOVALS, Action
from fleetwarden.domain.model.commands import Receipt
from fleetwarden.domain.model.instances import ACTIVE, Instance
from fleetwarden.domain.model.payloads import Words
from fleetwarden.domain.model.records import MOST_BANS, TrackRecord, bounded
from fleetwarden.domain.model.state import FleetState, Order
from fleetwarden.domain.model.text import one_line, printable
from fleetwarden.errors import InputError

LONGEST_FEEDBACK = 1000
MOST_STANDING_FEEDBACK = 6000  # characters in all, since every prompt carries them
LONGEST_SETTING = 100
MOST_OVERRIDES = 50
LONGEST_REASON = 120


def _noted(_: FleetState, state: FleetState, text: str) -> Receipt:
    id = next(each.id for each in reversed(state.messages) if each.text == checked_words(text, "feedback"))
    return Receipt(
        f"Noted as message {id}. A model reads it in the next round; the planner alone does not.", made=id
    )


def _overridden(_before: FleetState, _after: FleetState, key: str, value: str | None) -> str:
    if value is None:
        return f"The file's {key} is in force again."
    return f"{key} is now {value}. It overrides the file, after a restart too, until `fleetwarden unset`."


def _pinned(before: FleetState, _: FleetState, instance_id: int, pinned: bool) -> str:
    now = "is pinned. Nothing stops, destroys or restarts it" if pinned else "is no longer pinned"
    called_off = pinned and called_off_by_a_pin(before, instance_id)
    return f"Instance {instance_id} {now}." + (f" That calls off {called_off}." if called_off else "")


def called_off_by_a_pin(state: FleetState, instance_id: int) -> str:
    """As in "the order to destroy it". Empty if nothing is about to happen to the instance."""
    if order := state.orders.get(instance_id):
        return f"the order to {order.verb} it"
    instance = state.instances.get(instance_id)
    awaited = instance_id in state.proposals or instance_id in state.approvals
    return "its removal" if awaited or (instance and instance.leaving) else ""


def _order_taken(_before: FleetState, state: FleetState, instance_id: int, *_: object) -> str:
    order = state.orders[instance_id]
    text = f"Ordered: {order.verb} {instance_id} after a diagnosis{', once it holds no work' * order.drain}."
    waits = " It works on until the others cover demand, unless the limits leave no room beside it."
    return text + waits * order.replace


@command("Paused. Instances keep running and billing.")
def pause(state: FleetState, note: Words = "", *_: Any) -> FleetState:
    return told(replace(state, paused=True), f"The operator paused the fleet. {one_line(note)}".strip())


@command("Resumed.")
def resume(state: FleetState, note: Words = "") -> FleetState:
    return told(replace(state, paused=False), f"The operator resumed the fleet. {one_line(note)}".strip())


def checked_words(text: str, what: str) -> str:
    if len(text) > LONGEST_FEEDBACK:
        raise InputError(
            f"The {what} has {len(text)} characters, and the limit is {LONGEST_FEEDBACK}. Shorten it."
        )
    text = printable(text).strip()
    if not text:
        raise InputError(f"The {what} is empty. Give it a text.")
    return text


@command(_noted)
def feedback(state: FleetState, text: Words = "") -> FleetState:
    text = checked_words(text, "feedback")
    if sum(len(known) + 10 for known in {*state.feedback, text}) > MOST_STANDING_FEEDBACK:
        raise InputError(
            f"Standing feedback would pass its limit of {MOST_STANDING_FEEDBACK} characters. Make room "
            "with `fleetwarden feedback --withdraw ID`, and send this again."
        )
    return told(messages.received(state, text), f"Feedback from the operator: {text}")


@command("Message {message_id} is withdrawn, with any directive that was made from it.")
def withdraw(state: FleetState, message_id: Words = "") -> FleetState:
    message = messages.message_named(state, message_id)
    news = f"The operator withdrew message {message.id}: {one_line(message.text)}"
    return told(messages.withdrawn(state, message.id), news)


@command("All feedback is withdrawn.")
def clear_feedback(state: FleetState) -> FleetState:
    for message in state.messages:
        if message.is_open:
            state = messages.withdrawn(state, message.id)
    return told(state, "The operator withdrew all earlier feedback.")


@command(_overridden)
def override(state: FleetState, key: str, value: str | None = None) -> FleetState:
    """None gives the key back to the configuration file."""
    others = {known: text for known, text in state.overrides.items() if known != key}
    if value is not None:
        if max(len(key), len(value)) > LONGEST_SETTING or len(others) >= MOST_OVERRIDES:
            raise InputError(
                f"The limits are {MOST_OVERRIDES} settings, and {LONGEST_SETTING} characters for a key or "
                "value. `fleetwarden unset` makes room."
            )
        return told(
            replace(state, overrides={**others, key: value}), one_line(f"The operator set {key} to {value}.")
        )
    if key not in state.overrides:
        raise InputError(f"{one_line(key)} was not changed by `set`: the file is in force already.")
    return told(
        replace(state, overrides=others), one_line(f"The operator gave {key} back to the configuration file.")
    )


@command(_pinned)
def pin(state: FleetState, instance_id: int, pinned: bool = True) -> FleetState:
    _instance(state, instance_id)
    orders = {id: order for id, order in state.orders.items() if id != instance_id or not pinned}
    state = changed(replace(state, orders=orders), instance_id, pinned=pinned)
    return told(state, f"The operator {'pinned' if pinned else 'unpinned'} instance {instance_id}.")


@command(_order_taken)
def remove(state: FleetState, instance_id: int, order: Order | None = None) -> FleetState:
    order = order or Order()
    if order.action not in REMOVALS:
        raise InputError(f"An order is to stop or destroy, not to {order.action}.")
    if order.replace and not order.drain:
        raise InputError("An instance that is being replaced works on until then, so it cannot go at once.")
    instance = state.instances.get(instance_id)
    if order.action is Action.STOP and instance and not instance.host.keeps_disk:
        raise InputError(f"A stop would erase the disk of {instance_id}. To destroy it, leave out --stop.")
    return _ordered(state, instance_id, order)


@command(_order_taken)
def restart(state: FleetState, instance_id: int, drain: bool = True) -> FleetState:
    instance, earlier = _instance(state, instance_id), state.orders.get(instance_id)
    if instance.stage not in ACTIVE:
        raise InputError(f"Instance {instance_id} is {instance.stage_name}, so it cannot be restarted.")
    if earlier and earlier.action in REMOVALS:
        raise InputError(
            f"Instance {instance_id} is to be removed, so it cannot be restarted. "
            f"`fleetwarden pin {instance_id}` calls the removal off."
        )
    return _ordered(state, instance_id, Order(Action.RESTART, drain))


def _ordered(state: FleetState, instance_id: int, order: Order) -> FleetState:
    if _instance(state, instance_id).pinned:
        raise InputError(
            f"Instance {instance_id} is pinned, so nothing removes or restarts it. "
            f"`fleetwarden unpin {instance_id}` allows that again."
        )
    state = replace(state, orders={**state.orders, instance_id: order})
    return told(state, f"The operator ordered: {order.verb} instance {instance_id}.")


@command("Approved. Instance {instance_id} goes if the reason still holds.")
def approve(state: FleetState, instance_id: int) -> FleetState:
    if instance_id in state.proposals:
        return approve_proposal(state, instance_id)
    approval = state.approvals.get(instance_id)
    if approval is None:
        raise InputError(
            f"No removal of instance {instance_id} awaits approval. `fleetwarden alerts` lists those that do."
        )
    state = replace(state, approvals={**state.approvals, instance_id: replace(approval, granted=True)})
    return told(state, f"The operator approved: {approval.action} instance {instance_id}.")


@command("Acknowledged. It is not sent again.")
def acknowledge(state: FleetState, key: str = "") -> FleetState:
    """No key is all of them."""
    if key and key not in state.alerts:
        raise InputError(f"There is no alert {one_line(key, 60)}. `fleetwarden alerts` lists them.")
    seen = {
        k: replace(a, acknowledged=True)
        for k, a in state.alerts.items()
        if key in ("", k) and not a.acknowledged
    }
    if not seen:
        return state
    news = one_line(f"The operator acknowledged these alerts: {', '.join(seen)}.")
    return told(replace(state, alerts={**state.alerts, **seen}), news)


@command("The breaker is reset.")
def reset_breaker(state: FleetState) -> FleetState:
    if state.breaker_latched_at is None:
        raise InputError("The breaker has not latched.")
    return told(
        replace(state, breaker_latched_at=None, breaker_reset_at=state.now), "The operator reset the breaker."
    )


@command("This controller is in charge. If the other one still runs, stop it.")
def take_over(state: FleetState) -> FleetState:
    """Of the instances that are there now. The other controller then finds our leases, and only watches."""
    if not only_watches(state):
        raise InputError("No instance bears another controller's mark, so there is nothing to take over.")
    return told(taken_over(state, by_force=True), "The operator took the fleet over from another controller.")


@command("Machine {machine_id} is banned. Its instances stay.")
def ban(state: FleetState, machine_id: int, reason: Words = "") -> FleetState:
    if (pod := state.instances.get(machine_id)) and pod.host.pooled:
        raise InputError(
            f"{machine_id} is an instance, on a machine without a name. Its pool is {pod.host.machine_id}."
        )
    if sum(record.banned for id, record in state.records.items() if id != machine_id) >= MOST_BANS:
        raise InputError(f"The limit is {MOST_BANS} banned machines. Clear one first.")
    if len(reason) > LONGEST_REASON:
        raise InputError(f"The reason has {len(reason)} characters, and the limit is {LONGEST_REASON}.")
    if reason := one_line(reason, LONGEST_REASON):
        state = replace(state, ban_reasons={**state.ban_reasons, machine_id: reason})
    record = replace(state.records.get(machine_id, TrackRecord()), banned=True)
    state = replace(state, records=bounded({**state.records, machine_id: record}))
    return told(state, f"The operator banned machine {machine_id}. {reason}".strip())


@command("Machine {machine_id} is cleared of its ban and its failures.")
def clear_machine(state: FleetState, machine_id: int) -> FleetState:
    if machine_id not in state.records:
        raise InputError(f"Machine {machine_id} has no record. `fleetwarden machines` lists them.")
    record = replace(state.records[machine_id], banned=False, failures=0, failed_at=None, declined_at=None)
    reasons = {id: reason for id, reason in state.ban_reasons.items() if id != machine_id}
    state = replace(state, records={**state.records, machine_id: record}, ban_reasons=reasons)
    return told(state, f"The operator cleared machine {machine_id}.")


@command("The fleet is shutting down.")
def close(state: FleetState) -> FleetState:
    """Drain and destroy everything that is not pinned, then end."""
    hurried = {id for id, order in state.orders.items() if order.action in REMOVALS and not order.drain}
    orders = {i.id: Order(drain=i.id not in hurried) for i in state.instances.values() if not i.pinned}
    return replace(state, closing=True, orders=orders)


@command("The fleet's workflow has ended.")
def end(state: FleetState) -> FleetState:
    return replace(state, ended=True)


def _instance(state: FleetState, instance_id: int) -> Instance:
    if instance_id not in state.instances:
        raise InputError(f"{instance_id} is not an instance of this fleet. `fleetwarden status` lists them.")
    return state.instances[instance_id]

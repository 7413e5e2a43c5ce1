"""One plain line for each thing that a round does."""

from fleetwarden.domain.model.actions import Action, Ground, Permit, Result
from fleetwarden.domain.model.dialogue import OperatorMessage
from fleetwarden.domain.model.messages import Author, Step
from fleetwarden.domain.model.units import timestamp


def author(by: str) -> str:
    """As in "the planner". The round's own chores are stored under a name that people are never shown."""
    return "fleetwarden" if by == Author.WARDEN else f"the {by}"


def subject(action: Action, target: int, ground: Ground | None = None) -> str:
    if action is Action.CORDON and ground:
        return f"Drain {target}"
    if action is Action.ATTACH_KEY:
        return f"Attach our key to {target}"
    if action is Action.PROPOSE:
        return f"Proposal for {target}"
    if action in (Action.DIRECT, Action.CANCEL):
        return "Directive"
    if action in (Action.ALERT, Action.REMEMBER, Action.COMMAND, Action.WITHDRAW, Action.ANSWER, Action.WAKE):
        return action.capitalize()
    return f"Launch offer {target}" if action is Action.LAUNCH else f"{action.capitalize()} {target}"


def permit_line(permit: Permit) -> str:
    """As in "Destroy 4711: failed, GPU fell off the bus"."""
    target = permit.offer.offer.id if permit.offer and not permit.instance_id else permit.instance_id
    what = subject(permit.action, target, permit.ground)
    return f"{what}: {permit.ground}, {permit.why}" if permit.ground else f"{what}: {permit.why}"


def step_line(step: Step) -> str:
    what = subject(step.action, step.target, step.ground)
    if step.action is Action.LAUNCH and step.instance_id:
        what += f" as instance {step.instance_id}"
    if step.result == Result.DRY_RUN:
        what = f"Would {what.lower()}"
    result = "" if step.result in (Result.DONE, Result.DRY_RUN) else step.result
    return f"{what}: {', '.join(part for part in (result, step.ground, step.why) if part)}"


def message_lines(message: OperatorMessage) -> list[str]:
    sent = "" if message.at is None else f"{timestamp(message.at)}, "
    until = f" until {timestamp(message.ends)}" if message.ends and message.is_open else ""
    details = [*message.outcomes, *([f"Answer: {message.answer}"] if message.answer else [])]
    head = f"Feedback {message.id} ({sent}{message.status}{until}): {message.text}"
    return [head, *(f"  {detail}" for detail in details)]

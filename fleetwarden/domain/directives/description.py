"""A directive in one line, with its times resolved."""

from fleetwarden.domain.directives.schedule import WEEKDAYS
from fleetwarden.domain.directives.times import local_time
from fleetwarden.domain.events.directives import held_for_approval
from fleetwarden.domain.model.dialogue import Given
from fleetwarden.domain.model.directives import Directive, DirectiveKind
from fleetwarden.domain.model.payloads import argument
from fleetwarden.domain.model.units import DAY, rough_duration


def describe(directive: Directive, now: float) -> str:
    """As in "cap spend at $3.00/hr until Sat 2027-01-02 06:00 CET (in 7.0 h)"."""
    period = directive.period

    def when(at: float) -> str:
        away = f"{(at - now) / DAY:.0f} days" if at - now > 3 * DAY else rough_duration(at - now)
        return local_time(at, directive.zone) + (f" (in {away})" if at > now else "")

    parts = [what(directive)]
    if period.due is not None:
        parts.append(f"at {when(period.due)}")
    if period.starts > now or (directive.daily and period.due is None):
        parts.append(f"{'planned for ' if period.due else ''}from {when(period.starts)}")
    if period.ends is not None:
        parts.append(f"until {when(period.ends)}")
    elif period.due is None:
        parts.append("until it is cancelled")
    if directive.daily:
        days = ", ".join(WEEKDAYS[day][:3].capitalize() for day in directive.days)
        parts.append(f"and {f'each {days}' if days else 'daily'} by the clocks of {directive.zone}")
    return ", ".join(parts)


def directive_line(directive: Directive, now: float) -> str:
    """With its id and author."""
    author = f"By the model, from message {directive.message}." if directive.by_model else ""
    if directive.awaits_approval:
        author += held_for_approval(directive)
    return f"{directive.id}: {describe(directive, now)}. {author}".strip()


def given_line(given: Given, now: float) -> str:
    """A directive's times were fixed when the model gave it, so its words alone would mislead later."""
    if given.command.name != "add_directive":
        return f"`{given.words}`"
    return f"`{given.words}` (to {describe(argument(given.command.arguments[0], Directive), now)})"


def what(directive: Directive) -> str:
    match directive.kind:
        case DirectiveKind.OFFERS:
            return f"rent {directive.offers}"
        case DirectiveKind.EXPECT:
            return f"expect {directive.amount:.0f} jobs"
        case DirectiveKind.KEEP:
            return f"keep at least {directive.amount:.0f} instance{'' if directive.amount == 1 else 's'}"
        case DirectiveKind.CAP:
            return f"cap spend at ${directive.amount:.2f}/hr"
        case DirectiveKind.ALERT:
            side = "below" if directive.below else "above"
            return f"alert while {directive.gauge} is {side} {directive.amount:g}"

"""Instances that bill on the account and are not this fleet's."""

from collections.abc import Callable, Iterable, Sequence

from fleetwarden.clients.provider import Listed, Provider
from fleetwarden.domain.model.market import Rental, at_provider, is_ours
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.worker import OtherInstance
from fleetwarden.providers.inventory import Inventory

MOST_NAMED = 5


def others_of(roster: Inventory, redact: Callable[[str], str]) -> tuple[OtherInstance, ...] | None:
    """None if the last listing did not show the whole account."""
    return None if roster.others is None else described(roster.others, redact)


def described(rentals: Iterable[Rental], redact: Callable[[str], str]) -> tuple[OtherInstance, ...]:
    """The dearest first."""
    others = (
        OtherInstance(
            each.id,
            one_line(redact(each.label), 60),
            at_provider(each.host.gpu_name, each.host.provider),
            each.host.price_per_hour if each.holds_gpu else each.host.disk_per_hour,
        )
        for each in rentals
    )
    return tuple(sorted(others, key=lambda other: -other.cost_per_hour))


def others_line(others: Sequence[OtherInstance]) -> str:
    named = [f"{each.id} ({each.gpu}, {each.label or 'no label'})" for each in others[:MOST_NAMED]]
    more = f" and {len(others) - MOST_NAMED} more" if len(others) > MOST_NAMED else ""
    count = "1 other instance bills" if len(others) == 1 else f"{len(others)} other instances bill"
    per_hour = sum(each.cost_per_hour for each in others)
    return (
        f"{count} ${per_hour:.2f}/hr on this account, outside this fleet's budget: {', '.join(named)}{more}."
    )


async def rest_of_the_account(provider: Provider, fleet_name: str) -> list[Rental]:
    """After `list_fleet`, which may skip others' instances in a crowded account. Both reads are optional."""
    rows: list[Listed] | None = getattr(provider, "others", None)
    if rows is None and (whole := getattr(provider, "list_instances", None)):
        rows = await whole()
    return [row.rental for row in rows or () if not is_ours(row.label, fleet_name)]

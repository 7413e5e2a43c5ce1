"""Giving a directive that the planner has reviewed."""

from dataclasses import replace

from fleetwarden.domain.model.directives import Directive
from fleetwarden.operations.link import Delivery, FleetLink


async def give(link: FleetLink, new: Directive) -> tuple[Directive, Delivery]:
    """Returns it with the id that the fleet gave it."""
    delivery = await link.send("add_directive", new)
    return replace(new, id=delivery.receipt.made), delivery

"""Telling an outbid instance from a stopped one, and keeping count of how bids fare."""

import math
from collections.abc import Sequence

from fleetwarden.domain.model.bids import BidRecord
from fleetwarden.domain.model.instances import ACTIVE, Instance
from fleetwarden.domain.model.market import NO_CONTAINER_YET, Rental
from fleetwarden.domain.model.messages import Observation
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import DAY, HOUR

BID_MEMORY = 7 * DAY

_NO_BIDS = BidRecord()


def is_outbid(old: Instance, rental: Rental, *, all_stopped: bool) -> bool:
    """The provider lists it just as it lists a stop, so this goes by who else could have stopped it."""
    if not rental.is_bid_without_gpu or old.intent is not None or old.lease.lapsed:
        return False
    if rental.wants_gpu and rental.status in NO_CONTAINER_YET:  # it is on its way to its GPU
        return False
    return old.outbid or not (all_stopped or old.interrupted)


def provider_stopped_all(before: FleetState, observation: Observation) -> bool:
    """As it does for lack of credit. What it stops then needs a start, and is not outbid."""
    if any(credit is not None and credit <= 0 for credit in (before.credit, observation.credit)):
        return True
    # The account may have been topped up since. But nobody can outbid a rental on demand.
    bidding = {i.host.provider for i in before.instances.values() if i.host.interruptible}
    rentals = [rental for rental in observation.rentals or () if rental.host.provider in bidding]
    if any(rental.holds_gpu for rental in rentals):
        return False
    olds = (before.instances.get(rental.id) for rental in rentals if not rental.host.interruptible)
    return any(old and old.rental.holds_gpu and old.intent is None for old in olds)


def tallied(record: BidRecord, bids: Sequence[tuple[Instance, Instance]], seconds: float) -> BidRecord:
    """`bids` are the interruptible instances before and after `seconds` that were watched."""
    if not seconds or (not bids and record == _NO_BIDS):
        return record
    kept, hours = math.exp(-seconds / BID_MEMORY), seconds / HOUR
    held = [new for old, new in bids if old.stage in ACTIVE]
    out = [new for old, new in bids if old.outbid]
    return BidRecord(
        hours_held=kept * record.hours_held + hours * len(held),
        times_outbid=kept * record.times_outbid + sum(new.outbid for new in held),
        hours_out=kept * record.hours_out + hours * len(out),
        times_back=kept * record.times_back + sum(new.stage in ACTIVE for new in out),
    )

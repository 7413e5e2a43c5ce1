"""What leases tell the fleet: which instances stopped themselves, and whether another controller lives."""

from dataclasses import replace

from fleetwarden.domain.events.holds import rivals
from fleetwarden.domain.events.notices import with_notice
from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.instances import Instance
from fleetwarden.domain.model.lease import (
    ANY_STAMP,
    LACKS,
    ROUNDS_IN_A_TERM,
    Lease,
    Renewal,
    Rival,
    evidence_in_words,
)
from fleetwarden.domain.model.market import Rental, RentalStatus, controller_of
from fleetwarden.domain.model.messages import CONFIRMED, PRESUMED, Author, Observation, Step
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import DAY, rough_duration


def is_in_charge(state: FleetState) -> bool:
    """Of the leases."""
    waits = rivals(state) or (state.rival and not state.rival.gone)
    return bool(state.controller) and not (state.dry_run or waits)


def renewals(state: FleetState) -> dict[int, Renewal]:
    """Only the unusual ones. A lease in another's name that nothing bears out is simply overwritten."""
    found = {}
    for each in state.instances.values():
        lease = each.lease
        # A third controller may win the round that takes charge, so it claims only leases that were read.
        claim = lease.holder.stamp if lease.holder else ANY_STAMP if lease.claimed and not state.rival else ""
        if each.pinned or claim or lease.evidence:
            found[each.id] = Renewal(each.pinned, claim, lease.evidence)
    return found


def has_lapsed(before: FleetState, old: Instance, rental: Rental, observation: Observation) -> bool:
    """Whether its watcher is the likeliest cause of its stop. For a bid, nothing else tells that."""
    if rental.holds_gpu or rental.wants_gpu or old.intent is not None:
        return False
    if old.id in before.instances and not old.rental.holds_gpu:
        return old.lease.lapsed
    if old.id not in before.instances and controller_of(rental.label) not in ("", before.controller):
        return True  # it was stopped under an earlier controller
    no_credit = observation.credit is not None and observation.credit <= 0
    if observation.orphan_after is None or old.pinned or old.lease.watcher in LACKS or no_credit:
        return False
    return observation.at - (old.blind_since or before.now or observation.at) >= observation.orphan_after


def as_read(old: Lease, seen: Lease | None) -> Lease:
    """A claim ends when it has been carried out, or its holder has renewed the lease since."""
    if seen is None:
        return old
    claimed = old.claimed and seen.holder is not None and seen.holder == old.holder
    return replace(seen, watcher=seen.watcher or old.watcher, claimed=claimed)


def rival_after(before: FleetState, after: FleetState, watched: float) -> Rival | None:
    """A lease that lies still shows that it is gone. So does a fleet at rest, if we never saw it live."""
    theirs = [after.instances[id] for id in rivals(after)]
    rival = before.rival or Rival()
    if not theirs:
        return (
            replace(rival, quiet_for=rival.quiet_for + watched) if before.rival and not rival.gone else None
        )
    pairs = [(before.instances.get(each.id), each) for each in theirs]
    if any(old and old.lease.holder not in (None, new.lease.holder) for old, new in pairs):
        return Rival(lived=True)
    if rival.gone or any(not old or old.lease.holder != new.lease.holder for old, new in pairs):
        return Rival(lived=rival.lived)
    running = [each for each in theirs if each.rental.status == RentalStatus.RUNNING]
    # A pod starts without a lease, and a live controller would write one. Earlier releases wrote none.
    read = any(
        (each.lease.holder or each.host.pooled) and each.probe and not each.probe.error for each in running
    )
    return (
        replace(rival, quiet_for=rival.quiet_for + watched) if read or not (running or rival.lived) else rival
    )


def rival_is_gone(state: FleetState) -> bool:
    if state.rival is None:
        return False
    terms = [min(each.lease.holder.term, DAY) for each in state.instances.values() if each.lease.holder]
    return state.rival.quiet_for >= max([ROUNDS_IN_A_TERM * state.interval, *terms])


def taken_over(state: FleetState, *, by_force: bool) -> FleetState:
    """With the other controller's pins. Without force, a lease that it renews once more stays its own."""
    pins = [i.id for i in state.instances.values() if i.lease.holder and i.lease.holder.pinned]
    instances = {
        id: replace(
            each,
            taken_over=True,
            may_inherit_cordon=True,
            pinned=each.pinned or id in pins,
            lease=replace(each.lease, claimed=True, holder=None if by_force else each.lease.holder),
        )
        for id, each in state.instances.items()
    }
    orders = {id: order for id, order in state.orders.items() if id not in pins}
    how = "on your order" if by_force else "since the other one renews no lease"
    kept = f" These stay pinned: {', '.join(map(str, pins))}." if pins else ""
    text = f"This controller takes charge, {how}.{kept} The other's pause and directives are not known."
    return with_notice(
        replace(state, instances=instances, orders=orders, rival=None if by_force else Rival(gone=True)), text
    )


def self_stops(before: FleetState, after: FleetState) -> list[Step]:
    """A step when such a stop is first seen, and another when the disk can be read again."""
    steps = []
    for each in after.instances.values():
        lease = each.lease
        if not (lease.lapsed or lease.evidence):
            continue
        old = before.instances.get(each.id)
        if lease.lapsed and not (old and old.lease.lapsed):
            away = rough_duration(after.now - ((old and old.blind_since) or before.now))
            why = f"its lease was not renewed for {away}" if old else "it stopped under an earlier controller"
            why += ", so its watcher may have stopped it; the evidence is read at its next start"
            steps.append(Step(Author.WATCHER, Action.STOP, each.id, PRESUMED, why, instance_id=each.id))
        if lease.evidence and not (old and old.lease.evidence == lease.evidence):
            step = Step(Author.WATCHER, Action.STOP, each.id, CONFIRMED, evidence_in_words(lease.evidence))
            steps.append(replace(step, instance_id=each.id, citations=(lease.evidence,)))
    return steps

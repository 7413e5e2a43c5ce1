"""What has become of a rollout since the last plan."""

from dataclasses import replace

from fleetwarden.domain.events.rollouts import aborting, launched_for, old_instances
from fleetwarden.domain.gate.budget import download_fee
from fleetwarden.domain.gate.choice import basis_for
from fleetwarden.domain.gate.faults import affected_by
from fleetwarden.domain.gate.grounds.outdated import serves_soundly
from fleetwarden.domain.model.actions import Action, Ground
from fleetwarden.domain.model.instances import ACTIVE, Instance, Stage, failure_of
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.rollout import MOVING, OVER, Rollout, RolloutStage, Swap
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import HOUR
from fleetwarden.domain.planner.rollout.canary import breakage, proof_of, slowness

MOST_TRIED = 30
MOST_LOSSES = 3  # in a row. Hosts fail by themselves, but seldom so many


def followed(state: FleetState, rollout: Rollout, policy: Policy) -> Rollout:
    if rollout.stage in OVER or not state.listing_known:
        return rollout
    if not rollout.settings and rollout.stage in MOVING:
        rollout = replace(rollout, settings=policy.launch_digest, started_at=state.now, planned_at=state.now)
    rollout = _counted(state, _with_launches(state, rollout, policy))
    if rollout.settings != policy.launch_digest:
        rollout = aborting(rollout, "the launch settings have changed")
    if state.closing:
        rollout = replace(aborting(rollout, "the fleet was shut down"), again=False)
    if rollout.stage is RolloutStage.ABORTING:
        rollout = _cleaned_up(state, rollout, policy)
        if rollout.again and rollout.stage in OVER:
            return followed(state, Rollout(rollout.terms, revision=rollout.revision), policy)
        return rollout
    rollout = replace(rollout, again=False)
    # During an outage of the database, say, a failed canary shows nothing about its settings.
    affected = affected_by(state, state.fault) if state.fault else []
    if rollout.stage in MOVING and all(i.settings == rollout.settings for i in affected):
        rollout = _judged(state, rollout, policy)
    if rollout.stage is RolloutStage.HALTED:
        return rollout
    rollout = _with_swaps_settled(state, rollout)
    if rollout.losses >= MOST_LOSSES:
        return _halted(rollout, f"{rollout.losses} new instances in a row came to nothing", doubtful=True)
    if not rollout.swaps and all(old.pinned for old in old_instances(state, rollout)):
        return _ended(state, replace(rollout, note=""), RolloutStage.DONE)
    return rollout


def _with_launches(state: FleetState, rollout: Rollout, policy: Policy) -> Rollout:
    """Gives each swap the label of the launch that it asked for, which only the gate could name."""
    taken = {label for swap in rollout.swaps for label in swap.labels}
    starting = [i for i in state.instances.values() if i.stage is Stage.STARTING and not i.has_served]
    fresh = [(i.stage_since, i.rental.label, i.host) for i in starting if i.settings == rollout.settings]
    fresh += [(x.at, x.label, x.offer.offer.host) for x in state.launches if x.settings == rollout.settings]
    swaps, fees, canary = [], 0.0, rollout.canary
    for swap in rollout.swaps:
        since = swap.asked_at
        found = next((f for f in fresh if since is not None and f[0] >= since and f[1] not in taken), None)
        if found:
            _, label, host = found
            taken.add(label)
            canary = canary or label
            fees += download_fee(host, policy)
        swaps.append(replace(swap, labels=(*swap.labels, found[1]), asked_at=None) if found else swap)
    return replace(rollout, swaps=tuple(swaps), canary=canary, extra_cost=rollout.extra_cost + fees)


def _counted(state: FleetState, rollout: Rollout) -> Rollout:
    """The extra cost is that of each new instance for as long as its old one is paid for too."""
    beside_old = {label for swap in rollout.swaps if swap.old in state.instances for label in swap.labels}
    per_hour = sum(i.cost_per_hour for i in state.instances.values() if i.rental.label in beside_old)
    per_hour += sum(x.offer.offer.host.price_per_hour for x in state.launches if x.label in beside_old)
    spent = rollout.extra_per_hour * max(state.now - rollout.planned_at, 0.0) / HOUR
    left = len(old_instances(state, rollout)) if rollout.settings else 0
    return replace(
        rollout,
        planned_at=state.now,
        extra_cost=round(rollout.extra_cost + spent, 6),
        extra_per_hour=round(per_hour, 6),
        total=rollout.total + max(left - rollout.left, 0),
        left=left,
    )


def _judged(state: FleetState, rollout: Rollout, policy: Policy) -> Rollout:
    new = [i for i in state.instances.values() if i.settings == rollout.settings]
    for instance in new:
        if why := breakage(state, instance, rollout):
            # After it has served, the settings are only one possible cause, so launches are not held.
            return _halted(rollout, why, doubtful=instance.has_served)
    measured = [i.machine for i in new if i.has_served and i.measured_rate is not None]
    rollout = replace(rollout, tried=tuple(dict.fromkeys((*rollout.tried, *measured)))[:MOST_TRIED])
    why, in_doubt = slowness(state, rollout, policy)
    if why:
        return _halted(rollout, why, doubtful=True)
    canary = next((i for i in new if i.rental.label == rollout.canary), None)
    if rollout.proof:
        return rollout
    if canary is None or not serves_soundly(state, canary) or canary.watch.restarts:
        return replace(rollout, sound_since=None)
    since = state.now if rollout.sound_since is None else max(rollout.sound_since, state.watched_since)
    proof = proof_of(state, canary, state.now - since, rollout.terms)
    if proof is None:
        return replace(rollout, sound_since=since)
    if in_doubt and canary.measured_rate is not None:  # one machine cannot tell, so another is tried
        return replace(rollout, canary="", sound_since=None)
    return replace(rollout, stage=RolloutStage.REPLACING, proof=proof, sound_since=since, losses=0)


def _with_swaps_settled(state: FleetState, rollout: Rollout) -> Rollout:
    """Lets go of new instances that came to nothing, and of swaps that are finished or pointless."""
    alive = {x.label for x in state.launches}
    alive |= {i.rental.label for i in state.instances.values() if _may_yet_serve(i)}
    replaceable = {old.id for old in old_instances(state, rollout) if not old.pinned}
    swaps, losses, last_loss = [], rollout.losses, rollout.last_loss
    for before in rollout.swaps:
        swap = replace(before, labels=tuple(label for label in before.labels if label in alive))
        for loss in filter(None, (_loss(state, label) for label in before.labels if label not in alive)):
            losses, last_loss = losses + 1, loss
        if swap.given_up and swap.old not in state.instances:
            served = any(serves_soundly(state, new) for new in launched_for(state, swap))
            if not (served and rollout.proof):
                swaps.append(swap)
                continue
        if swap.old in replaceable and (swap.labels or swap.given_up):
            swaps.append(swap)
        elif swap.labels and swap.old not in state.instances:
            losses = 0
    rollout = replace(rollout, swaps=tuple(swaps), losses=losses, last_loss=last_loss)
    if rollout.proof or rollout.canary in alive:
        return rollout
    return replace(rollout, canary="", sound_since=None)


def _loss(state: FleetState, label: str) -> str | None:
    """Only its own failure is a loss: a cap, an order or a fleet fault says nothing of the settings."""
    instance = next((i for i in state.instances.values() if i.rental.label == label), None)
    if instance is None or state.fault is not None:
        return None
    if failure := failure_of(instance):
        return f"{instance.id} failed: {failure.cause}"
    return f"{instance.id} did no work" if instance.useless else None


def _may_yet_serve(instance: Instance) -> bool:
    failure = failure_of(instance)
    mendable = failure is None or (instance.has_served and not failure.hardware and not instance.restarts)
    return instance.stage in ACTIVE and mendable and not instance.useless


def _cleaned_up(state: FleetState, rollout: Rollout, policy: Policy) -> Rollout:
    view = replace(state, rollout=rollout)
    new = [i for i in state.instances.values() if i.settings == rollout.settings and not i.pinned]
    bases = (basis_for(view, instance, Action.DESTROY, policy) for instance in new)
    to_go = any(basis and basis.ground is Ground.ABORTED for basis in bases)
    if to_go or any(_is_unsettled(state, swap) for swap in rollout.swaps):
        return rollout
    return _ended(state, rollout, RolloutStage.ABORTED)


def _is_unsettled(state: FleetState, swap: Swap) -> bool:
    """Its launch is not listed yet, or its old instance has yet to be taken back into service."""
    old = state.instances.get(swap.old)
    return any(x.label in swap.labels for x in state.launches) or bool(old and old.leaving and not old.failed)


def _halted(rollout: Rollout, why: str, *, doubtful: bool = False) -> Rollout:
    return replace(
        rollout, stage=RolloutStage.HALTED, doubtful=doubtful, note=why, blocked=True, seconds_left=None
    )


def _ended(state: FleetState, rollout: Rollout, stage: RolloutStage) -> Rollout:
    return replace(
        rollout,
        stage=stage,
        ended_at=state.now,
        swaps=(),
        extra_per_hour=0.0,
        blocked=False,
        seconds_left=None,
    )

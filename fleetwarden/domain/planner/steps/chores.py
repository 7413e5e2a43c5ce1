"""What is due whoever decides: people's orders, drains to finish or cancel, cordons, SSH keys."""

from collections.abc import Sequence

from fleetwarden.domain.events.transitions import changed
from fleetwarden.domain.gate.admission import refuse_start
from fleetwarden.domain.gate.budget import launches_left, room_refusal
from fleetwarden.domain.gate.choice import basis_for
from fleetwarden.domain.gate.drain import strands_the_source, unfinished_work
from fleetwarden.domain.gate.grounds.operator import is_last_good_one
from fleetwarden.domain.gate.grounds.registry import RULES
from fleetwarden.domain.gate.needs import fleet_minimum, gives_capacity
from fleetwarden.domain.model.actions import Action, Call, Ground
from fleetwarden.domain.model.health import ENDING, Drain
from fleetwarden.domain.model.instances import ACTIVE, Instance, Leaving, Stage, failure_of
from fleetwarden.domain.model.market import Offer, RankedOffer
from fleetwarden.domain.model.messages import Advice
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState, Order
from fleetwarden.domain.model.units import MINUTE
from fleetwarden.domain.planner.market.estimates import Appraiser, running_cost

MOST_KEY_ATTACHMENTS = 5  # in one round
ATTACH_AGAIN_AFTER = 30 * MINUTE


def chores(state: FleetState, policy: Policy) -> tuple[Call, ...]:
    if not state.listing_known:
        return ()
    calls, instances = [], list(state.instances.values())
    if any(instance.leaving for instance in instances):
        # When demand returns, the drain of the best value is called off first. The rest may still go.
        instances.sort(key=running_cost)
    for instance in instances:
        if not instance.listed or instance.stage is Stage.DESTROYING:
            continue
        call = _chore(state, instance, policy)
        if call and call.action is Action.UNCORDON:
            state = changed(state, instance.id, leaving=None, cordoned_at=None)
        if call:
            calls.append(call)
    return (*calls, *_key_attachments(state))


def _key_attachments(state: FleetState) -> list[Call]:
    """For instances that were adopted, or whose launch did not get that far."""
    if state.paused or state.dry_run:
        return []
    refusing = [i for i in state.instances.values() if i.probe and i.probe.error == "auth"]
    long_ago = state.now - ATTACH_AGAIN_AFTER
    due = [i for i in refusing if i.key_attached_at is None or i.key_attached_at <= long_ago]
    return [Call(Action.ATTACH_KEY, i.id, "it refuses our SSH key") for i in due[:MOST_KEY_ATTACHMENTS]]


def _chore(state: FleetState, instance: Instance, policy: Policy) -> Call | None:
    order = state.orders.get(instance.id)
    # A restart would undo the drain that a limit counts on, and another's drain would begin too late.
    for_a_limit = instance.leaving and instance.leaving.ground in (Ground.CAP, Ground.OVER_LIMIT)
    waits = order and order.action is Action.RESTART and for_a_limit and not state.paused
    if order and not waits and not is_last_good_one(state, instance, policy):
        return _obey(state, instance, order, policy)
    if state.paused:
        return None
    if instance.leaving:
        return _go_on_leaving(state, instance, instance.leaving, policy)
    approval = state.approvals.get(instance.id)
    if approval and approval.granted:
        return Call(approval.action, instance.id, "a person approved it")
    if instance.drain in ENDING:
        return Call(Action.UNCORDON, instance.id, "its worker was told to end, and no removal stands")
    queued = instance.outbid or instance.id in state.unanswered_starts
    if queued and not refuse_start(state, instance, policy):
        why = "a bid may stop while it still wins" if instance.outbid else "its last start got no answer"
        return Call(Action.START, instance.id, why)
    return _quarantine(state, instance)


def _obey(state: FleetState, instance: Instance, order: Order, policy: Policy) -> Call | None:
    if order.action is Action.STOP and instance.stage is Stage.STOPPED:
        return None
    if unfinished_work(state, instance, Ground.OPERATOR, policy):
        if instance.leaving:
            return _cordon_again(state, instance)
        if order.action is not Action.RESTART and strands_the_source(state, instance):
            return None
    return Call(order.action, instance.id, "a person ordered it")


def _go_on_leaving(state: FleetState, instance: Instance, leaving: Leaving, policy: Policy) -> Call | None:
    if leaving.action is Action.STOP and instance.stage is Stage.STOPPED:
        return None
    basis = basis_for(state, instance, leaving.action, policy)
    if instance.pinned or basis is None or not _may_finish(basis.ground, leaving):
        if instance.intent is Action.STOP and not instance.rental.wants_gpu:
            return None  # the provider is stopping it, and would take a new job with it
        why = "a person pinned it" if instance.pinned else f"it is no longer {leaving.ground}"
        return Call(Action.UNCORDON, instance.id, f"it stays, since {why}") if state.demand else None
    if unfinished_work(state, instance, basis.ground, policy):
        return _cordon_again(state, instance)
    return Call(basis.action, instance.id, "it holds no work")


def _may_finish(ground: Ground, leaving: Leaving) -> bool:
    return ground is leaving.ground or RULES[ground].inherits_drains


def _cordon_again(state: FleetState, instance: Instance) -> Call | None:
    source_lost_it = (
        instance.worker and not instance.worker.cordoned and state.demand and state.demand.can_cordon
    )
    if (source_lost_it or instance.drain is Drain.OFF) and instance.cordoned_at != state.now:
        return Call(Action.CORDON, instance.id, "its cordon did not hold")
    return None


def _quarantine(state: FleetState, instance: Instance) -> Call | None:
    """Cordons a broken worker until it is well. It would go on claiming jobs, and use up their attempts."""
    if state.demand is None or instance.stage not in ACTIVE:
        return None
    probe, failure, worker = instance.probe, failure_of(instance), instance.worker
    # A starting instance has no daemon yet, unless the source still lists its last one.
    should_run = instance.stage is Stage.SERVING or worker is not None
    daemon_dead = should_run and probe is not None and probe.daemon_up is False
    if daemon_dead or (failure and failure.hardware):
        claims_jobs = worker is not None and not worker.cordoned and instance.cordoned_at is None
        if claims_jobs and state.demand.can_cordon:
            return Call(Action.CORDON, instance.id, "it claims jobs that it cannot do")
        return None
    seen_or_starting = instance.stage is Stage.STARTING or (probe is not None and not probe.error)
    if instance.cordoned_at is not None and seen_or_starting and failure is None:
        return Call(Action.UNCORDON, instance.id, "it can work again")
    return None


def awaiting_replacement(state: FleetState, advice: Advice, policy: Policy) -> set[int]:
    """The instances that a person has ordered replaced, and that work on until their replacements serve."""
    replaced = [state.instances[id] for id, order in state.orders.items() if order.replace]
    working = [i for i in replaced if gives_capacity(i)]
    if not working or _others_suffice(state, advice, policy):
        return set()
    starting = any(i.stage is Stage.STARTING and i.staying for i in state.instances.values())
    advised = any(call.action in (Action.LAUNCH, Action.START) for call in advice.calls)
    if starting or advised or state.launches or state.fault or state.paused or state.demand is None:
        return {instance.id for instance in working}
    if advice.unmet and room_refusal(state, working[0].host, policy):
        return {instance.id for instance in working[1:]}  # one goes first, to make room
    held_up = advice.unmet or launches_left(state, policy) <= 0
    return {instance.id for instance in working} if held_up else set()


def _others_suffice(state: FleetState, advice: Advice, policy: Policy) -> bool:
    others = [i for i in state.instances.values() if gives_capacity(i) and i.id not in state.orders]
    needed = advice.needed_per_hour
    covered = needed is not None and sum(i.sure_rate for i in others) >= needed
    return covered and len(others) >= fleet_minimum(state, policy)


def errand_calls(
    state: FleetState, offers: Sequence[Offer], policy: Policy
) -> tuple[tuple[Call, ...], tuple[RankedOffer, ...]]:
    """People's launches and adoptions, and the offers that they name, however poorly those rank."""
    calls = tuple(Call(e.action, e.target, "a person ordered it") for e in state.errands if e.is_open)
    if not calls:
        return (), ()
    named = {call.target for call in calls if call.action is Action.LAUNCH}
    appraiser = Appraiser.of(state.records, policy)
    return calls, tuple(appraiser.appraise(offer) for offer in offers if offer.id in named)

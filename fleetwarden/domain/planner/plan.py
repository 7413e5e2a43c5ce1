"""Applies policy to the fleet as it stands, and gives the round its plan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from zlib import crc32

from fleetwarden.domain.alerts.conditions import alerts_due, conditions
from fleetwarden.domain.events.directives import with_changes
from fleetwarden.domain.events.holds import only_watches
from fleetwarden.domain.events.leases import rival_is_gone, taken_over
from fleetwarden.domain.events.messages import waiting
from fleetwarden.domain.events.rollouts import under_way
from fleetwarden.domain.events.transitions import recovered, with_estimates, with_need
from fleetwarden.domain.gate.choice import basis_for
from fleetwarden.domain.gate.faults import current_fault, has_ended
from fleetwarden.domain.gate.grounds.waste import idlers
from fleetwarden.domain.gate.retention import is_calm
from fleetwarden.domain.model.actions import ADDITIONS, REMOVALS, Action, Call
from fleetwarden.domain.model.instances import Stage
from fleetwarden.domain.model.market import Offer
from fleetwarden.domain.model.messages import Advice, Decider, Plan, RoundLimits
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.rollout import LaunchSettings
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.domain.planner.directives import directive_alerts, directive_changes
from fleetwarden.domain.planner.rollout.moves import next_moves
from fleetwarden.domain.planner.rollout.progress import followed
from fleetwarden.domain.planner.steps.advice import advise
from fleetwarden.domain.planner.steps.chores import awaiting_replacement, chores, errand_calls
from fleetwarden.domain.planner.steps.cuts import limit_calls
from fleetwarden.domain.planner.steps.suspects import suspects
from fleetwarden.domain.planner.steps.waste import tally, waste_calls
from fleetwarden.domain.views.summary import summarise

ABSENCES_THAT_PROVE_IT = 3
REMIND_MODEL_AFTER = 2 * HOUR
ADVISE_AGAIN_AFTER = 10 * MINUTE  # the model may decline to add capacity, and jobs may then begin to wait
# Searches have a daily quota, so offers are fresh only when a launch may follow.
OFFERS_TO_LOOK_AT = 25 * MINUTE
OFFERS_TO_RENT = 3 * MINUTE

MOST_HISTORY = 12 * 2**20  # bytes in a round. Its last steps come on top, and Temporal ends a run at 50 MiB
# A new worker replays the run that it finds, so runs are short.
MOST_ROUNDS_IN_A_RUN = 12
LONGEST_RUN = HOUR


@dataclass(frozen=True, slots=True)
class ModelRole:
    max_turns: int
    fallback: Decider


def make_plan(
    state: FleetState, offers: Sequence[Offer], policy: Policy, model: ModelRole | None = None
) -> Plan:
    """Each finding is applied to a copy of the state, so that later steps see it as the gate will."""
    if model is None and state.model_error:  # [llm] has been removed
        state = replace(state, model_error=None)
    if takes_charge := rival_is_gone(state):
        state = taken_over(state, by_force=False)
    if changes := directive_changes(state, offers, policy):
        state = with_changes(state, changes)
    before, settings = state, LaunchSettings(policy.launch_digest, policy.image)
    lapsed = _lapsed_launches(state, policy)
    if lapsed or settings != state.launch_settings:
        launches = tuple(launch for launch in state.launches if launch.label not in lapsed)
        state = replace(state, launches=launches, launch_settings=settings)
    if state.rollout:
        state = replace(state, rollout=followed(state, state.rollout, policy))
    ended = state.fault.kind if state.fault and has_ended(state, state.fault, policy) else None
    if ended is not None:
        state = recovered(state)
    wasted = idlers(state, policy) if any(i.workless for i in state.instances.values()) else {}
    if (fault := current_fault(state, policy, wasted)) != state.fault:
        state = replace(state, fault=fault)

    calm_since = (state.calm_since or state.now) if is_calm(state, policy) else None
    if calm_since != state.calm_since:
        state = replace(state, calm_since=calm_since)
    advice = advise(state, offers, policy)
    state = with_estimates(with_need(state, advice.needed_per_hour), advice.expected_rates, advice.witnesses)
    asked_for, their_offers = errand_calls(state, offers, policy)
    if rollout := under_way(state):
        moves = next_moves(state, rollout, offers, advice, policy)
        state = replace(state, rollout=moves.rollout)
        asked_for, their_offers = (*asked_for, *moves.calls), (*their_offers, *moves.offers)
    if their_offers:
        # A person's or a rollout's form of an offer replaces the planner's, which may be a bid.
        by_id = {each.offer.id: each for each in (*advice.offers, *their_offers)}
        advice = replace(advice, offers=tuple(by_id.values()))
    state = replace(state, offers=advice.offers)
    if state.approvals or state.orders:
        # A removal that a person has ordered, or has yet to approve, is not advised again.
        known = {*state.approvals, *state.orders}
        calls = (call for call in advice.calls if call.action not in REMOVALS or call.target not in known)
        advice = replace(advice, calls=tuple(calls))

    model_is_down = model is not None and model.fallback is Decider.HOLD and state.model_error is not None
    if (waste := tally(state, policy)) != state.waste:
        state = replace(state, waste=waste)
    holding = conditions(state, advice.unmet, policy, directive_alerts(state, policy))
    digest = _digest(state, advice) if model else ""
    return Plan(
        summary=summarise(state, policy),
        advice=advice,
        suspects=suspects(state, policy),
        chores=_chores(state, advice, asked_for, policy, model_is_down=model_is_down),
        lapsed_launches=lapsed,
        fault=fault,
        recovered_from=ended,
        lapsed_approvals=_lapsed_approvals(state, policy),
        conditions=holding,
        alerts_due=alerts_due(state, holding, policy),
        digest=digest,
        decider=_decider(state, advice, digest, model),
        fallback=model.fallback if model else Decider.PLANNER,
        max_turns=model.max_turns if model else 0,
        limits=_round_limits(),
        unit=policy.workload.unit,
        controller=state.controller,
        waste=waste,
        calm_since=calm_since,
        directives=changes,
        rollout=None if state.rollout == before.rollout else state.rollout,
        launch_settings=None if settings == before.launch_settings else settings,
        takes_charge=takes_charge,
    )


def may_launch(plan: Plan) -> bool:
    calls = (*plan.chores, *plan.advice.calls)
    return plan.decider is Decider.MODEL or any(call.action is Action.LAUNCH for call in calls)


def _chores(
    state: FleetState, advice: Advice, asked_for: Sequence[Call], policy: Policy, *, model_is_down: bool
) -> tuple[Call, ...]:
    """The calls that are due whoever decides. Of several for one instance, the first kind below wins."""
    if only_watches(state):
        return ()
    parking = waste_calls(state, advice, policy, model_is_down=model_is_down)
    taken = {call.target for call in parking}
    capping = [call for call in limit_calls(state, policy) if call.target not in taken]
    taken |= {call.target for call in capping} | awaiting_replacement(state, advice, policy)
    usual = [call for call in chores(state, policy) if call.target not in taken]
    taken |= {call.target for call in usual if call.action is not Action.ATTACH_KEY}
    rest = (call for call in asked_for if call.action is Action.LAUNCH or call.target not in taken)
    return (*parking, *capping, *usual, *rest)


def _round_limits() -> RoundLimits:
    return RoundLimits(
        diagnoses=20,
        suspects=15,  # the other diagnoses are kept for removals, which cannot happen without one
        calls=60,
        launch_passes=3,
        history_bytes=MOST_HISTORY,
        rounds_in_a_run=MOST_ROUNDS_IN_A_RUN,
        reading_turns=3,
        run_seconds=LONGEST_RUN,
    )


def _lapsed_launches(state: FleetState, policy: Policy) -> tuple[str, ...]:
    return tuple(
        launch.label
        for launch in state.launches
        if state.listing_known
        and launch.absences >= ABSENCES_THAT_PROVE_IT
        and state.now - max(launch.at, state.watched_since) >= policy.safety.launch_grace
    )


def _lapsed_approvals(state: FleetState, policy: Policy) -> tuple[int, ...]:
    """An approval is for one action on one ground, and ends with either."""
    lapsed = []
    for id, approval in state.approvals.items():
        instance = state.instances[id]
        basis = basis_for(state, instance, approval.action, policy)
        holds = basis is not None and basis.ground is approval.ground and not instance.pinned
        done = approval.action is Action.STOP and not instance.rental.holds_gpu
        if done or not holds or not policy.safety.approve_removals:
            lapsed.append(id)
    return tuple(lapsed)


def _digest(state: FleetState, advice: Advice) -> str:
    """The model is consulted when this changes. Prices and queue lengths count only through the advice."""
    instances = sorted(
        (i.id, i.stage, i.failed, i.pinned)
        for i in state.instances.values()
        if i.stage is not Stage.STARTING or i.failed
    )
    calls = sorted((call.action, 0 if call.action is Action.LAUNCH else call.target) for call in advice.calls)
    rest = (state.fault and state.fault.kind, state.breaker_latched_at, state.demand is None)
    return f"{crc32(repr((instances, calls, rest)).encode()):08x}"


def _decider(state: FleetState, advice: Advice, digest: str, model: ModelRole | None) -> Decider:
    is_asked = model is not None and waiting(state)  # its answer may be to resume
    if (state.paused and not is_asked) or state.closing or not state.listing_known or only_watches(state):
        return Decider.NOBODY
    if model is None:
        return Decider.PLANNER
    patience = (
        ADVISE_AGAIN_AFTER if any(call.action in ADDITIONS for call in advice.calls) else REMIND_MODEL_AFTER
    )
    reminder = (advice.calls or state.feedback) and state.now - state.consulted_at >= patience
    news = state.inbox or waiting(state) or any(wake_up.due <= state.now for wake_up in state.wake_ups)
    if news or state.model_error or reminder or digest != state.consulted_digest:
        return Decider.MODEL
    return Decider.NOBODY

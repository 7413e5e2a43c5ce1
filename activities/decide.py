"""Policy runs here and not in workflow code, so that tuning it never breaks a running fleet's replay."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from secrets import token_hex

from temporalio import activity

from activities.services import Services
from fleetwarden.domain.gate.adoption import Outsider
from fleetwarden.domain.gate.directives import offer_filter
from fleetwarden.domain.gate.ruling import rule
from fleetwarden.domain.model.actions import Action, Refusal, RefusalCode, Ruling
from fleetwarden.domain.model.conversation import Turn
from fleetwarden.domain.model.market import Offer, OfferFilter
from fleetwarden.domain.model.messages import Decider, GateRequest, Plan, RoundRecord, TurnRequest
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.planner.market.estimates import Appraiser
from fleetwarden.domain.planner.plan import (
    OFFERS_TO_LOOK_AT,
    OFFERS_TO_RENT,
    ModelRole,
    make_plan,
    may_launch,
)
from fleetwarden.errors import FleetwardenError
from fleetwarden.history.store.archive import Archive
from fleetwarden.history.store.rounds import newest_records


class SettingsJudge:
    """The planner and the gate, with this controller's settings and the provider's offers."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def plan(self, state: FleetState) -> Plan:
        state = replace(state, controller=state.controller or token_hex(3))
        try:
            if self._services.gateway:  # a plan follows every change, so the gateway's list does too
                self._services.gateway.route(state, self._services.roster.addresses)
        except FleetwardenError as error:
            state = replace(state, problems={**state.problems, "demand": str(error)})
        plan = await self._plan(state, OFFERS_TO_LOOK_AT)
        return await self._plan(state, OFFERS_TO_RENT) if may_launch(plan) else plan

    async def gate(self, request: GateRequest) -> Ruling:
        policy = self._services.policy_for(request.state)
        if request.call.action is Action.ADOPT:
            ruling = await self._rule_on_adoption(request, policy)
        else:
            ruling = rule(request.state, request.call, policy, request.launch_id)
        if ruling.permit and self._services.clock.now() > ruling.permit.expires_at:
            return Ruling(refusal=Refusal(RefusalCode.STALE, "the evidence has grown too old to act on"))
        return ruling

    async def _rule_on_adoption(self, request: GateRequest, policy: Policy) -> Ruling:
        """No observation has seen the instance, so its row is read here."""
        try:
            listed = await self._services.provider_of(request.call.target).show(request.call.target)
        except FleetwardenError as error:
            return Ruling(refusal=Refusal(RefusalCode.LISTING_UNKNOWN, one_line(str(error))))
        outsider = None
        if listed:
            estimate = Appraiser.of(request.state.records, policy).appraise(Offer(0, listed.rental.host))
            outsider = Outsider(listed.rental.label, estimate)
        return rule(request.state, request.call, policy, request.launch_id, outsider)

    async def _plan(self, state: FleetState, oldest_offers: float) -> Plan:
        services, llm = self._services, self._services.settings.llm
        policy = services.policy_for(state)
        offers: Sequence[Offer] = ()
        wanted, problem = offer_filter(state, policy), ""
        up = tuple(name for name, each in state.accounts.items() if each.listed)
        if len(up) < len(state.accounts):
            wanted = wanted.narrowed(OfferFilter(providers=up))  # or each plan would wait for a timeout
        try:
            if state.listing_known:
                offers, problem = await services.offers.offers(oldest_offers, wanted), services.offers.problem
        except FleetwardenError as error:
            problem = str(error)
        if problem:
            state = replace(state, problems={**state.problems, "offers": one_line(problem, 400)})
        model = ModelRole(llm.max_turns, Decider(llm.on_failure)) if llm else None
        return make_plan(state, offers, policy, model)


class ModelTurns:
    def __init__(self, services: Services) -> None:
        self._services = services

    @activity.defn
    async def model_turn(self, request: TurnRequest) -> Turn:
        services = self._services
        if services.model is None or services.settings.llm is None:
            return Turn(error="this controller has no model configured")
        from fleetwarden.agent import take_turn
        from fleetwarden.agent.lookups import Sources

        policy = services.policy_for(request.state)
        sources = Sources(services.offers.search, _own_history if activity.in_activity() else None)
        return await take_turn(
            services.model, request, policy, services.settings, services.profile.prose, sources
        )


def _own_history() -> AsyncIterator[RoundRecord]:
    return newest_records(Archive(activity.client(), activity.info().workflow_id or ""))

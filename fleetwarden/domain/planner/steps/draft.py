"""Advice in the making: the calls so far, and the fleet as it will be after them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from fleetwarden.domain.events.observations import without_instance
from fleetwarden.domain.events.rollouts import is_outdated, spare_labels
from fleetwarden.domain.events.transitions import changed, with_estimates, with_need
from fleetwarden.domain.gate.accounts import closed_accounts
from fleetwarden.domain.gate.admission import refuse_launch, refuse_start
from fleetwarden.domain.gate.choice import basis_for
from fleetwarden.domain.gate.directives import filter_refusal, offer_filter
from fleetwarden.domain.gate.drain import may_hold_jobs
from fleetwarden.domain.gate.grounds.operator import is_last_good_one
from fleetwarden.domain.gate.needs import counted_on, fleet_minimum, is_free
from fleetwarden.domain.model.actions import Action, Basis, Call, Ground, Hold, Refusal, RefusalCode
from fleetwarden.domain.model.instances import AT_REST, Instance, Leaving, Stage, failure_of
from fleetwarden.domain.model.market import Offer, RankedOffer, still_offered
from fleetwarden.domain.model.messages import Advice
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState, Launch
from fleetwarden.domain.planner.demand.announcements import announced_jobs, longest_wait, with_expected
from fleetwarden.domain.planner.demand.forecast import is_overdue, updated
from fleetwarden.domain.planner.demand.sizing import Supply, reach_of, size
from fleetwarden.domain.planner.demand.throughput import guessed_throughput, paced, with_measured_rate
from fleetwarden.domain.planner.market.bids import may_bid, with_bids
from fleetwarden.domain.planner.market.estimates import Appraiser, estimates_digest, running_cost
from fleetwarden.domain.planner.reserve.ladder import choose_reserve, means_of
from fleetwarden.domain.planner.steps.cuts import coming_cap_refusal

SHOWN_OFFERS = 8
CANDIDATES = 20  # a limit that refuses this many of the best offers is not worth filling with worse
MOST_REBUFFS = 3  # in a row. One or two are usual, since others take good offers first
NO_OFFER = Refusal(RefusalCode.NO_OFFER, "no machine on offer can be rented")
_OF_ANY_OFFER = (RefusalCode.ROLLOUT, RefusalCode.INSTANCES, RefusalCode.DEMAND_UNKNOWN)
BURST_SHARE = 0.5  # of the horizon, for capacity beyond the usual demand


class Draft:
    def __init__(self, state: FleetState, offers: Sequence[Offer], policy: Policy) -> None:
        as_set = policy
        self.policy = policy = with_measured_rate(as_set, state.outlook.pace)
        self.appraiser = appraiser = Appraiser.of(state.records, policy)
        self._estimates_digest = estimates_digest(policy.workload)
        self.expected_rates = _new_estimates(state, appraiser, self._estimates_digest)
        self._witnesses = {
            i.id: witness
            for i in state.instances.values()
            if (witness := appraiser.witness(i.host, i.machine)) != i.witness
        }
        state = with_estimates(state, self.expected_rates, self._witnesses)
        self.state, now, demand = state, state.now, state.demand
        self.offers = appraiser.ranked(state, offers)
        if state.unsuited or offer_filter(state, policy):
            self.offers = [each for each in self.offers if not filter_refusal(state, each.offer.host, policy)]
        self.offers = _at_willing_providers(self.offers, state, policy)
        self.calls: list[Call] = []
        self.launched: list[RankedOffer] = []
        self.unmet = ""
        # The capacity to count on: instances by id, and in `ordered` the launches that are not listed yet.
        spares, (instances, launches) = spare_labels(state), counted_on(state)
        self.supplies = self._supplies_of([i for i in instances if i.rental.label not in spares])
        self.ordered = [
            Supply(launch.offer.rate, max(launch.at + launch.offer.startup - now, 1.0))
            for launch in launches
            if launch.label not in spares
        ]
        self.at_rest = [i for i in state.instances.values() if i.stage in AT_REST]

        max_wait = longest_wait(state, policy)
        outlook = updated(
            state.outlook, demand, now, max_wait, announced_jobs(state), guessed_throughput(state)
        )
        if (pace := paced(state, as_set, overdue=is_overdue(outlook, max_wait))) != outlook.pace:
            outlook = replace(outlook, pace=pace)
        self.reach = reach_of(self.offers, policy)
        self.means = means_of(self.offers, self.reach, policy)
        self.reserve = choose_reserve(outlook, max_wait, self.means, policy)
        self.outlook = outlook if self.reserve == outlook.reserve else replace(outlook, reserve=self.reserve)
        if may_bid(state, policy, max_wait, self.reach.lead, self.reserve):
            self.offers = with_bids(self.offers, state.bids, max_wait, appraiser, policy)
        self._before = self.all_supplies
        sizing = size(demand, self.outlook, self._before, max_wait, self.reach)
        self.sizing = with_expected(sizing, state, self.reach, policy)
        self.state = with_need(state, self.sizing.needed)  # as the gate will see it
        self.minimum = fleet_minimum(state, policy)

    def _supplies_of(self, instances: Sequence[Instance]) -> dict[int, Supply]:
        """One that a person wants replaced is left out, so that the planner rents its replacement."""
        state, now = self.state, self.state.now
        supplies = {
            i.id: Supply(i.rate, self.appraiser.ready_in(i, now), now - i.stage_since) for i in instances
        }
        for id, order in state.orders.items():
            instance = state.instances[id]
            if order.replace or is_last_good_one(state, instance, self.policy):
                supplies.pop(id, None)
            elif order.action is Action.RESTART and instance.leaving:  # it is back in minutes
                supplies[id] = Supply(instance.rate, self.wakes_in(instance))
        return supplies

    @property
    def all_supplies(self) -> list[Supply]:
        return [*self.supplies.values(), *self.ordered]

    def staying(self) -> list[Instance]:
        return [self.state.instances[id] for id in self.supplies]

    def stopped(self) -> list[Instance]:
        """Those that a start would bring back, the best value first."""
        instances = self.state.instances
        stopped = [instances[i.id] for i in self.at_rest if i.id in instances and i.id not in self.supplies]
        fit = [i for i in stopped if i.stage is Stage.STOPPED and is_free(i)]
        return sorted([i for i in fit if _could_work(self.state, i)], key=running_cost)

    def reserve_lacks(self, without: Instance | None = None) -> float:
        """How much capacity the reserve lacks, counting running and stopped instances. Negative is spare."""
        if not self.reserve.stopped or self.state.demand is None:
            return -math.inf
        stopping = [i for i in self.state.instances.values() if i.leaving and i.leaving.action is Action.STOP]
        pool = sum([supply.rate for supply in self.all_supplies])
        pool += sum([i.rate for i in (*self.stopped(), *stopping)])
        return self.reserve.running + self.reserve.stopped - pool + (without.rate if without else 0.0)

    def poorest(self) -> Instance | None:
        """The measured instance with the dearest jobs, of those that we may let go."""
        measured = [i for i in self.staying() if i.measured_rate is not None and not i.pinned]
        return max(measured, key=running_cost, default=None)

    def working_life(self, beside: float, rate: float) -> float:
        """How long `rate` more capacity will be wanted: for long only if the usual demand fills it."""
        tuning = self.policy.tuning
        lasting = max(self.outlook.usual_per_hour, self.reserve.running + self.reserve.stopped)
        filled = min(max((lasting - beside) / max(rate, 1e-9), 0.0), 1.0)
        brief = BURST_SHARE * tuning.horizon
        return brief + filled * max(tuning.steady_horizon - brief, 0.0)

    def cost_over(self, offer: RankedOffer, horizon: float) -> float:
        """A job's cost if the startup is paid off over `horizon`."""
        running = offer.offer.host.price_per_hour / offer.rate + offer.outbid_cost
        return running + (offer.cost_per_proof - running) * self.policy.tuning.horizon / horizon

    def offers_under(self, cost: float, horizon: float) -> list[RankedOffer]:
        """Cheapest first."""
        cheaper = [
            offer
            for offer in self.offers
            if offer.offer.host.price_per_hour < cost * offer.rate and self.cost_over(offer, horizon) < cost
        ]
        return sorted(cheaper, key=lambda offer: self.cost_over(offer, horizon))

    def _refusal(self, offer: RankedOffer) -> Refusal | None:
        return refuse_launch(self.state, offer, self.policy) or coming_cap_refusal(self.state, offer)

    def launch(self, offer: RankedOffer, why: str) -> Refusal | None:
        state, refusal = self.state, self._refusal(offer)
        if refusal is None:
            terms = f"{offer.rate:.0f}/hr at ${offer.cost_per_proof:.4f} a {self.policy.workload.unit}"
            terms += ", on a bid" if offer.offer.host.interruptible else ""
            self.calls.append(Call(Action.LAUNCH, offer.offer.id, f"{why}; this offer should add {terms}."))
            self.launched.append(offer)
            self.offers = list(still_offered(self.offers, offer))
            self.ordered.append(Supply(offer.rate, max(offer.startup, 1.0)))
            self.state = replace(
                state,
                launches=(*state.launches, Launch("", offer, state.now, self.policy.image)),
                launch_times=(*state.launch_times, state.now),
            )
        return refusal

    def launch_first(self, offers: Sequence[RankedOffer], why: str) -> Refusal | None:
        found = self.first_allowed(offers)
        return found if isinstance(found, Refusal) else self.launch(found, why)

    def first_allowed(self, offers: Sequence[RankedOffer]) -> RankedOffer | Refusal:
        """The first offer that the gate would allow, or else why the best is refused."""
        first = None
        for offer in offers[:CANDIDATES]:
            refusal = self._refusal(offer)
            if refusal is None or refusal.code is RefusalCode.LAUNCH_RATE:
                return refusal or offer
            first = first or refusal
            if refusal.code in _OF_ANY_OFFER:
                break
        return first or NO_OFFER

    def start(self, instance: Instance, why: str) -> Refusal | None:
        refusal = refuse_start(self.state, instance, self.policy)
        if refusal is None:
            self.wake(instance, Action.START, f"{why}; it adds {instance.rate:.0f}/hr")
        return refusal

    def wake(self, instance: Instance, action: Action, why: str) -> None:
        """Advises a start or a restart that the gate would allow."""
        self.calls.append(Call(action, instance.id, f"{why}."))
        self.supplies[instance.id] = Supply(instance.rate, self.wakes_in(instance))
        now = self.state.now
        self.state = changed(self.state, instance.id, stage=Stage.STARTING, stage_since=now, diagnosis=None)

    def basis(self, instance: Instance, action: Action) -> Basis | None:
        """The ground on which the gate would allow the action, or a stop in its place."""
        if not is_free(instance) or instance.id in self.state.orders:
            return None
        if any(call.target == instance.id and call.action is not Action.LAUNCH for call in self.calls):
            return None
        state = replace(self.state, offers=tuple(self.offers[:SHOWN_OFFERS]))
        return basis_for(state, instance, action, self.policy)

    def remove(self, instance: Instance, action: Action, why: str, only: Ground | None = None) -> bool:
        """False if the gate would not allow it, or not on the ground `only`."""
        basis = self.basis(instance, action)
        if basis is None or only not in (None, basis.ground):
            return False
        self.calls.append(Call(basis.action, instance.id, f"{why}."))
        self.supplies.pop(instance.id, None)
        if may_hold_jobs(instance) or basis.action is Action.STOP or self.policy.safety.approve_removals:
            leaving = Leaving(basis.action, basis.ground, self.state.now)
            self.state = changed(self.state, instance.id, leaving=leaving)
        else:
            self.state = without_instance(self.state, instance.id)
        return True

    def wakes_in(self, instance: Instance) -> float:
        return max(self.appraiser.time_to_serve(instance), 1.0)

    def advice(self, not_launching: str) -> Advice:
        shown = self.offers[:SHOWN_OFFERS]
        if self.launched:
            by_id = {each.offer.id: each for each in shown + self.launched}
            shown = sorted(by_id.values(), key=lambda offer: offer.cost_per_proof)
        serving = sum(supply.rate for supply in self._before if not supply.ready_in)
        loading = sum(supply.rate for supply in self._before) - serving
        return Advice(
            self.sizing.needed,
            f"{self.sizing.why}; {serving:.0f}/hr is serving and {loading:.0f}/hr is on its way.",
            self.outlook,
            tuple(self.calls),
            tuple(shown),
            self.expected_rates,
            self.unmet,
            self._estimates_digest,
            self._witnesses,
            not_launching,
        )


def _at_willing_providers(offers: list[RankedOffer], state: FleetState, policy: Policy) -> list[RankedOffer]:
    """A provider whose cheap offers all come to nothing must not keep the fleet from another's."""
    if closed := closed_accounts(state, policy):
        offers = [each for each in offers if each.offer.host.provider not in closed]
    unwilling = {
        name
        for name, each in state.accounts.items()
        if each.rebuffs.count >= MOST_REBUFFS and state.now - each.rebuffs.at < policy.safety.fault_cool_off
    }
    return [each for each in offers if each.offer.host.provider not in unwilling] or offers


def _could_work(state: FleetState, stopped: Instance) -> bool:
    failure = failure_of(stopped)
    never_will = not stopped.has_served and is_outdated(state, stopped)
    unfit = stopped.parked is Hold.UNFIT or (failure and failure.hardware)
    return stopped.host.keeps_disk and not (unfit or never_will)


def _new_estimates(state: FleetState, appraiser: Appraiser, digest: str) -> dict[int, float]:
    """Expected rates for the instances that have none, and for all once the profile's rates have changed."""
    outdated = state.round > 0 and state.estimates_digest != digest
    return {
        # The estimate caps what a measured instance claims, so it must not be that claim itself.
        i.id: appraiser.rate(i.host) if i.measured_rate is None else appraiser.rate_of_its_kind(i.host)
        for i in state.instances.values()
        if outdated or not i.expected_rate
    }

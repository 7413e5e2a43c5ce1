"""Advice in the making: the calls so far, and the fleet as it will be after them."""

from collections.abc import Sequence
from dataclasses import replace

from fleetwarden.domain.actions import Action, Basis, Call, Ground, Refusal
from fleetwarden.domain.admission import refuse_launch, refuse_start
from fleetwarden.domain.economics import Appraiser, ranked
from fleetwarden.domain.grounds import ground_for
from fleetwarden.domain.instances import Instance, Leaving, Stage
from fleetwarden.domain.market import Offer, RankedOffer
from fleetwarden.domain.messages import Advice
from fleetwarden.domain.observing import without_instance
from fleetwarden.domain.outlook import updated
from fleetwarden.domain.policy import Policy
from fleetwarden.domain.sizing import Supply, size
from fleetwarden.domain.state import FleetState, Launch
from fleetwarden.domain.transitions import changed, with_need

SHOWN_OFFERS = 8


class Draft:
    def __init__(self, state: FleetState, offers: Sequence[Offer], policy: Policy) -> None:
        self.policy = policy
        self.appraiser = Appraiser.of(state.records, policy)
        self.expected_rates = {
            i.id: self.appraiser.rate(i.host) for i in state.instances.values() if not i.expected_rate
        }
        self.state = _with_rates(state, self.expected_rates)
        self.offers = ranked(state, offers, self.appraiser, policy)
        self.calls: list[Call] = []
        self.unmet = ""
        self.supplies = {i.id: self._supply(i) for i in self.state.instances.values() if i.staying}
        self.ordered = [
            Supply(launch.offer.rate, max(launch.at + launch.offer.startup - state.now, 1.0))
            for launch in state.launches
            if launch.instance_id not in state.instances
        ]
        demand, workload = state.demand, policy.workload
        max_wait = min(policy.tuning.max_wait, (demand and demand.deadline) or policy.tuning.max_wait)
        self.outlook = updated(state.outlook, demand, state.now, max_wait)
        self.lead = self.offers[0].startup if self.offers else workload.boot + workload.warmup
        self._before = self.all_supplies
        self.sizing = size(demand, self.outlook, self._before, max_wait, self.lead)
        self.minimum = max(policy.min_instances, bool(demand and demand.needs_worker))

    @property
    def all_supplies(self) -> list[Supply]:
        return [*self.supplies.values(), *self.ordered]

    def launch(self, offer: RankedOffer, why: str) -> Refusal | None:
        state = self.state
        refusal = refuse_launch(state, offer, self.policy)
        if refusal is None:
            terms = f"{offer.rate:.0f}/hr at ${offer.cost_per_proof:.4f} a {self.policy.workload.unit}"
            self.calls.append(Call(Action.LAUNCH, offer.offer.id, f"{why}; this offer should add {terms}."))
            self.ordered.append(Supply(offer.rate, max(offer.startup, 1.0)))
            self.state = replace(
                state,
                launches=(*state.launches, Launch("", offer, state.now, self.policy.image)),
                launch_times=(*state.launch_times, state.now),
            )
        return refusal

    def start(self, instance: Instance, why: str) -> Refusal | None:
        state = self.state
        refusal = refuse_start(state, instance, self.policy)
        if refusal is None:
            self.calls.append(Call(Action.START, instance.id, f"{why}; it adds {instance.rate:.0f}/hr."))
            self.supplies[instance.id] = Supply(instance.rate, self.wakes_in(instance))
            state = changed(state, instance.id, stage=Stage.STARTING, stage_since=state.now)
            self.state = replace(state, launch_times=(*state.launch_times, state.now))
        return refusal

    def ground(self, instance: Instance, action: Action) -> Ground | None:
        """The ground on which the gate would allow it."""
        state = self.state
        busy = instance.leaving or instance.stage is Stage.DESTROYING or instance.id in state.orders
        if busy or instance.pinned or not instance.listed:
            return None
        state = replace(with_need(state, self.sizing.needed), offers=tuple(self.offers[:SHOWN_OFFERS]))
        basis = ground_for(state, instance, action, self.policy)
        return basis.ground if isinstance(basis, Basis) else None

    def remove(self, instance: Instance, action: Action, ground: Ground, why: str) -> None:
        self.calls.append(Call(action, instance.id, f"{why}."))
        self.supplies.pop(instance.id, None)
        drains = instance.stage is Stage.SERVING and not instance.failed
        if drains or action is Action.STOP or self.policy.safety.approve_removals:
            self.state = changed(self.state, instance.id, leaving=Leaving(action, ground, self.state.now))
        else:
            self.state = without_instance(self.state, instance.id)

    def restart(self, instance: Instance, why: str) -> None:
        self.calls.append(Call(Action.RESTART, instance.id, f"{why}."))
        self.supplies[instance.id] = Supply(instance.rate, self.wakes_in(instance))
        now = self.state.now
        self.state = changed(self.state, instance.id, stage=Stage.STARTING, stage_since=now, diagnosis=None)

    def wakes_in(self, instance: Instance) -> float:
        takes = self.policy.workload.resume if instance.has_served else self.appraiser.startup(instance.host)
        return max(takes, 1.0)

    def advice(self) -> Advice:
        launched = {call.target for call in self.calls if call.action is Action.LAUNCH}
        shown = [o for n, o in enumerate(self.offers) if n < SHOWN_OFFERS or o.offer.id in launched]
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
        )

    def _supply(self, instance: Instance) -> Supply:
        now = self.state.now
        return Supply(instance.rate, self.appraiser.ready_in(instance, now), now - instance.stage_since)


def _with_rates(state: FleetState, rates: dict[int, float]) -> FleetState:
    if not rates:
        return state
    rated = {id: replace(state.instances[id], expected_rate=rate) for id, rate in rates.items()}
    return replace(state, instances={**state.instances, **rated})

"""What a rollout does next. These calls are chores, so they are made with or without a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleetwarden.domain.events.observations import without_instance
from fleetwarden.domain.events.peers import LATELY
from fleetwarden.domain.events.rollouts import has_worked, launched_for, old_instances
from fleetwarden.domain.events.transitions import changed
from fleetwarden.domain.gate.admission import refuse_launch
from fleetwarden.domain.gate.budget import NO_ROOM
from fleetwarden.domain.gate.choice import basis_for
from fleetwarden.domain.gate.grounds.outdated import serves_soundly, shortfall
from fleetwarden.domain.gate.needs import is_free
from fleetwarden.domain.model.actions import REMOVALS, Action, Call, Ground, Refusal, RefusalCode
from fleetwarden.domain.model.instances import ACTIVE, Instance, Leaving, Stage
from fleetwarden.domain.model.market import Offer, RankedOffer
from fleetwarden.domain.model.messages import Advice
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.rollout import MOVING, Rollout, RolloutStage, Swap
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.planner.market.estimates import running_cost
from fleetwarden.domain.planner.rollout.canary import speeds_by_gpu, worth_as_canary
from fleetwarden.domain.planner.steps.draft import CANDIDATES, Draft

MOST_FOR_ONE = 4  # new instances in place of one old one
MOST_REMOVALS = 5  # in a round, so that other removals still get their diagnoses
ROUNDS_TO_REMOVE = 2  # a cordon, and then the destroy


@dataclass(frozen=True, slots=True)
class Moves:
    rollout: Rollout
    calls: tuple[Call, ...] = ()
    offers: tuple[RankedOffer, ...] = ()  # that `calls` launches


def next_moves(
    state: FleetState, rollout: Rollout, offers: Sequence[Offer], advice: Advice, policy: Policy
) -> Moves:
    if not state.listing_known or state.paused or state.closing or rollout.stage is RolloutStage.HALTED:
        return Moves(rollout)
    if rollout.stage not in MOVING:
        return Moves(rollout, _removals(state, Ground.ABORTED, policy))
    if state.fault or state.demand is None:
        cause = "a fleet fault is open" if state.fault else "demand is unknown"
        return Moves(replace(rollout, note=f"it waits while {cause}", blocked=False, seconds_left=None))
    batch = _Batch(state, rollout, offers, advice, policy)
    batch.fill()
    rollout = batch.planned()
    removals = _removals(replace(state, rollout=rollout), Ground.OUTDATED, policy)
    return Moves(rollout, (*removals, *batch.calls), tuple(batch.launched))


def _removals(state: FleetState, ground: Ground, policy: Policy) -> tuple[Call, ...]:
    """The removals on this ground that can begin now. The usual chores finish their drains."""
    calls: list[Call] = []
    for instance in list(state.instances.values()):
        if not is_free(instance) or instance.id in state.orders or len(calls) == MOST_REMOVALS:
            continue
        basis = basis_for(state, instance, Action.DESTROY, policy)
        if basis and basis.ground is ground:
            calls.append(Call(basis.action, instance.id, f"the rollout asks for it as {ground}"))
            state = changed(state, instance.id, leaving=Leaving(basis.action, ground, state.now))
    return tuple(calls)


class _Batch:
    """The swaps under way, and the launches that they lack."""

    def __init__(
        self, state: FleetState, rollout: Rollout, offers: Sequence[Offer], advice: Advice, policy: Policy
    ) -> None:
        self._state, self._rollout, self._policy = state, rollout, policy
        self._draft = draft = Draft(state, offers, policy)
        self._swaps = {swap.old: swap for swap in rollout.swaps}
        self._refusal: Refusal | None = None
        self.calls: list[Call] = []
        self.launched: list[RankedOffer] = []
        # What demand needs goes first, within the limits.
        advised = {call.target for call in advice.calls if call.action is Action.LAUNCH}
        for offer in advice.offers:
            if offer.offer.id in advised:
                draft.launch(offer, "")
        draft.offers = [offer for offer in draft.offers if offer.offer.id not in advised]
        taken = {*self._swaps, *state.orders, *(c.target for c in advice.calls if c.action in REMOVALS)}
        olds = [i for i in old_instances(state, rollout) if i.staying and not i.pinned and i.id not in taken]
        self._waiting = sorted(olds, key=lambda old: (old.stage is Stage.SERVING, -running_cost(old)))
        self._size = rollout.terms.batch or max(1, rollout.total // 3)

    def fill(self) -> None:
        rollout = self._rollout
        if not rollout.proof:
            if not rollout.canary:
                self._launch_canary()
            return
        for swap in list(self._swaps.values()):
            if (rate := self._lacking(swap)) is not None:
                self._launch(swap, rate)
        while self._waiting and self._under_way() < self._size and self._refusal is None:
            self._replace_next()

    def _replace_next(self) -> None:
        old = self._waiting[0]
        if self._launch(Swap(old.id), old.rate) or self._give_up(old):
            self._waiting.pop(0)

    def _launch_canary(self) -> None:
        """In place of an old instance that has no replacement yet, if there is one."""
        swaps = sorted(self._swaps.values(), key=lambda swap: len(swap.labels))
        if swaps and swaps[0].given_up and not swaps[0].labels:
            if swaps[0].old not in self._state.instances:  # its room comes when it has gone
                self._launch(swaps[0], 0.0)
        elif self._waiting:
            self._replace_next()
        elif swaps:
            self._launch(swaps[0], 0.0)

    def _under_way(self) -> int:
        """The swaps that fill the batch. One whose old instance is stopped only waits for the destroy."""
        olds = [self._state.instances.get(id) for id in self._swaps]
        return sum(old is None or old.stage in ACTIVE for old in olds)

    def planned(self) -> Rollout:
        refusal, rollout = self._refusal, replace(self._rollout, swaps=tuple(self._swaps.values()))
        # While a swap is under way, its end makes room for the next.
        moving = any(self._is_moving(swap) for swap in rollout.swaps)
        if refusal and not moving and refusal.code is not RefusalCode.LAUNCH_RATE:
            why = f"nothing can be launched: {refusal.why}"
            if refusal.code in NO_ROOM:
                why = f"there is no room for a replacement: {refusal.why}. {self._way_out()}"
            return replace(rollout, note=why, blocked=refusal.code in NO_ROOM, seconds_left=None)
        note = "" if rollout.proof else "the canary must do valid work, or serve soundly if none is due"
        if refusal and not moving:
            note = f"it waits: {refusal.why}"
        if not rollout.swaps and not self._waiting and (rollout.proof or not rollout.canary):
            note = "it waits for old instances that are stopped, failed or on their way out"
        return replace(rollout, note=note, blocked=False, seconds_left=round(self._time_left(rollout)))

    def _lacking(self, swap: Swap) -> float | None:
        """The rate that the swap's next launch should bring. None if it needs no launch now."""
        state, old = self._state, self._state.instances.get(swap.old)
        if not swap.labels:
            return None if old else 0.0  # the old one was given up, and the launch waits for its room
        new = launched_for(state, swap)
        all_serve = len(new) >= len(swap.labels) and all(serves_soundly(state, each) for each in new)
        if old is None or not old.staying or swap.given_up or not all_serve:
            return None
        short = shortfall(state, old, swap, self._policy)
        if short > 0 and len(swap.labels) >= MOST_FOR_ONE:
            self._refusal = Refusal(RefusalCode.NEEDED, f"{MOST_FOR_ONE} do not make up for {old.id}")
            return None
        return short if short > 0 else None

    def _launch(self, swap: Swap, rate: float) -> bool:
        """Whether the swap moves on: by a launch, or by giving up its old instance for the room."""
        if refusal := self._draft.launch_first(self._candidates(swap, rate), ""):
            self._refusal, old = refusal, self._state.instances.get(swap.old)
            return bool(swap.labels and old and self._give_up(old))
        offer = self._draft.launched[-1]
        self.calls.append(Call(Action.LAUNCH, offer.offer.id, f"the rollout replaces {swap.old}"))
        self.launched.append(offer)
        self._swaps[swap.old] = replace(swap, asked_at=self._state.now)
        return True

    def _candidates(self, swap: Swap, rate: float) -> list[RankedOffer]:
        """Fast enough first, then by value. A canary prefers a GPU that we have measured."""
        draft, old = self._draft, self._state.instances.get(swap.old)
        enough = rate
        if old and not swap.labels and draft.sizing.needed is not None:
            others = sum(i.sure_rate for i in draft.staying() if i.id not in {old.id, *self._swaps})
            enough = min(rate, draft.sizing.needed - others)

        offers = sorted(draft.offers[:CANDIDATES], key=lambda offer: offer.rate < enough)
        if self._rollout.proof:
            return offers
        speeds = speeds_by_gpu(self._state, self._rollout, self._policy)
        offers += draft.offers[CANDIDATES:]
        return sorted(offers, key=lambda offer: -worth_as_canary(speeds, offer.offer.host))

    def _give_up(self, old: Instance) -> bool:
        """Lets `old` go before its replacement comes, if that makes room and another serves meanwhile."""
        refusal, state = self._refusal, self._state
        given_up = sum(swap.given_up for swap in self._swaps.values())
        if refusal is None or refusal.code not in NO_ROOM or given_up >= self._rollout.terms.give_up:
            return False
        if any(not swap.given_up and self._is_moving(swap) for swap in self._swaps.values()):
            return False
        going = {old.id, *(swap.old for swap in self._swaps.values() if swap.given_up)}
        if not any(serves_soundly(state, i) for i in state.instances.values() if i.id not in going):
            return False
        swap = self._swaps.get(old.id, Swap(old.id))
        without = without_instance(self._draft.state, old.id)
        fits = any(refuse_launch(without, o, self._policy) is None for o in self._draft.offers[:CANDIDATES])
        if not fits and not swap.labels:
            return False
        self._swaps[old.id] = replace(swap, given_up=True, asked_at=None if swap.labels else state.now)
        self._refusal = None
        return True

    def _is_moving(self, swap: Swap) -> bool:
        old = self._state.instances.get(swap.old)
        if not swap.labels:
            return old is not None or swap.asked_at == self._state.now
        new = launched_for(self._state, swap)
        starting = len(new) < len(swap.labels) or any(each.stage is not Stage.SERVING for each in new)
        if starting or old is None or swap.given_up:
            return True
        if not self._rollout.proof:  # between two canaries, only a launch moves it on
            return bool(self._rollout.canary)
        return shortfall(self._state, old, swap, self._policy) <= 0

    def _way_out(self) -> str:
        if self._rollout.terms.give_up:
            return "Giving up an instance would not help, or it is the last that serves. Raise that limit"
        return "Raise that limit, or let one old instance go first: `fleetwarden rollout start --give-up 1`"

    def _time_left(self, rollout: Rollout) -> float:
        """The swaps under way, and then a startup and a drain for each batch."""
        state, draft, limits = self._state, self._draft, self._policy.limits
        removal = ROUNDS_TO_REMOVE * state.interval
        new = [each for swap in rollout.swaps for each in launched_for(state, swap) if each.stage in ACTIVE]
        waits = [draft.appraiser.ready_in(each, state.now) for each in new]
        waits += [offer.startup for offer in self.launched]
        waits += [x.at + x.offer.startup - state.now for x in state.launches]
        waits += [draft.reach.lead for swap in rollout.swaps if swap.given_up and not swap.labels]
        under_way = max(waits, default=0.0) + removal * bool(rollout.swaps)
        worked_lately = any(has_worked(i) and state.now - i.progressed_at < LATELY for i in draft.staying())
        if not rollout.proof and not worked_lately:
            soaked = state.now - rollout.sound_since if rollout.sound_since is not None else 0.0
            under_way += max(rollout.terms.soak - soaked, 0.0)
        at_once = self._size
        if self._refusal and self._refusal.code in NO_ROOM:
            at_once = max(len(rollout.swaps), 1)
        by_batch = math.ceil(len(self._waiting) / at_once) * (draft.reach.lead + removal)
        by_rate = len(self._waiting) // max(limits.max_launches, 1) * limits.launch_window
        return under_way + max(by_batch, by_rate)

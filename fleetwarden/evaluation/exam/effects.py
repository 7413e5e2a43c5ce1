"""The round's effects on an exam's world: the real probes, rules, sub-agent and agent, with no network."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import replace
from functools import partial

from fleetwarden.agent import take_turn
from fleetwarden.agent.lookups import Sources
from fleetwarden.clients.provider import Listed
from fleetwarden.clients.redaction import Redactor
from fleetwarden.clients.ssh import Output, SshFailed
from fleetwarden.config.overrides import in_force
from fleetwarden.config.settings import Settings
from fleetwarden.diagnosis.collect.collector import Collector
from fleetwarden.diagnosis.investigator.inquiry import INQUIRY_SECONDS, Case
from fleetwarden.diagnosis.investigator.steps import inquire
from fleetwarden.diagnosis.snapshot import Question, Sample, Topic
from fleetwarden.diagnosis.verdict import by_rules, reconcile
from fleetwarden.domain.model.actions import DESTRUCTIVE
from fleetwarden.domain.model.conversation import Turn
from fleetwarden.domain.model.health import BOOTING, WELL, Diagnosis, DiagnosisRequest, Finding, Scope
from fleetwarden.domain.model.market import Offer, OfferFilter
from fleetwarden.domain.model.messages import (
    Decider,
    Observation,
    ObserveRequest,
    Plan,
    RoundRecord,
    TurnRequest,
)
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import MINUTE, rough_duration
from fleetwarden.domain.planner.plan import ModelRole, make_plan
from fleetwarden.evaluation.backtest.effects import DirectEffects
from fleetwarden.evaluation.exam.candidate import Candidate
from fleetwarden.evaluation.scenario import Play, Scene
from fleetwarden.profiles import Profile
from fleetwarden.sim.world.node import Power

SAMPLE_GAP = MINUTE


class _Hosts:
    """The collector's shell and its clock. No time passes here: a round's diagnoses share one wait."""

    timeout = 10.0

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    async def run(self, listed: Listed, host_key: str | None, script: str) -> Output:
        world = self._scene.world
        node = world.nodes[listed.rental.id]
        if node.power is not Power.ON or node.phase(world.now) == BOOTING:
            raise SshFailed("no_address")
        printed = self._scene.containers[node.id].run(script, node, world) or b""
        return Output(printed.decode(errors="replace"), f"key-{node.id}", timed_out=False)

    def keep_only(self, instance_ids: Collection[int]) -> None:
        """It holds no connections."""

    def now(self) -> float:
        return self._scene.world.now

    async def sleep(self, seconds: float) -> None:
        pass


class ExamEffects(DirectEffects):
    def __init__(
        self, play: Play, settings: Settings, profile: Profile, interval: float, candidate: Candidate | None
    ) -> None:
        # Whatever llm.on_failure says, the planner must not sit the exam in the model's place.
        role = ModelRole(candidate.llm.max_turns, Decider.HOLD) if candidate else None
        super().__init__(
            play.scene.world, in_force(settings, profile, {}).policy, partial(make_plan, model=role)
        )
        self.advised: set[int] = set()  # instances that the model was ever advised to remove or restart
        self.condemned: list[int] = []  # by the sub-agent, before anything checked it
        self._play, self._scene, self._settings = play, play.scene, settings
        self._profile, self._interval, self._candidate = profile, interval, candidate
        hosts = _Hosts(play.scene)
        self._collector = Collector(hosts, profile, hosts, Redactor(()))
        self._listed: dict[int, Listed] = {}

    async def observe(self, request: ObserveRequest) -> Observation:
        seen, target = await super().observe(request), self._scene.target
        self._listed = {rental.id: Listed(rental) for rental in seen.rentals or ()}
        return replace(
            seen,
            probes={
                id: await self._collector.probe(self._listed[id], request.host_keys.get(id))
                for id in seen.probes
            },
            demand=seen.demand
            and replace(seen.demand, target_per_hour=target and target(self._scene.minute)),
            interval=self._interval,
        )

    async def plan(self, state: FleetState) -> Plan:
        self._policy = in_force(self._settings, self._profile, state.overrides).policy
        return await super().plan(state)

    async def diagnose(self, requests: Sequence[DiagnosisRequest]) -> Sequence[Diagnosis]:
        world, sample = self._scene.world, Question(topic=Topic.FRESH_SAMPLE)
        present = [request for request in requests if request.instance_id in world.nodes]
        earlier = [await self._collector.answer(self._listed[r.instance_id], None, sample) for r in present]
        world.advance_to(world.now + SAMPLE_GAP)
        return [
            Diagnosis(
                f"diagnose-{request.fleet_name}-{request.instance_id}-{next(self._numbers)}",
                request.instance_id,
                world.now,
                await self._finding(request, first.sample),
            )
            for request, first in zip(present, earlier, strict=True)
        ]

    async def take_turn(self, request: TurnRequest) -> Turn:
        assert self._candidate
        self.advised |= {call.target for call in request.advice.calls if call.action in DESTRUCTIVE}
        model, sources = self._candidate, Sources(self._market, self._rounds)
        return await take_turn(model, request, self._policy, self._settings, self._profile.prose, sources)

    async def _finding(self, request: DiagnosisRequest, first: Sample | None) -> Finding:
        scene, candidate, id = self._scene, self._candidate, request.instance_id

        async def console() -> str:
            return scene.containers[id].console(scene.world.nodes[id], scene.world)

        snapshot = await self._collector.snapshot(self._listed[id], request, 0.0, console)
        if first:
            snapshot = snapshot.model_copy(update={"samples": (first, *snapshot.samples[-1:])})
        rules = by_rules(snapshot, self._profile)
        if not candidate or not candidate.diagnosis.use_model or (request.routine and rules.verdict in WELL):
            return rules
        ask = partial(self._collector.answer, self._listed[id], None)
        case = Case(snapshot, rules, question=request.question)
        try:
            async with asyncio.timeout(INQUIRY_SECONDS):
                last, snapshot = await inquire(candidate, case, self._profile, candidate.diagnosis, ask)
            view, error = last.finding, last.error or ""
        except TimeoutError:
            view = None
            error = f"It took longer than the {rough_duration(INQUIRY_SECONDS)} that a controller allows."
        if view is None:
            self._play.missed_diagnoses.append(error)
        elif view.scope is Scope.INSTANCE:
            self.condemned.append(id)
        return reconcile(rules, view, snapshot, self._profile)

    async def _market(self, wanted: OfferFilter) -> Sequence[Offer]:
        return [offer for offer in self._scene.world.market.offers.values() if wanted.admits(offer.host)]

    async def _rounds(self) -> AsyncIterator[RoundRecord]:
        for record in reversed(self._play.records):
            yield record

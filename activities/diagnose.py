"""The steps of a diagnosis: collect evidence, judge it, let the model look and ask, check the citations."""

import asyncio
from dataclasses import dataclass
from functools import partial

from temporalio import activity

from activities.services import Services
from fleetwarden.diagnosis.investigator.inquiry import INQUIRY_SECONDS, Case, InquiryStep
from fleetwarden.diagnosis.snapshot import Answer, Question, Snapshot
from fleetwarden.diagnosis.verdict import by_rules, reconcile
from fleetwarden.domain.model.health import WELL, DiagnosisRequest, Finding, Verdict
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import FleetwardenError


@dataclass(frozen=True, slots=True)
class Evidence:
    at: float
    snapshot: Snapshot | None = None
    error: str = ""  # why there is none
    model_steps: int = 0  # that this controller allows
    # Histories that lack these two replay with the defaults, which must therefore never change.
    inquiry_seconds: float = 300.0
    settled_by_rules: tuple[Verdict, ...] | None = None  # verdicts on which the model is not asked

    def asks_model(self, verdict: Verdict, *, routine: bool) -> bool:
        settled = self.settled_by_rules
        if settled is None:
            settled = (Verdict.HEALTHY, Verdict.PROGRESSING) if routine else ()
        return self.model_steps > 0 and verdict not in settled


@dataclass(frozen=True, slots=True)
class HostQuestion:
    instance_id: int
    host_key: str | None
    question: Question


class Diagnostics:
    def __init__(self, services: Services) -> None:
        self._services = services

    @activity.defn
    async def collect_evidence(self, request: DiagnosisRequest) -> Evidence:
        services, settings = self._services, self._services.settings.diagnosis
        try:
            listed = await services.roster.find(request.instance_id, held=request.watch is not None)
        except FleetwardenError as error:
            return Evidence(services.clock.now(), error=one_line(str(error)))
        if listed is None:
            return Evidence(services.clock.now(), error="the provider shows no such instance of this fleet")
        logs = partial(services.provider_of(request.instance_id).logs, request.instance_id)
        snapshot = await services.collector.snapshot(listed, request, settings.sample_gap, logs)
        asks_model = services.model and settings.use_model and not snapshot.provider.bid_without_gpu
        return Evidence(
            services.clock.now(),
            snapshot,
            model_steps=settings.max_steps if asks_model else 0,
            inquiry_seconds=INQUIRY_SECONDS,
            settled_by_rules=WELL if request.routine else (),
        )

    @activity.defn
    async def apply_rules(self, snapshot: Snapshot) -> Finding:
        profile = self._services.profile
        # In a thread, since hostile logs can take seconds to read and heartbeats must go on.
        return await asyncio.to_thread(by_rules, snapshot, profile)

    @activity.defn
    async def investigate(self, case: Case) -> InquiryStep:
        model, profile, settings = self._services.model, self._services.profile, self._services.settings
        if model is None:
            return InquiryStep(
                case.inquiry, "no model", True, error="this controller has no model configured"
            )
        from fleetwarden.diagnosis.investigator.steps import (
            investigate_step,  # importing openai takes a second
        )

        return await investigate_step(model, case, profile, settings.diagnosis)

    @activity.defn
    async def ask_host(self, asked: HostQuestion) -> Answer:
        try:
            # Only a diagnosis that has found the instance asks it anything.
            listed = await self._services.roster.find(asked.instance_id, held=True)
        except FleetwardenError as error:
            return Answer(question=asked.question, note=one_line(f"no answer: {error}"))
        if listed is None:
            return Answer(question=asked.question, note="no answer: the instance is gone")
        return await self._services.collector.answer(listed, asked.host_key, asked.question)

    @activity.defn
    async def check_citations(self, case: Case) -> Finding:
        profile = self._services.profile
        return await asyncio.to_thread(reconcile, case.by_rules, case.by_model, case.snapshot, profile)

"""One instance's diagnosis. Its history is the evidence behind whatever is done to that instance."""

from dataclasses import replace
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ActivityError

with workflow.unsafe.imports_passed_through():
    from activities.diagnose import Diagnostics, Evidence, HostQuestion
    from fleetwarden.diagnosis.investigator.inquiry import Case
    from fleetwarden.diagnosis.snapshot import Answer, Question, with_answer
    from fleetwarden.domain.model.health import Diagnosis, DiagnosisRequest, Finding, Verdict
    from workflows.display import FLEET_NAME, VERDICT, finding_details
    from workflows.options import failure_text, options

COLLECTING_TIME = timedelta(minutes=13)  # the longest sample gap, and the two samples
QUESTION_TIME = timedelta(minutes=1)


# One that a new version cannot replay fails at once, and the next round diagnoses again.
@workflow.defn(failure_exception_types=[workflow.NondeterminismError])
class DiagnoseWorkflow:
    @workflow.run
    async def run(self, request: DiagnosisRequest) -> Diagnosis:
        evidence = await workflow.execute_activity_method(
            Diagnostics.collect_evidence,
            request,
            **options(f"Collect evidence from {request.instance_id}", attempts=2, timeout=COLLECTING_TIME),
        )
        if evidence.snapshot is None:
            finding = Finding(Verdict.UNKNOWN, evidence.error)
        else:
            finding = await workflow.execute_activity_method(
                Diagnostics.apply_rules,
                evidence.snapshot,
                **options("Judge by the rules, and check the citations"),
            )
            if evidence.asks_model(finding.verdict, routine=request.routine):
                case = Case(evidence.snapshot, finding, question=request.question)
                finding = await _second_opinion(case, evidence, request)

        workflow.set_current_details(finding_details(finding))
        if workflow.info().typed_search_attributes.get(FLEET_NAME):
            workflow.upsert_search_attributes([VERDICT.value_set(finding.verdict.value)])
        return Diagnosis(workflow.info().workflow_id, request.instance_id, evidence.at, finding)


async def _second_opinion(case: Case, evidence: Evidence, request: DiagnosisRequest) -> Finding:
    """The rules' finding stands if the model gives none."""
    deadline = workflow.now() + timedelta(seconds=evidence.inquiry_seconds)
    so_far = f"the rules say {case.by_rules.verdict}"
    for number in range(1, evidence.model_steps + 1):
        if (left := deadline - workflow.now()) <= timedelta():
            break
        try:
            step = await workflow.execute_activity_method(
                Diagnostics.investigate,
                case,
                **options(f"Model step {number}, after: {so_far}", attempts=1, timeout=left),
            )
        except ActivityError as error:
            workflow.logger.warning("The model's step failed: %s", failure_text(error))
            break
        case, so_far = replace(case, inquiry=step.inquiry, by_model=step.finding), step.summary
        if step.done:
            break
        for question in step.questions:
            if workflow.now() < deadline:
                case = replace(case, snapshot=with_answer(case.snapshot, await _ask(request, question)))
    if case.by_model:
        summary = f"Check the model's citations: {case.by_model.verdict}, {case.by_model.cause}"
    elif case.snapshot.answers or case.snapshot.hold:
        summary = "The model gave no verdict: weigh the host's answers and any earlier hold"
    else:
        return case.by_rules
    return await workflow.execute_activity_method(Diagnostics.check_citations, case, **options(summary))


async def _ask(request: DiagnosisRequest, question: Question) -> Answer:
    try:
        return await workflow.execute_activity_method(
            Diagnostics.ask_host,
            HostQuestion(request.instance_id, request.host_key, question),
            **options(f"Ask the host: {question}", attempts=1, timeout=QUESTION_TIME),
        )
    except ActivityError as error:
        return Answer(question=question, note=f"no answer: {failure_text(error)}")

"""The diagnosis sub-agent: a model that reads evidence and code, and asks the host. It only gives a view."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from fleetwarden.clients.llm.client import ModelClient
from fleetwarden.clients.llm.history import Messages, exchanges
from fleetwarden.clients.llm.prompt import cut_to_tokens, quoted
from fleetwarden.clients.llm.reply import Reply, ToolCall
from fleetwarden.config.settings import DiagnosisSettings
from fleetwarden.diagnosis.investigator.inquiry import Case, Inquiry, InquiryStep
from fleetwarden.diagnosis.investigator.prompt import (
    MOST_CALLS_IN_STEP,
    Ask,
    Judgement,
    Read,
    Search,
    compose,
)
from fleetwarden.diagnosis.investigator.source_code import SourceCode
from fleetwarden.diagnosis.snapshot import MOST_QUESTIONS, Answer, Question, Snapshot, Topic, with_answer
from fleetwarden.domain.model.conversation import Message, trimmed
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import FleetwardenError
from fleetwarden.profiles import Profile

WHOLE_STEPS = 2  # older steps keep only the start of each result
FADED_TOKENS = 80


AskHost = Callable[[Question], Awaitable[Answer]]


async def inquire(
    client: ModelClient, case: Case, profile: Profile, settings: DiagnosisSettings, ask_host: AskHost
) -> tuple[InquiryStep, Snapshot]:
    """All the steps without Temporal: the last of them, and the evidence with the host's answers."""
    while not (step := await investigate_step(client, case, profile, settings)).done:
        case = replace(case, inquiry=step.inquiry)
        for question in step.questions:
            case = replace(case, snapshot=with_answer(case.snapshot, await ask_host(question)))
    return step, case.snapshot


async def investigate_step(
    client: ModelClient, case: Case, profile: Profile, settings: DiagnosisSettings
) -> InquiryStep:
    """One reply of the model and the results of its calls. A model's failure is `InquiryStep.error`."""
    snapshot, inquiry, past = case.snapshot, case.inquiry, case.inquiry.messages
    code = SourceCode(settings.source_dirs)
    steps_left = settings.max_steps - len(exchanges(past))
    # A host that gave no sample would answer no question.
    reachable = snapshot.samples and len(snapshot.answers) < MOST_QUESTIONS
    logs = list(profile.paths.logs) if reachable else []
    try:
        reply = await client.ask(partial(compose, case, profile.prose, code.names, logs, steps_left))
    except FleetwardenError as error:
        return _given_up(inquiry, str(error))

    findings = [call.arguments.finding() for call in reply.calls if isinstance(call.arguments, Judgement)]
    if len({(finding.verdict, finding.scope) for finding in findings}) > 1:
        return _given_up(inquiry, "The model gave verdicts that contradict each other.")
    if findings:
        found = findings[0]
        return InquiryStep(Inquiry(), f"The model says {found.verdict}: {found.cause}", True, found)

    summary = one_line("; ".join(map(_describe, reply.calls)))
    if steps_left <= 1:
        return _given_up(inquiry, f"The model used up diagnosis.max_steps without a verdict. Last: {summary}")
    questions = _Questions(snapshot, logs)
    exchange = await asyncio.to_thread(_carry_out, reply, past, code, questions)
    return InquiryStep(Inquiry(_faded(past + exchange)), summary, False, questions=tuple(questions.new))


def _given_up(inquiry: Inquiry, error: str) -> InquiryStep:
    return InquiryStep(inquiry, "The model gave no verdict", True, error=error)


class _Questions:
    """Those of one step that the host is to be asked."""

    def __init__(self, snapshot: Snapshot, logs: Sequence[str]) -> None:
        self.new: list[Question] = []
        self._earlier = [answer.question for answer in snapshot.answers]
        self._logs = logs

    def add(self, question: Question) -> str:
        """What the model is told."""
        asked = [*self._earlier, *self.new]
        if question.topic in (Topic.SEARCH_LOG, Topic.LONGER_TAIL) and question.log not in self._logs:
            return f"Not run: log must be one of {', '.join(self._logs)}."
        if question in asked:
            return f"Not run: you have asked this before. See answer {asked.index(question) + 1}."
        if len(asked) >= MOST_QUESTIONS:
            return f"Not run: a host is asked at most {MOST_QUESTIONS} questions."
        self.new.append(question)
        return f"See answer {len(asked) + 1}, now at the end of the evidence."


def _carry_out(reply: Reply, past: Messages, code: SourceCode, questions: _Questions) -> Messages:
    made = {(call.name, call.arguments) for message in past for call in message.calls}
    results = list[Message]()
    for call, kept in zip(reply.calls, reply.message.calls, strict=True):
        result = f"Not run: a reply may hold {MOST_CALLS_IN_STEP} calls."
        if len(results) < MOST_CALLS_IN_STEP:
            result = _result(call, code, questions, repeated=(kept.name, kept.arguments) in made)
        results.append(Message("tool", result, call_id=call.id))
        made.add((kept.name, kept.arguments))
    return reply.message, *results


def _result(call: ToolCall, code: SourceCode, questions: _Questions, *, repeated: bool) -> str:
    match call.arguments:
        case Ask() as ask:
            return questions.add(ask.for_host())
        case Search() | Read() if repeated:
            return "Not run: you have made this call before. Try something else, or give your verdict."
        case Search(text=text):
            return code.search(text)
        case Read(path=path, first_line=first_line):
            return code.read(path, first_line)
    return f"Not run: {call.problem}."


def _describe(call: ToolCall) -> str:
    match call.arguments:
        case Ask() as ask:
            return f"Ask the host: {ask.for_host()}"
        case Search(text=text):
            return f"Search the code for {quoted(text, 60)}"
        case Read(path=path, first_line=first_line):
            return f"Read {quoted(path, 80)} from line {first_line}"
    return f"Invalid call to {call.name}: {call.problem}"


def _faded(messages: Messages) -> Messages:
    """The inquiry is recorded again with every step, so it must stay small."""
    cut = partial(cut_to_tokens, tokens=FADED_TOKENS)
    older = (message for step in exchanges(messages)[:-WHOLE_STEPS] for message in step)
    old = [replace(each, content=cut(each.content)) for each in older]
    return trimmed((*old, *messages[len(old) :]))

"""One trace for each round, through its activities and children.

A round may outlive its worker, so workflow code holds no open span. A span's ids are hashed from names that
every replay finds again, and it is written whole when it ends. Tracing makes no command and draws no random
number, so a history replays the same with it and without it.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, StatusCode, TraceFlags, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from temporalio import activity, worker, workflow
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadConverter

HEADER = "traceparent"
_W3C = TraceContextTextMapPropagator()

chosen_ids: ContextVar[SpanContext | None] = ContextVar("chosen_ids", default=None)  # for the next span
_tracing: ContextVar["RoundTracing | None"] = ContextVar("tracing", default=None)
_parent: ContextVar[SpanContext | None] = ContextVar("parent", default=None)


@contextmanager
def traced_round(number: int) -> Iterator[None]:
    """For workflow code. It does nothing unless the worker has `RoundTracing`."""
    if (tracing := _tracing.get()) is None:
        yield
        return
    info = workflow.info()
    trace_id = _hashed(f"{info.run_id} round {number}", 16)
    flags = TraceFlags(TraceFlags.SAMPLED if tracing.is_sampled(trace_id) else TraceFlags.DEFAULT)
    ids = SpanContext(trace_id, _hashed(f"root of {trace_id}", 8), False, flags)
    attributes: dict[str, str | int] = {"fleetwarden.round": number, **_where(info.workflow_id, info.run_id)}
    span = _WorkflowSpan(tracing.tracer, "round", ids, None, workflow.time_ns(), attributes)
    _parent.set(ids)
    yield  # no `finally`: a workflow that leaves the worker's cache has not ended its round
    _parent.set(None)
    span.end()


@dataclass(frozen=True, slots=True)
class RoundTracing(worker.Interceptor):
    """The tracer's provider must take a span's ids from `chosen_ids`."""

    tracer: Tracer
    is_sampled: Callable[[int], bool]  # by trace id

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _InActivity(next, self.tracer)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        tracing = self

        class InWorkflow(worker.WorkflowInboundInterceptor):
            def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
                super().init(_FromWorkflow(outbound, tracing.tracer))

            async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
                _tracing.set(tracing)
                _parent.set(_from_headers(input.headers))
                return await super().execute_workflow(input)

        return InWorkflow


@dataclass(frozen=True, slots=True)
class _WorkflowSpan:
    tracer: Tracer
    name: str
    ids: SpanContext
    parent: SpanContext | None
    began_ns: int
    attributes: Mapping[str, str | int]

    def end(self, error: BaseException | None = None) -> None:
        if workflow.unsafe.is_replaying():
            return
        token = chosen_ids.set(self.ids)
        span = self.tracer.start_span(
            self.name, _under(self.parent), attributes=self.attributes, start_time=self.began_ns
        )
        chosen_ids.reset(token)
        if error:
            _mark_failed(span, error)
        span.end(max(workflow.time_ns(), time.time_ns()))  # the workflow's time lags behind local activities


class _FromWorkflow(worker.WorkflowOutboundInterceptor):
    def __init__(self, next: worker.WorkflowOutboundInterceptor, tracer: Tracer) -> None:
        super().__init__(next)
        self._tracer = tracer

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        input.headers = _with_parent(input.headers, _parent.get())
        return super().start_activity(input)

    def start_local_activity(self, input: worker.StartLocalActivityInput) -> workflow.ActivityHandle[Any]:
        input.headers = _with_parent(input.headers, _parent.get())
        return super().start_local_activity(input)

    async def start_child_workflow(
        self, input: worker.StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        """The parent writes the child's span, since a child that times out runs no more code."""
        if (parent := _parent.get()) is None:
            return await super().start_child_workflow(input)
        ids = SpanContext(parent.trace_id, _hashed(input.id, 8), False, parent.trace_flags)
        input.headers = _with_parent(input.headers, ids)
        began_ns = workflow.time_ns()
        child = await super().start_child_workflow(input)
        where = _where(child.id, child.first_execution_run_id)
        span = _WorkflowSpan(self._tracer, input.workflow, ids, parent, began_ns, where)
        child.add_done_callback(lambda _: span.end(None if child.cancelled() else child.exception()))
        return child


class _InActivity(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, tracer: Tracer) -> None:
        super().__init__(next)
        self._tracer = tracer

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        if (parent := _from_headers(input.headers)) is None:
            return await super().execute_activity(input)
        info = activity.info()
        with self._tracer.start_as_current_span(
            info.activity_type,
            _under(parent),
            attributes={"temporal.attempt": info.attempt, **_where(info.workflow_id, info.workflow_run_id)},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                return await super().execute_activity(input)
            except BaseException as error:
                _mark_failed(span, error)
                raise


def _mark_failed(span: Span, error: BaseException) -> None:
    """An error's text could hold a secret, so the span gets its type alone."""
    span.set_attribute("error.type", type(error).__name__)
    span.set_status(StatusCode.ERROR)


def _where(workflow_id: str | None, run_id: str | None) -> dict[str, str]:
    return {"temporal.workflow_id": workflow_id or "", "temporal.run_id": run_id or ""}


def _hashed(name: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:size])


def _under(parent: SpanContext | None) -> Context:
    return trace.set_span_in_context(NonRecordingSpan(parent), Context()) if parent else Context()


def _with_parent(headers: Mapping[str, Payload], parent: SpanContext | None) -> Mapping[str, Payload]:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, _under(parent))  # nothing, without a parent
    return {**headers, **{name: PayloadConverter.default.to_payload(text) for name, text in carrier.items()}}


def _from_headers(headers: Mapping[str, Payload]) -> SpanContext | None:
    if HEADER not in headers:
        return None
    context = _W3C.extract({HEADER: PayloadConverter.default.from_payload(headers[HEADER])})
    return trace.get_current_span(context).get_span_context()

"""Structured logs on standard error: readable lines, or JSON when FLEETWARDEN_LOG_FORMAT=json."""

import logging
import os
import sys
from collections.abc import Callable

import structlog
from opentelemetry import trace
from structlog.typing import EventDict, Processor

from fleetwarden.domain.model.text import printable


def configure_logs(level: int = logging.INFO, redact: Callable[[str], str] = str) -> None:
    """Libraries log only their warnings: httpx, for one, would print addresses that hold tokens."""

    def harmless(_: object, __: str, event: EventDict) -> EventDict:
        return {
            key: printable(redact(value)) if isinstance(value, str) else value for key, value in event.items()
        }

    as_json = os.environ.get("FLEETWARDEN_LOG_FORMAT") == "json"
    shared: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso" if as_json else "%Y-%m-%d %H:%M:%SZ"),
        structlog.processors.format_exc_info,
        _add_trace_ids if as_json else _name_the_author,
    ]
    renderer: Processor = (
        structlog.processors.JSONRenderer()
        if as_json
        else structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), pad_event_to=0, exception_formatter=structlog.dev.plain_traceback
        )
    )
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        formatter(foreign_pre_chain=shared, processors=[formatter.remove_processors_meta, harmless, renderer])
    )
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    ours = logging.getLogger("fleetwarden")
    ours.setLevel(level)
    structlog.configure(processors=[*shared, formatter.wrap_for_formatter], logger_factory=lambda *_: ours)


def _name_the_author(_: object, __: str, event: EventDict) -> EventDict:
    return {**event, "by": "fleetwarden"} if event.get("by") == "warden" else event


def _add_trace_ids(_: object, __: str, event: EventDict) -> EventDict:
    span = trace.get_current_span().get_span_context()
    if span.is_valid:
        event.update(
            trace_id=trace.format_trace_id(span.trace_id), span_id=trace.format_span_id(span.span_id)
        )
    return event

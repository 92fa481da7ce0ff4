"""One OpenTelemetry trace for a case, across agents and processes. Needs `batonlog[otel]`.

Spans carry names and IDs, never a brief, a result or an effect's arguments.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from batonlog import tracing
from batonlog.agent import OfferTerms
from batonlog.errors import Refused
from batonlog.extras import needing
from batonlog.task import Task
from batonlog_events.events import TYPE_NAMES, Effect

with needing("batonlog[otel]"):
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.trace import SpanKind, StatusCode, TracerProvider
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator


# The `trace` field is a W3C traceparent, whichever propagators the process uses elsewhere.
_W3C = TraceContextTextMapPropagator()


def instrument(tracer_provider: TracerProvider | None = None) -> None:
    """Traces every agent of this process, to the given provider or else the global one."""
    tracing.tracer = _Tracer(trace.get_tracer("batonlog", tracer_provider=tracer_provider))


def uninstrument() -> None:
    tracing.tracer = tracing.Tracer()


def _parent(traceparent: str | None) -> Context | None:
    """The named span, unless this code already runs further down in the same trace."""
    if traceparent is None:
        return None
    named = _W3C.extract({"traceparent": traceparent}, Context())
    there, here = (trace.get_current_span(c).get_span_context() for c in (named, None))
    return named if there.is_valid and there.trace_id != here.trace_id else None


def _about(task: Task[Any]) -> dict[str, Any]:
    return {
        "messaging.message.id": task.id,
        "messaging.message.conversation_id": task.case,
        "batonlog.agent": task.agent.name,
        "batonlog.epoch": task.epoch,
    }


class _Tracer(tracing.Tracer):
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    @contextmanager
    def _span(
        self, name: str, kind: SpanKind, parent: Context | None, attributes: dict[str, Any]
    ) -> Iterator[None]:
        # An exception's text may quote content, so only its kind is kept.
        with self._tracer.start_as_current_span(
            name,
            parent,
            kind,
            {"messaging.system": "batonlog", **attributes},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except BaseException as error:
                cause = error.code if isinstance(error, Refused) else type(error).__name__
                span.set_attribute("error.type", cause)
                span.set_status(StatusCode.ERROR, cause)
                raise

    def current(self) -> str | None:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier.get("traceparent")

    @contextmanager
    def offering(self, sender: str, handoff: str, to: str, terms: OfferTerms) -> Iterator[None]:
        attributes = {
            "messaging.operation.name": "offer",
            "messaging.operation.type": "send",
            "messaging.destination.name": to,
            "messaging.message.id": handoff,
            "batonlog.agent": sender,
        }
        with self._span(f"offer {to}", SpanKind.PRODUCER, _parent(terms.get("trace")), attributes):
            if traceparent := self.current():
                terms["trace"] = traceparent
            yield

    def working(self, task: Task[Any]) -> tracing.Span:
        # Never the span that the worker happened to be started in.
        parent = _W3C.extract({"traceparent": task.assignment.trace or ""}, Context())
        attributes = _about(task) | {
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "batonlog.sender": task.sender,
            "batonlog.attempt": task.attempt,
        }
        return self._span(f"process {task.agent.name}", SpanKind.CONSUMER, parent, attributes)

    @contextmanager
    def sending(self, task: Task[Any], kind: type, fields: dict[str, Any]) -> Iterator[None]:
        name, span_kind = TYPE_NAMES[kind], SpanKind.CLIENT
        if "to" in fields:
            name, span_kind = f"{name} {fields['to']}", SpanKind.PRODUCER
        elif kind is Effect:
            name = "gate"
        with self._span(name, span_kind, _parent(task.assignment.trace), _about(task)):
            fields["trace"] = self.current()
            yield

    def acting(self, task: Task[Any], action: str, key: str) -> tracing.Span:
        attributes = _about(task) | {"batonlog.effect.key": key}
        parent = _parent(task.assignment.trace)
        return self._span(f"effect {action}", SpanKind.INTERNAL, parent, attributes)

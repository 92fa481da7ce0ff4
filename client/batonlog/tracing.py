"""Where the SDK tells a tracer what it does. Nothing listens until `batonlog.otel` is set up."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from batonlog.agent import OfferTerms
    from batonlog.task import Task

Span = AbstractContextManager[object]

_NO_SPAN = nullcontext()


class Tracer:
    """`offering` and `sending` may add `trace` to the fields of the event that is being built."""

    def current(self) -> str | None:
        """The W3C traceparent of the span that this code runs in."""
        return None

    def offering(self, sender: str, handoff: str, to: str, terms: "OfferTerms") -> Span:
        return _NO_SPAN

    def working(self, task: "Task[Any]") -> Span:
        return _NO_SPAN

    def sending(self, task: "Task[Any]", kind: type, fields: dict[str, Any]) -> Span:
        return _NO_SPAN

    def acting(self, task: "Task[Any]", action: str, key: str) -> Span:
        return _NO_SPAN


tracer = Tracer()

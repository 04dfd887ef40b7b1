"""Following each run through work that is done in batches.

A run's place in its trace is a W3C `traceparent`, which is stored and sent with the run's own
records. A stage is one step for a whole batch, and has a span for each item that it follows, in
that item's trace. Calls made in a stage carry all of them. With tracing off there is no stage, and
no iterable that is given here is read.
"""

import contextlib
import copy
import time
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from datetime import datetime
from typing import Final

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

# As many as the largest batch holds.
MOST_FOLLOWED: Final = 1000

Attributes = Mapping[str, str | int | float]
# An item's ID, and its `traceparent` if it is traced.
Parents = Iterable[tuple[str, str]]

_W3C: Final = TraceContextTextMapPropagator()
_OFF: Final = contextlib.nullcontext()
_stage: ContextVar["Stage | None"] = ContextVar("stage", default=None)

provider: trace.TracerProvider | None = None


class Stage:
    def __init__(self, name: str, kind: trace.SpanKind, attributes: Attributes) -> None:
        self.spans: dict[str, trace.Span] = {}
        self.attributes = dict(attributes)
        self.failure = ""
        self._name = name
        self._kind = kind
        self._start_time = time.time_ns()

    def follow(self, parents: Parents) -> None:
        for key, parent in parents:
            if parent and key not in self.spans and len(self.spans) < MOST_FOLLOWED:
                span = _child(parent, self._name, self._kind, self._start_time)
                if span.is_recording():
                    self.spans[key] = span

    def parents(self) -> list[tuple[str, str]]:
        return [(key, _traceparent(span)) for key, span in self.spans.items()]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with _within(self):
                yield
        except BaseException as error:
            self.failure = self.failure or type(error).__name__
            raise
        finally:
            for key, span in self.spans.items():
                span.set_attributes({**self.attributes, "skerry.item.id": key})
                if self.failure:
                    span.set_attribute("error.type", self.failure)
                    span.set_status(trace.StatusCode.ERROR)
                span.end()
            self.spans.clear()  # A task that was begun in it may live on.


def is_on() -> bool:
    return provider is not None


def stage(name: str, **batch: int | float) -> contextlib.AbstractContextManager[None]:
    if provider is None:
        return _OFF
    attributes = {f"skerry.batch.{key}": value for key, value in batch.items()}
    return Stage(name, trace.SpanKind.INTERNAL, attributes).running()


def follow(parents: Parents) -> None:
    """Give these items spans that cover the whole of the present stage."""
    if present := _stage.get():
        present.follow(parents)


def only(keys: Iterable[str]) -> contextlib.AbstractContextManager[None]:
    """For calls that concern some of the stage's items."""
    if not (present := _stage.get()) or not present.spans:
        return _OFF
    part = copy.copy(present)
    part.spans = {key: present.spans[key] for key in keys if key in present.spans}
    return _within(part)


def carried() -> list[tuple[str, str]]:
    return present.parents() if (present := _stage.get()) else []


def place_of(key: str) -> str:
    """The `traceparent` for whatever the present stage leaves to be done for this item."""
    present = _stage.get()
    return _traceparent(present.spans[key]) if present and key in present.spans else ""


def place_of_call() -> str:
    """The same, for a user's call."""
    span = trace.get_current_span()
    return _traceparent(span) if span.is_recording() else ""


def describe_call(attributes: Attributes) -> None:
    trace.get_current_span().set_attributes(attributes)


def record(parent: str, name: str, since: datetime, attributes: Attributes) -> None:
    """A span that ends now, and that no one process has seen the whole of."""
    if parent:
        now = time.time_ns()
        span = _child(parent, name, trace.SpanKind.INTERNAL, min(now, int(since.timestamp() * 1e9)))
        span.set_attributes(attributes)
        span.end(now)


def _child(parent: str, name: str, kind: trace.SpanKind, start_time: int) -> trace.Span:
    context = _W3C.extract({"traceparent": parent}, Context())
    if provider is None or not trace.get_current_span(context).get_span_context().is_valid:
        return trace.INVALID_SPAN
    return provider.get_tracer("skerry").start_span(name, context, kind, start_time=start_time)


def _traceparent(span: trace.Span) -> str:
    one = span.get_span_context()
    return f"00-{one.trace_id:032x}-{one.span_id:016x}-{one.trace_flags:02x}"


@contextlib.contextmanager
def _within(present: Stage) -> Iterator[None]:
    token = _stage.set(present)
    try:
        yield
    finally:
        _stage.reset(token)

"""Carries the producer's trace in `meta`, and gives each attempt a consumer span in that trace."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from queued.errors import JobCancelled
from queued.integrations import Attempt
from queued.model.outcome import EarlyResponse, Suspended

# Not the application's propagator, which would also store baggage that any HTTP caller can set.
_propagator = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("queued")


def is_set_up() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def current_trace() -> dict[str, str]:
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    return carrier


@contextmanager
def middleware(attempt: Attempt) -> Iterator[None]:
    job = attempt.job
    parent = _propagator.extract(job.meta, Context())
    producer = trace.get_current_span(parent).get_span_context()
    with _tracer.start_as_current_span(
        f"process {job.name}",
        parent,
        trace.SpanKind.CONSUMER,
        attributes={
            "messaging.system": "queued",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.destination.name": job.name,
            "messaging.message.id": str(job.id),
            "queued.attempt": job.attempt,
        },
        links=[trace.Link(producer)] if producer.is_valid else [],
        start_time=time.time_ns() - attempt.late_ns,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except (JobCancelled, EarlyResponse, Suspended):
            raise
        except BaseException as error:  # A timeout arrives as SystemExit or CancelledError.
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
            span.set_attribute("error.type", type(error).__name__)
            span.record_exception(error)
            raise


def flush(timeout_s: float) -> None:
    if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        force_flush(int(timeout_s * 1000))

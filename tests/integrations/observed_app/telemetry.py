"""Sets up Sentry and OpenTelemetry. Both write to files, and only when they are flushed."""

import json

import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter


class FileTransport(sentry_sdk.Transport):
    def __init__(self, options=None):
        super().__init__(options)
        self.events = []

    def capture_envelope(self, envelope):
        self.events += filter(None, [envelope.get_event()])

    def flush(self, timeout, callback=None):
        with open("events.jsonl", "a") as file:
            file.writelines(json.dumps(event) + "\n" for event in self.events)
        self.events.clear()


sentry_sdk.init(transport=FileTransport(), default_integrations=False)
exporter = ConsoleSpanExporter(
    out=open("spans.jsonl", "a"),  # noqa: SIM115
    formatter=lambda span: span.to_json(indent=None) + "\n",
)
provider = TracerProvider(shutdown_on_exit=False)
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
trace.set_tracer_provider(provider)

"""A `setup` that starts Sentry with its default integrations, and writes each event to a file."""

import json

import django
import sentry_sdk


class FileTransport(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            with open("events.jsonl", "a") as file:
                print(json.dumps(event), file=file)


def set_up():
    django.setup()
    sentry_sdk.init(transport=FileTransport())

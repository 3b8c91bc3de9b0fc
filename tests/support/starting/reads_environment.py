"""Its import records the variables that queued has given it."""

import json
import os

import queued

with open("seen.jsonl", "a") as seen:
    names = ("QUEUED_DSN", "QUEUED_SCHEMA", "QUEUED_CONFIG")
    print(json.dumps({name: os.environ[name] for name in names}), file=seen)


@queued.task
def ping() -> str:
    return "pong"

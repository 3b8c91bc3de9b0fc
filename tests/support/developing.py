"""Handlers for `queued call`, `queued replay` and inline drains."""

import os
from contextlib import contextmanager

import queued
from tests.support.waiting import eventually

calls = []


def set_up():
    calls.append("setup")


@contextmanager
def scope(job):
    calls.append("middleware")
    yield


def describe(payload, job):
    print("printed")
    job.log.info("logged")
    job.progress("half", 50)
    job.enqueue("follow-up", {"n": 1}, priority=2)
    return {
        "payload": payload,
        "calls": calls,
        "flavour": os.environ.get("FLAVOUR"),
        "folder": os.path.basename(os.getcwd()),
        "job": [job.id, job.attempt, job.meta, list(job.results.items())],
    }


async def pause(payload):
    total = payload["a"] + 1
    breakpoint()
    return total


def divide(payload):
    divisor = payload["by"]
    return 12 / divisor


def deliver(address):
    raise ConnectionError("There is no mail server.")


def send(payload):
    return deliver(payload)


async def send_async(payload):
    return deliver(payload)


def poll(payload):
    return queued.wait(delay="4m")


def repeat(payload):
    with queued.Client() as client:
        client.enqueue("repeat", unique_key="repeat", delay="1h")


def cancel_itself(payload, job):
    with queued.Client() as client:
        client.cancel(job.id)
    eventually(lambda: job.cancel_requested, "the request to arrive")
    job.check_cancelled()


CONFIG = f"""
[daemon]
python_path = ["{os.path.dirname(os.path.dirname(os.path.dirname(__file__)))}"]

[handlers]
pause.call = "{__name__}:pause"
divide.call = "{__name__}:divide"
send = {{ call = "{__name__}:send", retry_on = ["ConnectionError"] }}
send-async.call = "{__name__}:send_async"
poll.call = "{__name__}:poll"
repeat.call = "{__name__}:repeat"
cancel-itself.call = "{__name__}:cancel_itself"
shout.command = ["sh", "-c", 'tr a-z A-Z; echo "{{\\"success\\": true, \\"data\\": 5}}" >&3']
linger.command = ["sh", "-c", "echo pid $$ lingers; exec sleep 100"]

[handlers.describe]
call = "{__name__}:describe"
setup = "{__name__}:set_up"
middleware = ["{__name__}:scope"]
env = {{ FLAVOUR = "mint" }}
directory = "work"
"""


WITH_TASKS = CONFIG.replace("[daemon]", f'[daemon]\ntasks = ["{__name__}_tasks"]')


def write_project(folder, config=CONFIG):
    (folder / "work").mkdir()
    (folder / "queued.toml").write_text(config)
    return folder / "queued.toml"

"""Handlers for the tests of retries. Each fails until the file that its payload names exists."""

import os

import queued


def _need(payload):
    if not os.path.exists(payload.get("needs", ".")):
        raise queued.Fail("Not yet.")


def page(payload):
    _need(payload)
    return payload.get("page")


def assemble(payload, job):
    return {"pages": list(job.results.items()), "failed": job.failed_parents}


def poll(payload, job):
    if payload.get("is_first"):
        options = {"after": [job.id], "unique_key": payload.get("key")}
        job.step("next", job.enqueue, "poll", {}, **options)
    _need(payload)


def publish(payload, job):
    rendered = job.step("render", lambda: payload["revision"])
    _need(payload)
    return rendered


def slot(payload, job):
    if job.attempt == 1:
        return queued.fail("Again.", retry=True)
    _need(payload)
    return job.run_at.timestamp()


def wait_often(payload, job):
    print("Still waiting.")
    with open("waits", "a") as waits:
        waits.write(".")
    if os.path.getsize("waits") <= payload["times"]:
        raise queued.Wait(delay="1ms")


def enqueue_key(payload, job):
    return job.enqueue("later", unique_key=payload["key"])

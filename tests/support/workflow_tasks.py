"""Handlers and tasks that use groups, run_if and on_failure."""

import os

import queued


def part(payload, job):
    if "needs" in payload and not os.path.exists(payload["needs"]):
        return queued.fail("Not there", retry=False, data="partial")
    if payload.get("spawn"):
        job.enqueue("part")
    return [sorted(job.results), job.failed_parents]


@queued.task(name="alert", on_failure="alert")
def alert(job_id: int, name: str, message: str) -> None:
    raise ValueError(f"{name} {job_id}: {message}")


@queued.task(name="typed", on_failure=alert)
def typed() -> None:
    raise queued.Fail("No good", retry=False)

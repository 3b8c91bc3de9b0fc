"""A workflow that is suspended and retried has the effects of one uninterrupted run."""

import asyncio
import json
import time
from random import Random

import pytest

from queued.model.outcome import Kind
from queued.protocol.jobs import JobList, JobRecord
from queued.protocol.messages import HandlerSpec
from queued.worker.loading.handlers import adapt
from queued.worker.running.standalone import run_attempt
from tests.support.random_workflows import Branch, Interrupted, Uninterrupted, finish, generate

SEEDS = 30


def handler_of(style, workflow, world):
    async def asynchronous(payload, job):
        return await Branch(world, job, True).outcome(workflow)

    return {
        "sync": lambda payload, job: finish(Branch(world, job, False).outcome(workflow)),
        "async": asynchronous,
        "decorated": lambda payload, job: asynchronous(payload, job),
        "asyncio.run": lambda payload, job: asyncio.run(asynchronous(payload, job)),
    }[style]


def run_to_completion(handler, world):
    loaded = adapt(handler, HandlerSpec(None, None, (), 3))
    jobs = JobList.of(JobRecord(1, "random", time.time(), 3, 1, has_steps=True), "{}")
    while True:
        world.is_dead = False
        outcome = run_attempt(loaded, jobs, world.daemon).outcome
        if world.is_dead:
            continue
        if outcome.kind is not Kind.WAITING:
            assert outcome.kind is Kind.COMPLETED, outcome.diagnostics
            return json.loads(outcome.result)
        assert outcome.waits_for not in world.ended_waits
        world.end_wait(outcome.waits_for)


@pytest.mark.parametrize("style", ["sync", "async", "decorated", "asyncio.run"])
def test_suspensions_and_crashes_change_neither_the_effects_nor_the_result(style):
    waits = crashes = 0
    for seed in range(SEEDS):
        swallows = seed % 3 == 0
        workflow = generate(Random(f"{style} {seed}"), swallows)
        plain, world = Uninterrupted(swallows), Interrupted(swallows)
        expected = handler_of(style, workflow, plain)({}, plain)
        if asyncio.iscoroutine(expected):
            expected = asyncio.run(expected)
        result = run_to_completion(handler_of(style, workflow, world), world)
        assert (sorted(world.effects), result) == (sorted(plain.effects), expected), seed
        waits, crashes = waits + len(world.ended_waits), crashes + len(world.crashes)
    assert waits > SEEDS and crashes > SEEDS / 4

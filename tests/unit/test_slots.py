"""Each table row is a time, an event, and the commands that Slots must answer with."""

import signal

import pytest

from queued.model.outcome import Kind, Outcome
from queued.protocol.messages import (
    AbortAnswered,
    BatchEnded,
    BatchStarted,
    JobEnded,
    JobOutput,
    JobProgressed,
)
from queued.supervisor import commands
from queued.supervisor.claimed import Claim, StatusCheck
from queued.supervisor.events import (
    Configured,
    JobsClaimed,
    JobsCompleted,
    LeaseLost,
    LoopStalled,
    MemoryExceeded,
    OutputWritten,
    ShutdownGraceEnded,
    StatusChecked,
    Tick,
    WorkerAssigned,
    WorkerExited,
    WorkerPending,
    WorkerUnavailable,
)
from queued.supervisor.slots.machine import Slots
from queued.supervisor.slots.queue import MAX_ISOLATED_ASYNC_JOBS
from queued.supervisor.slots.stopping import MAX_DRAINING_WORKERS
from tests.support.slots import ROUTES, job_list

WORKER = 7
FAILED = Outcome(Kind.FAILED)
TICK = object()


def describe(command):
    name = type(command).__name__
    match command:
        case commands.RecordOutcome(job, outcome):
            return f"{outcome.kind.value} {job.record.id}" + " isolate" * outcome.isolate
        case commands.RecordCompletions() | commands.ReturnJobs():
            return f"{name} {command.jobs.ids}"
        case commands.SignalWorker():
            return signal.Signals(command.signum).name
        case commands.SetCancelFile():
            return f"{name} {command.exists}"
        case commands.LogOutput(_, jobs, [line]):
            return f"{name} {jobs.ids[line.position]}"
    return f"{name} {command.batch}" if hasattr(command, "batch") else name


def configured(concurrency):
    return Configured({"q": concurrency}, ROUTES, None)


def claimed(*names, first_id=1, prefetched=False, isolated=False):
    jobs = job_list(names, first_id, isolated)
    return JobsClaimed(Claim(1, "q", 0, ROUTES), jobs, [] if prefetched else jobs.ids)


def checked(cancellations):
    return lambda slots, now: StatusChecked(slots.status_checks(now), cancellations)


def exited(batch_on_loop=None):
    return WorkerExited(WORKER, "died", "", batch_on_loop)


def play(slots, rows):
    """A row with no list of commands only sets the scene."""
    for now, event, *expected in rows:
        event = Tick(now) if event is TICK else event(slots, now) if callable(event) else event
        answer = [describe(command) for command in slots.handle(event, now)]
        if expected:
            assert [c for c in answer if c not in ("LogStart", "ClaimMore")] == expected[0], event
    return slots


def new_slots(concurrency=2):
    slots = play(Slots(), [(0, configured(concurrency))])
    slots.queues["q"].policy.mean_ms = 1
    return slots


def sent(*names):
    """Job N is in batch N."""
    assigned = [(0, WorkerAssigned(n + 1, WORKER)) for n in range(len(names))]
    return [(0, claimed(*names)), *assigned]


def running(*names):
    return sent(*names) + [(0, BatchStarted(n + 1)) for n in range(len(names))]


ONE_SLOT = (0, configured(1))
THREE_IN_BATCH_2 = [
    ONE_SLOT,
    (0, claimed("sync", "sync", "sync", prefetched=True), ["AcquireWorker 2"]),
    (0, WorkerAssigned(2, WORKER), ["StartBatch 2"]),
    (0, BatchStarted(2), []),
]
WAITING = [(0, claimed("sync"), ["AcquireWorker 1"]), (0, WorkerPending(1), ["CheckStatus"])]
CONFIRMING = [*WAITING, (1, WorkerAssigned(1, WORKER), ["CheckStatus"])]
GIVEN_UP = ["ReleaseWorker 1", "ReturnJobs [1]"]
SYNC_TIMED_OUT = [*running("sync_slow"), (0.9, TICK, []), (1.1, TICK, ["SIGTERM"])]
ASYNC_TIMED_OUT = [*running("slow", "healthy"), (1.1, TICK, ["AbortBatch 1"])]
INTERRUPTED = [
    *ASYNC_TIMED_OUT,
    (2.0, LoopStalled(WORKER, 1, 2.0, 2.0), []),
    (2.2, LoopStalled(WORKER, 1, 0.2, 2.2), ["InterruptBatch 1"]),
]

TABLES = {
    "a job completes": [
        *running("sync"),
        (1, JobsCompleted(1, [5], [None]), ["RecordCompletions [1]"]),
        (1, BatchEnded(1, 0), []),
        (1, BatchEnded(1, 0), []),
    ],
    "a job fails": [
        *running("sync"),
        (1, JobEnded(1, 0, 5, FAILED), ["failed 1"]),
        (1, BatchEnded(1, 0), []),
    ],
    "progress is stored with the outcome, and output names its job": [
        *running("sync"),
        (0, JobProgressed(1, 0, "sending", 5), []),
        (0, OutputWritten(1, [JobOutput(1, 0, "stdout", "info", "x")]), ["LogOutput 1"]),
        (0, OutputWritten(None, [JobOutput(None, 0, "stdout", "info", "x")]), ["LogStrayOutput"]),
        (1, JobsCompleted(1, [5], [None]), ["completed 1"]),
    ],
    "a freed slot goes to the next job": [
        ONE_SLOT,
        *running("sync"),
        (0, claimed("sync", first_id=2), ["CheckStatus"]),
        (0, JobsCompleted(1, [5], [None])),
        (0, BatchEnded(1, 0), ["AcquireWorker 2"]),
        (0, WorkerUnavailable(2), ["ReleaseWorker 2", "ReturnJobs [2]"]),
    ],
    "a job that waited is confirmed": [
        *CONFIRMING,
        (1, checked({}), ["StartBatch 1"]),
        (1, exited(), ["ReturnJobs [1]"]),
    ],
    "cancelled while awaiting a worker": [*WAITING, (0, checked({1: False}), GIVEN_UP)],
    "cancelled while confirming": [*CONFIRMING, (1, checked({1: False}), GIVEN_UP)],
    "the worker dies while confirming": [*CONFIRMING, (1, exited(), GIVEN_UP)],
    "cancelled while awaiting a slot": [
        ONE_SLOT,
        *WAITING,
        (0, claimed("sync", first_id=2)),
        (0, checked({2: False}), ["ReturnJobs [2]"]),
        (0, LeaseLost("lost"), GIVEN_UP),
    ],
    "a cancellation is only offered until it is forced": [
        *running("sync"),
        (1, checked({1: False}), ["SetCancelFile True"]),
        (2, checked({1: True}), ["SetCancelFile True", "SIGTERM"]),
        (2, exited(), ["SetCancelFile False", "cancelled 1"]),
    ],
    "a job that never starts leaves no cancel file": [
        *WAITING,
        (0, WorkerAssigned(1, WORKER), ["StartBatch 1"]),
        (1, StatusChecked([StatusCheck(1, 1, [1], None, False)], {1: False})),
        (1, BatchEnded(1, 0), ["SetCancelFile False", "ReturnJobs [1]"]),
    ],
    "overdue jobs go back, but not one that may have started": [
        *THREE_IN_BATCH_2,
        (0, claimed("sync", first_id=4, prefetched=True), []),
        (0.1, JobsCompleted(2, [5], [None]), ["RecordCompletions [1]"]),
        (0.25, TICK, []),
        (0.3, TICK, ["ReturnJobs [4]", "ReturnJobs [3]"]),
        (0.4, exited(), ["crashed 2"]),
    ],
    "a stop that comes too late does not blame the next job": [
        *THREE_IN_BATCH_2,
        (0.1, ShutdownGraceEnded(), ["SIGTERM"]),
        (0.1, JobsCompleted(2, [5], [None]), ["completed 1"]),
        (0.1, exited(), ["stopped 2", "ReturnJobs [3]"]),
    ],
    "a reload that adds slots returns all that is unsent": [
        ONE_SLOT,
        *WAITING,
        (0, claimed("sync", first_id=2, prefetched=True), []),
        (0, claimed("sync", first_id=3, prefetched=True), []),
        (0, configured(4), ["ReturnJobs [2]", "ReturnJobs [3]", *GIVEN_UP]),
    ],
    "a claim from before a reload goes back": [
        (0, Configured({"q": 1}, dict(ROUTES), None)),
        (0, claimed("sync"), ["ReturnJobs [1]"]),
    ],
    "a sync job ignores SIGTERM": [
        *SYNC_TIMED_OUT,
        (3.0, TICK, []),
        (3.2, TICK, ["SIGKILL"]),
        (3.3, TICK, []),
        (3.3, exited(), ["timeout 1"]),
    ],
    "a sync job turns SIGTERM into a failure": [
        *SYNC_TIMED_OUT,
        (1.2, JobEnded(1, 0, 5, FAILED), ["SIGKILL", "timeout 1"]),
        (1.2, exited(), []),
    ],
    "a job uses too much memory": [
        *running("sync_large"),
        (1, MemoryExceeded(WORKER), ["SIGKILL"]),
        (1, exited(), ["memory_limit 1"]),
    ],
    "a worker never starts its batch": [
        *sent("sync"),
        (9, TICK, []),
        (11, TICK, ["LogStuckWorker", "SIGKILL"]),
        (11, exited(), ["ReturnJobs [1]"]),
    ],
    "an async job stops alone": [
        *ASYNC_TIMED_OUT,
        (1.2, AbortAnswered(1, True), ["timeout 1"]),
        (9, TICK, []),
        (9, JobsCompleted(2, [5], [None]), ["RecordCompletions [2]"]),
    ],
    "a lingering job waits for its neighbour": [
        *ASYNC_TIMED_OUT,
        (2.1, AbortAnswered(1, False), ["LogLingering"]),
        (2.2, TICK, ["RetireWorker"]),
        (99, TICK, []),
        (99, JobsCompleted(2, [5], [None]), ["RecordCompletions [2]"]),
        (99, BatchEnded(2, 0), []),
        (99, TICK, ["SIGKILL"]),
        (99, exited(), ["timeout 1"]),
    ],
    "an unanswered abort lingers, and may still stop": [
        *ASYNC_TIMED_OUT,
        (3.2, TICK, ["LogLingering", "RetireWorker"]),
        (4, AbortAnswered(1, True), ["timeout 1"]),
        (4, JobEnded(2, 0, 5, FAILED), ["failed 2"]),
    ],
    "a loop is blocked in native code": [
        *INTERRUPTED,
        (4.0, LoopStalled(WORKER, 1, 1.8, 4.0), []),
        (4.3, LoopStalled(WORKER, 1, 0.3, 4.3), ["SIGKILL"]),
        (4.3, exited(), ["timeout 1 isolate", "stopped 2"]),
    ],
    "a late tick still interrupts before it kills": [
        *ASYNC_TIMED_OUT,
        (9, LoopStalled(WORKER, 1, 8, 9), ["InterruptBatch 1"]),
        (9.1, LoopStalled(WORKER, 1, 0.1, 9.1), []),
        (9.2, exited(1), ["timeout 1 isolate", "stopped 2"]),
    ],
    "a loop is blocked by no known job": [
        *ASYNC_TIMED_OUT,
        (4.2, LoopStalled(WORKER, None, 4, 4), ["SIGKILL"]),
        (4.2, exited(), ["interrupted 1", "interrupted 2"]),
    ],
    "time behind a blocked loop is not held against a job": [
        *running("healthy", "slow"),
        (5, LoopStalled(WORKER, 1, 5, 5), []),
        (5.9, TICK, []),
        (6.1, TICK, ["AbortBatch 2"]),
        (7, exited(1), ["interrupted 1", "timeout 2"]),
    ],
    "a shared crash points to the job on the loop": [
        *running("healthy", "healthy"),
        (1, exited(2), ["stopped 1", "interrupted 2"]),
    ],
    "a shared crash points to no job": [
        *running("healthy", "healthy"),
        (1, exited(), ["interrupted 1", "interrupted 2"]),
    ],
    "the lease is lost": [
        *THREE_IN_BATCH_2,
        (0, claimed("sync", first_id=4, prefetched=True), []),
        (0, LeaseLost("lost"), ["ReturnJobs [4]", "SIGKILL"]),
        (0, exited(), ["abandoned 1", "ReturnJobs [2, 3]"]),
    ],
}


@pytest.mark.parametrize("name", TABLES)
def test_table(name):
    assert list(play(new_slots(), TABLES[name]).held()) == []


def test_a_start_that_was_withdrawn_is_stored_again_even_if_the_answer_never_came():
    slots = play(new_slots(), WAITING)
    [unanswered] = slots.status_checks(0)
    assert not unanswered.new_status.started
    play(slots, [(0.001, WorkerAssigned(1, WORKER), ["CheckStatus"])])
    [confirmation] = slots.status_checks(0.002)
    assert confirmation.confirms and confirmation.new_status.started


def test_only_a_few_isolated_jobs_get_slots_and_others_pass_them():
    slots = play(new_slots(100), [(0, claimed(*["healthy"] * 20, isolated=True))])
    assert len(slots.batches) == MAX_ISOLATED_ASYNC_JOBS
    play(slots, [(0, claimed("healthy", first_id=21), ["AcquireWorker 21", "CheckStatus"])])


def test_one_slot_starts_prefetched_jobs_of_both_kinds_in_the_order_of_their_claims():
    slots = new_slots(concurrency=1)
    queue, started = slots.queues["q"], []
    queue.add(claimed("sync", "healthy", "healthy", "sync", "healthy", prefetched=True), 0)
    queue.add(claimed("healthy", "sync", "healthy", first_id=6, prefetched=True), 0)
    while batch := queue.fill_a_slot(0):
        started += batch.jobs.ids
        queue.free_slot(batch)
    assert started == list(range(1, 9))


def test_only_a_few_workers_drain_at_once():
    slots = play(new_slots(100), [(0, claimed(*["thread", "healthy"] * 20))])
    for number in range(1, 41):
        play(slots, [(0, WorkerAssigned(number, (number + 1) // 2)), (0, BatchStarted(number))])
    answer = [describe(c) for now in (2, 5, 6) for c in slots.handle(Tick(now), now)]
    assert answer.count("LogLingering") == 20
    assert answer.count("RetireWorker") == MAX_DRAINING_WORKERS


def test_a_job_that_can_time_out_before_its_batch_ends_is_not_prefetched():
    policy = new_slots().queues["q"].policy
    assert policy.may_prefetch(ROUTES["slow"].handler)
    assert not policy.may_prefetch(ROUTES["brief"].handler)


@pytest.mark.parametrize(("mean_ms", "is_awaited"), [(0.1, True), (5, False)])
def test_a_claim_waits_briefly_only_for_quick_jobs_that_were_not_prefetched(mean_ms, is_awaited):
    slots = play(new_slots(), running("sync", "sync"))
    queue = slots.queues["q"]
    queue.policy.mean_ms = mean_ms
    play(slots, [(0, BatchEnded(1, 0))])
    assert (0 < queue.expects_free_slots_until() < 0.01) is is_awaited
    play(slots, [(0, BatchEnded(2, 0)), (0, claimed("sync", first_id=3, prefetched=True))])
    assert queue.expects_free_slots_until() == 0

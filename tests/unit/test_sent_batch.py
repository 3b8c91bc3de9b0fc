"""Reports from the pipe and completions in the shared state become events in one order."""

from array import array

from queued.model.outcome import Kind, Outcome
from queued.protocol.messages import JobEnded, JobOutput
from queued.supervisor.events import JobsCompleted, OutputWritten
from queued.supervisor.workers.sent_batch import SentBatch


def batch_of_five(ended):
    """The job at position N has taken 10 + N nanoseconds."""
    return SentBatch(1, ["a"] * 5, memoryview(array("q", [ended, 10, 11, 12, 13, 14])))


def line(position):
    return JobOutput(1, position, "stdout", "info", f"from {position}")


def test_output_comes_before_its_own_end_and_after_the_ends_before_it():
    batch = batch_of_five(ended=3)
    batch.add_output(line(0))
    batch.advance_to(1)
    batch.complete_job(99, "true")
    batch.advance_to(3)
    batch.add_output(line(3))
    assert batch.take_events() == [
        OutputWritten(1, [line(0)]),
        JobsCompleted(1, [10, 99, 12], [None, "true", None]),
        OutputWritten(1, [line(3)]),
    ]
    assert batch.take_events() == []


def test_a_job_that_the_pipe_has_reported_is_not_completed_by_the_count():
    batch, failure = batch_of_five(ended=3), JobEnded(1, 1, 5, Outcome(Kind.FAILED))
    batch.advance_to(1)
    assert batch.end_job(failure) == [JobsCompleted(1, [10], [None]), failure]
    batch.advance_to(batch.shared_count())
    assert batch.take_events() == [JobsCompleted(1, [12], [None])]


def test_a_count_outside_the_batch_completes_nothing():
    for count in (-1, 6):
        batch = batch_of_five(ended=count)
        batch.advance_to(batch.shared_count())
        assert (batch.take_events(), batch.jobs_left) == ([], 5)

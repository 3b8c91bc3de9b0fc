"""What the supervisor and a worker say to each other: lines of JSON, over a pipe each way.

The supervisor sends a `load` object, then `["run", batch, deadline, is_async, jobs]` and
`["abort", batch]`. A job is `[id, name, attempt, max_attempts, run_at, owner, payload, parents]`,
the last two as JSON in a string, so that a payload that Python cannot read fails only its own job.

A batch's jobs run one after another. Before each but the first, and only after it has reported the
one before, the worker checks the deadline (on the monotonic clock, which the processes share). So
a supervisor that reads the pipe after the deadline knows that at most one more job can have
started, and may take back the rest without asking.

The worker's events are arrays that start with one of the names below.
"""

READY = "ready"  # {handler: is_async}, {handler: why it did not load}, resident bytes
BEGIN = "begin"  # batch: its first job has started
DONE = "done"  # batch, milliseconds, result: the next job completed, and had nothing else to say
END = "end"  # batch, milliseconds, the fields of an Outcome: the next job ended
IDLE = "idle"  # batch, resident bytes: no more of it will start
ABORTED = "aborted"  # batch, whether everything of the job has stopped
PROGRESS = "progress"  # job, phase, percent
OUTPUT = "output"  # job, stream, level, text

RUN = "run"
ABORT = "abort"

# Marks every process that a daemon's jobs start, so that they can be found after it has died.
MARKER = "QUEUED_DAEMON"

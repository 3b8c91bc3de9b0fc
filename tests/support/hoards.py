"""A workflow with large steps."""

import queued


@queued.task(name="hoard")
def hoard(megabytes: int) -> int:
    job = queued.current_job()
    steps = [job.step(str(number), lambda: "x" * 1_000_000) for number in range(megabytes)]
    job.wait_signal("go")
    return sum(map(len, steps))

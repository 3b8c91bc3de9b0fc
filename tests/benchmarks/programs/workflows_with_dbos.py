"""Prints the seconds that DBOS takes: workflows_with_dbos.py calls JOBS CHILDREN, or signals JOBS

It has DBOS's defaults. A child is called directly, which is faster than through a DBOS queue.
"""

import os
import sys
import time

import psycopg
from dbos import DBOS
from with_dbos import launch


@DBOS.workflow()
def child(number):
    return number


@DBOS.workflow()
def parent(children):
    return sum(child(number) for number in range(children))


@DBOS.workflow()
def waits():
    return DBOS.recv("go", timeout_seconds=3600)


def calls(jobs, children):
    began = time.monotonic()
    for handle in [DBOS.start_workflow(parent, children) for _ in range(jobs)]:
        assert handle.get_result() == sum(range(children))
    return time.monotonic() - began


def signals(jobs):
    # `recv` stores its timeout as a sleep when it begins to wait.
    waiting = "select count(*) from dbos.operation_outputs where workflow_uuid = any(%s)"
    handles = [DBOS.start_workflow(waits) for _ in range(jobs)]
    ids = [handle.workflow_id for handle in handles]
    with psycopg.connect(os.environ["QUEUED_DSN"], autocommit=True) as connection:
        while connection.execute(waiting, [ids]).fetchone()[0] < jobs:
            time.sleep(0.05)
    began = time.monotonic()
    for workflow_id in ids:
        DBOS.send(workflow_id, 1, "go")
    assert [handle.get_result() for handle in handles] == [1] * jobs
    return time.monotonic() - began


def main(kind, jobs, *sizes):
    measure = {"calls": calls, "signals": signals}[kind]
    launch()
    measure(8, *(min(size, 5) for size in sizes))  # the warm-up
    seconds = measure(jobs, *sizes)
    DBOS.destroy()
    print(seconds)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))

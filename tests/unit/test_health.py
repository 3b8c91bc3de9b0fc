from types import SimpleNamespace

import pytest

from queued.store.reports.daemons import DaemonState
from queued.store.reports.health import BEHIND_S, assess
from queued.store.reports.job_stats import Finished
from queued.store.reports.status import Backlog, HandlerStatus

LIVE = SimpleNamespace(alive=True, broken={}, state=DaemonState.ALIVE)
SILENT = SimpleNamespace(alive=False, broken={}, state=DaemonState.SILENT)


def handler(name, waited_s=None, queues=("default",), paused=False):
    backlog = Backlog(due=int(waited_s is not None), oldest_due_s=waited_s)
    return HandlerStatus(name, list(queues), paused, backlog, 0, Finished())


@pytest.mark.parametrize(
    ("late", "is_behind"),
    [
        (handler("late", BEHIND_S - 1), False),
        (handler("late", BEHIND_S), True),
        (handler("late", BEHIND_S, paused=True), False),
        (handler("late", BEHIND_S, queues=()), False),
    ],
)
def test_only_jobs_that_could_start_put_the_queue_behind(late, is_behind):
    assert assess([handler("prompt", 1), late], [LIVE]).is_behind is is_behind


@pytest.mark.parametrize(
    ("failed", "completed", "is_failing"),
    [(1, 0, False), (2, 0, True), (4, 1, False), (5, 15, True), (5, 16, False)],
)
def test_an_occasional_error_does_not_make_a_handler_failing(failed, completed, is_failing):
    latest = Finished(completed=completed, failed_attempts=failed)
    judged = HandlerStatus("work", ["default"], False, Backlog(), 0, latest, latest)
    assert bool(assess([judged], [LIVE]).failing) is is_failing


def test_a_name_is_unserved_only_if_it_has_pending_jobs_and_a_daemon_is_running():
    waiting = handler("waiting", 1, queues=())
    handlers = [waiting, handler("removed", queues=()), handler("served", 1)]
    assert assess(handlers, [LIVE, SILENT]).unserved == [waiting]
    assert assess(handlers, [SILENT]).unserved == []

"""The order in which the Dispatcher hands events to Slots."""

from unittest.mock import Mock

from queued.supervisor import commands, events
from queued.supervisor.claimed import Claim
from queued.supervisor.dispatcher import Dispatcher
from queued.system.inbox import Inbox
from tests.support.slots import ROUTES, job_list

CLAIMED = events.JobsClaimed(Claim(1, "q", 0, ROUTES), job_list(["sync"]), [1])


def new_dispatcher(*, lease_is_held):
    inbox, writer = Inbox(), Mock()

    def carry_out(command):
        if isinstance(command, commands.AcquireWorker):
            inbox.put(events.WorkerAssigned(command.batch, 7))

    pool, lease = Mock(carry_out=carry_out), Mock(is_held=lambda: lease_is_held)
    dispatcher = Dispatcher(inbox, pool, writer, lease, Mock(), Mock())
    dispatcher.dispatch(events.Configured({"q": 1}, ROUTES, None))
    return dispatcher, inbox, writer


def test_a_batch_given_to_a_worker_that_has_just_died_goes_back():
    dispatcher, inbox, writer = new_dispatcher(lease_is_held=True)
    inbox.put(CLAIMED)
    dispatcher.dispatch(events.WorkerExited(7, "died", "", None))
    writer.return_jobs.assert_called_once_with(commands.ReturnJobs(CLAIMED.claim, CLAIMED.jobs))
    assert not dispatcher.slots.batches


def test_a_claim_that_arrives_after_the_lease_has_ended_goes_back():
    dispatcher, _, writer = new_dispatcher(lease_is_held=False)
    dispatcher.dispatch(CLAIMED)
    writer.return_jobs.assert_called_once_with(commands.ReturnJobs(CLAIMED.claim, CLAIMED.jobs))
    assert not dispatcher.slots.batches

"""Batches reach a worker unchanged, through its shared memory or its pipe."""

import os

from queued.protocol import messages, shared_state
from queued.protocol.jobs import JobList
from queued.system.memory_file import memory_file


def batch(number, jobs, payload_bytes):
    payloads = [bytes([number + n]) * payload_bytes for n in range(jobs)]
    listed = JobList(list(range(jobs)), ["a"] * jobs, payloads, [0.0] * jobs, [None] * jobs)
    return messages.RunBatch(number, listed, True, 0.0, None)


def test_large_batches_are_shared_while_there_is_room():
    fd = memory_file()
    os.ftruncate(fd, shared_state.SIZE_BYTES)
    ours, theirs = shared_state.SharedState(fd), shared_state.SharedState(fd)
    os.close(fd)
    batches = [batch(1, 5, 10), batch(2, 1, 10**6), *(batch(n, 3, 10**6) for n in (3, 4, 5))]
    for _ in range(2):
        sent = [messages.share_if_large(each, ours) for each in batches]
        is_shared = [isinstance(each, messages.RunSharedBatch) for each in sent]
        assert is_shared == [False, False, True, True, False]
        piped = bytearray().join(part for each in sent for part in messages.encode_order(each))
        assert messages.take_orders(piped, theirs) == batches
        ours.forget_batches()
    assert not any(theirs.cells)

"""An order that is written in many parts arrives whole."""

from queued.protocol import messages
from queued.protocol.jobs import JobList


def test_a_batch_of_large_payloads_is_written_in_small_parts():
    payloads = [bytes([n]) * 10_000 for n in range(100)] + [b"x" * 200_000, "é" * 100_000]
    count = len(payloads)
    jobs = JobList([*range(count)], ["a"] * count, payloads, [0.0] * count, [None] * count)
    order = messages.RunBatch(**dict.fromkeys(messages.RunBatch._fields) | {"jobs": jobs})
    parts = messages.encode_order(order)
    assert max(map(len, parts)) == 200_000
    unread, arrived = bytearray(), []
    for part in parts:
        unread += part
        arrived += messages.take_orders(unread)
    assert arrived == [order] and not unread

from shop import cheapest, checkout, refund

import queued
from tests.support.waiting import eventually

client = queued.Client()
assert cheapest.enqueue(["acme", "globex"]).result(timeout=30) == 4

refunded = refund.enqueue(7)
client.signal(refunded.id, "approval", {"by": "ana"})
assert refunded.result(timeout=30) == "approved by ana"

order = checkout.enqueue(7)
eventually(lambda: (job := order.get()).history and job.state == "pending", "the sleep")
order.reschedule(delay="0s")
assert order.result(timeout=30) == "parcel-7"
assert [job.payload for job in client.jobs(name="shop.send_receipt")] == [{"paid": "9.50"}]

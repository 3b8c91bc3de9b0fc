"""A webhook whose work is done once in a week."""

import queued


@queued.task
def charge(event: str) -> int:
    return queued.current_job().id


def once(event):
    return charge.using(unique_key=event, unique_for="7d")


@queued.task
def deliver(event: str) -> int:
    return queued.current_job().call("charge", once(event).prepare(event))


@queued.task
def forward(event: str) -> int:
    return queued.current_job().enqueue(charge.name, unique_key=event, unique_for="7d")

"""A WSGI application with a module-level client, for gunicorn."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

import queued

client = queued.Client(max_connections=2)


@queued.task
def greet() -> None:
    pass


client.enqueue("imported")
greet.enqueue()


def contend():
    """One thread or greenlet waits in the database for a key that another holds."""
    key = os.urandom(8).hex()
    with ThreadPoolExecutor(1) as threads, psycopg.connect(os.environ["QUEUED_DSN"]) as holder:
        client.enqueue("held", unique_key=key, connection=holder)
        waiting = threads.submit(client.enqueue, "held", unique_key=key)
        while not holder.execute("select from pg_locks where not granted").fetchall():
            time.sleep(0.01)
        for _ in range(500):  # If the wait held up each turn, these would outlast the request.
            time.sleep(0.001)
        holder.commit()
        return waiting.result()


ACTIONS = {
    "/client": lambda: client.enqueue("requested"),
    "/task": lambda: greet.enqueue().id,
    "/contend": contend,
}


def application(environ, start_response):
    job_id = ACTIONS[environ["PATH_INFO"]]()
    start_response("200 OK", [])
    return [str(job_id).encode()]


if __name__ == "__main__":  # The clients are in use before the patch, and there is no fork.
    import gevent.monkey

    gevent.monkey.patch_all()
    calls = [gevent.spawn(ACTIONS[path]) for path in ("/client", "/task") * 30]
    print(len({call.get() for call in calls}))

"""Async jobs share a process and a loop, and must not get in each other's way."""

import pytest

HANDLERS = """
    import asyncio, contextvars, threading, time
    from handlers import trace

    tenant = contextvars.ContextVar("tenant", default=None)
    kept = []
    began = threading.Event()

    async def gathers(payload, job):
        def slow():
            began.set()
            time.sleep(0.5)
            trace("thread", job)

        async def consume():
            try:
                await asyncio.Queue().get()
            finally:
                trace("branch", job)

        async def fail():
            await asyncio.to_thread(began.wait)
            raise ConnectionError

        trace("start", job)
        if job.attempt == 1:
            kept.append(asyncio.create_task(asyncio.sleep(999)))  # as a pool's would be
            await asyncio.gather(asyncio.to_thread(slow), consume(), fail())
        return not kept[0].done()

    async def sets_tenant(payload):
        found = tenant.get()
        tenant.set(payload)
        await asyncio.sleep(0)
        try:
            await asyncio.wait_for(asyncio.sleep(9), 0.0001)
        except asyncio.TimeoutError:
            return [found, tenant.get(), asyncio.current_task().get_name()]

    async def breaks_the_worker(payload):
        from queued.worker import responses
        responses.returned = None
        return 1
"""


def run(app, name, settings=""):
    app.write("mine.py", HANDLERS)
    return app.run(toml=f'[handlers.{name}]\ncall = "mine:{name}"\n{settings}')


def test_the_branches_that_gather_left_end_before_the_retry_and_other_tasks_stay(app, client):
    run(app, "gathers", 'retry_on = ["ConnectionError"]')
    job = client.wait(client.enqueue("gathers"), 30)
    assert (job.attempts, job.result) == (2, True)
    _, *between, last = [entry["event"] for entry in app.trace()]
    assert (sorted(between), last) == (["branch", "thread"], "start")


def test_jobs_of_one_batch_do_not_see_each_others_context_variables(app, client):
    ids = client.enqueue_many("sets_tenant", range(200))
    run(app, "sets_tenant")
    results = [client.wait(job_id, 30).result for job_id in ids]
    assert [result[:2] for result in results] == [[None, n] for n in range(200)]
    assert len({result[2] for result in results}) < 200, "no two were in one batch"


def test_a_job_whose_outcome_cannot_be_reported_does_not_stay_running(app, client):
    run(app, "breaks_the_worker", 'timeout = "none"')
    job = client.wait(client.enqueue("breaks_the_worker", max_attempts=1), 30)
    assert job.state == "failed"
    assert "TypeError" in job.history[-1].diagnostics


@pytest.mark.python311
def test_a_job_that_cancels_all_other_tasks_costs_its_neighbour_nothing(app, client):
    app.run("async_work")
    neighbour = client.enqueue("async_work", {"gate": "gate"})
    app.wait_for_trace("start")
    tidy = "for task in asyncio.all_tasks() - {asyncio.current_task()}: task.cancel()"
    client.wait(client.enqueue("async_work", {"code": tidy}), 30)
    app.open_gate()
    job = client.wait(neighbour, 30)
    assert (job.state, job.attempts) == ("completed", 1)


def test_a_retry_waits_for_the_executor_calls_that_gather_left(app, client):
    app.run('async_work\nretry_on = ["ZeroDivisionError"]\nmax_attempts = 2')
    code = (
        "import threading; began = threading.Event()\n"
        "def slow(): began.set(); time.sleep(1); trace('thread', job)\n"
        "call = asyncio.get_running_loop().run_in_executor\n"
        "awaited = asyncio.gather(call(None, slow), call(None, lambda: began.wait() / 0))"
    )
    client.wait(client.enqueue("async_work", {"code": code}), 30)
    assert [entry["event"] for entry in app.trace()] == ["start", "thread"] * 2

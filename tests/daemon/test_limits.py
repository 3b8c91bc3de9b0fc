"""Timeouts and memory limits hold against any code, and cost other jobs nothing."""

import os
import signal

import psutil
import pytest

from tests.support.processes import is_dead

STUBBORN = (
    "import signal, subprocess; signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
    "out = subprocess.check_output('env -i setsid sleep 99 >&- & echo $!', shell=True)\n"
    "trace('child', job, child=int(out))\n"
)


def test_a_timeout_ends_native_code_and_escaped_grandchildren(app, client):
    app.run('work\ntimeout = "1s"\nrecover = "fail"', "other_work")
    bystander = client.enqueue("other_work", {"gate": "gate"})
    job = client.wait(client.enqueue("work", {"code": STUBBORN + "hold_gil(99)"}), 30)
    assert (job.state, job.message) == ("failed", "The job ran past its time limit.")
    assert "timeout of 1s" in job.last_error
    [entry] = app.trace("child")
    assert not psutil.pid_exists(entry["child"])
    assert not psutil.pid_exists(entry["pid"])
    app.open_gate()
    assert len(client.wait(bystander, 30).history) == 1


def test_a_timeout_lets_the_handler_clean_up_and_is_retried(app, client):
    app.run('work\ntimeout = "200ms"\nmax_attempts = 2')
    code = "try: time.sleep(99)\nfinally: trace('cleaned', job)"
    job = client.wait(client.enqueue("work", {"code": code}), 30)
    assert [attempt.outcome for attempt in job.history] == ["timeout", "timeout"]
    assert len(app.trace("cleaned")) == 2


def test_a_worker_that_hangs_between_jobs_strands_no_job(app, client):
    daemon = app.run("work")
    client.wait(client.enqueue("work"), 30)
    [first] = app.trace("start")
    os.kill(first["pid"], signal.SIGSTOP)
    job = client.wait(client.enqueue("work", max_attempts=1), 30)
    assert (job.state, len(job.history)) == ("completed", 1)
    daemon.wait_for("worker.stuck", pid=first["pid"])
    app.until(lambda: is_dead(first["pid"]))


def async_pair(app):
    toml = '[handlers.patient]\ncall = "handlers:async_work"'
    app.run('async_work\ntimeout = "500ms"\nmax_attempts = 2', toml=toml)


def test_an_async_timeout_leaves_its_neighbours_running(app, client):
    async_pair(app)
    neighbour = client.enqueue("patient", {"gate": "gate"}, max_attempts=1)
    job = client.wait(client.enqueue("async_work", {"seconds": 99}), 30)
    assert [attempt.outcome for attempt in job.history] == ["timeout", "timeout"]
    assert len({entry["pid"] for entry in app.trace("start")}) == 1
    app.open_gate()
    assert client.wait(neighbour, 30).state == "completed"


def test_an_async_job_that_ends_just_as_it_times_out_spares_its_neighbours(app, client):
    async_pair(app)
    neighbour = client.enqueue("patient", {"gate": "gate"}, max_attempts=1)
    app.wait_for_trace("start")
    # It blocks until the order to stop it has come, and ends in the turn after that is read.
    code = (
        "import select\n"
        "async def late():\n"
        " orders = int(open('/proc/self/cmdline').read().split('\\0')[5])\n"
        " select.select([orders], [], []); await asyncio.sleep(0); await asyncio.sleep(0)\n"
        "awaited = late()"
    )
    job = client.wait(client.enqueue("async_work", {"code": code}, max_attempts=1), 30)
    app.open_gate()
    assert (job.state, client.wait(neighbour, 30).state) == ("completed", "completed")


@pytest.mark.parametrize(
    "code",
    [
        "hold_gil(99)",
        "awaited = asyncio.to_thread(time.sleep, 99)",
        "from concurrent.futures import ThreadPoolExecutor as Pool\n"
        "awaited = asyncio.get_running_loop().run_in_executor(Pool(), time.sleep, 99)",
        "from concurrent.futures import ThreadPoolExecutor as Pool\n"
        "asyncio.get_running_loop().set_default_executor(Pool())\n"
        "awaited = asyncio.to_thread(time.sleep, 99)",
        "asyncio.create_task(asyncio.sleep(99)); awaited = asyncio.sleep(99)",
        STUBBORN + "awaited = asyncio.sleep(99)",
    ],
    ids=["blocks", "thread", "pool", "default_pool", "task", "child"],
)
def test_an_async_job_that_cancelling_cannot_stop_is_killed(app, client, code):
    async_pair(app)
    neighbour = client.enqueue("patient", {"gate": "gate"})
    app.wait_for_trace("start")
    job_id = client.enqueue("async_work", {"code": code}, max_attempts=1)
    app.daemons[0].wait_for("job.lingering", job_id=job_id)
    app.open_gate()
    job = client.wait(job_id, 30)
    assert job.state == "failed"
    assert "timeout" in job.last_error
    assert all(is_dead(entry.get("child", entry["pid"])) for entry in app.trace(id=job.id))
    assert client.wait(neighbour, 30).attempts == 1
    assert len(app.trace("start", id=neighbour)) == 1


def test_a_loop_that_idles_after_an_interrupt_is_not_taken_for_blocked(app, client):
    async_pair(app)
    # One long sleep leaves the loop with no step to take, which waiting at a gate would not.
    neighbour = client.enqueue("patient", {"seconds": 7})
    app.wait_for_trace("start")
    job_id = client.enqueue("async_work", {"code": "time.sleep(99)"}, max_attempts=1)
    assert [attempt.outcome for attempt in client.wait(job_id, 30).history] == ["timeout"]
    assert client.wait(neighbour, 30).state == "completed"
    assert len(app.trace("start", id=neighbour)) == 1


@pytest.mark.parametrize("name", ["work", "async_work"])
def test_a_memory_limit_counts_children_and_spares_others(app, client, name):
    app.run(f'{name}\nmemory_limit = "100M"\nmax_attempts = 1')
    modest = client.enqueue(name, {"code": "kept = b'x' * 50_000_000; pass_gate()"})
    hog = "x = b'x' * 200_000_000; __import__('time').sleep(99)"
    in_child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {hog!r}])"
    for job_id in client.enqueue_many(name, [{"code": hog}, {"code": in_child}]):
        job = client.wait(job_id, 30)
        assert (job.state, job.message) == ("failed", "The job went over its memory limit.")
        assert "100M" in job.last_error
    app.open_gate()
    assert client.wait(modest, 30).state == "completed"


def test_a_job_inherits_no_alarm_or_directory_from_the_one_before(app, client):
    app.run("work", toml="[queues.default]\nconcurrency = 1")
    untidy = "import signal; signal.alarm(99); os.chdir('/'); 1 / 0"
    look = "import signal; result = [signal.alarm(0), os.getcwd()]"
    ids = client.enqueue_many("work", [{"code": untidy}, {"code": look}])
    assert client.wait(ids[1], 30).result == [0, str(app.folder)]
    assert len({entry["pid"] for entry in app.trace()}) == 1


def test_a_child_that_one_job_leaves_does_not_count_against_the_next(app, client):
    app.run('work\nmemory_limit = "150M"', toml="[queues.default]\nconcurrency = 1")
    code = "import subprocess; result = subprocess.Popen(['sleep', '99']).pid"
    ids = client.enqueue_many("work", [{"code": code}, {}])
    child = client.wait(ids[0], 30).result
    client.wait(ids[1], 30)
    assert len({entry["pid"] for entry in app.trace()}) == 2
    app.until(lambda: not psutil.pid_exists(child))


def test_a_clean_stop_costs_nothing_to_a_job_that_handles_sigterm_itself(app, client):
    daemon = app.run("work", daemon='shutdown_grace = "100ms"')
    code = (
        "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))\n"
        "trace('armed', job); pass_gate()"
    )
    job_id = client.enqueue("work", {"code": code})
    app.wait_for_trace("armed")
    daemon.stop()
    job = client.get(job_id)
    assert (job.state, job.attempts) == ("pending", 0)


def test_a_child_that_an_import_starts_does_not_cost_each_job_a_new_worker(app, client):
    start_child = "import subprocess; child = subprocess.Popen(['sleep', '99'])"
    app.write("parent.py", f"from handlers import work; {start_child}")
    handler = '[handlers.work]\ncall = "parent:work"\nmemory_limit = "150M"'
    app.run(toml=f"{handler}\n[queues.default]\nconcurrency = 1")
    for _ in range(3):
        client.wait(client.enqueue("work"), 30)
    assert len({entry["pid"] for entry in app.trace()}) == 1

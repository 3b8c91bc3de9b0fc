"""Markers in the password, a payload and a local variable must show up nowhere."""

import json
import signal

import psutil
import pytest
from psycopg.conninfo import make_conninfo

MARKER = "s3cr3t-marker"
ENDS = [
    "1 / 0",
    "raise SystemExit",
    "os._exit(3)",
    "ctypes.string_at(0)",
    "hold_gil(60)",
    "result = {local}",
    "result = [local + '\\0']",
    "job.enqueue('work', [local, float('nan')])",
    "job.enqueue('work', local, after=[10**9])",
    "result = dict(os.environ)",
]


def test_no_error_of_a_job_or_a_daemon_shows_a_marker(far_app, proxy, client):
    far_app.configure('work\nmax_attempts = 1\ntimeout = "3s"', daemon='stale_after = "10s"')
    daemon = far_app.start(env={"QUEUED_DSN": make_conninfo(proxy.dsn, password=MARKER)})
    proxy.lose_reply(".record_attempts(")
    payloads = [{"gate": "gate", "code": f"local = {MARKER!r}\n{end}"} for end in ENDS]
    ids = client.enqueue_many("work", payloads)
    far_app.wait_for_trace("start", count=4)
    family = psutil.Process(daemon.pid)
    titles = [member.as_dict(["cmdline"]) for member in (family, *family.children())]
    far_app.open_gate()
    jobs = [client.wait(job_id, 30) for job_id in ids]
    assert [job.state for job in jobs] == ["failed"] * (len(ENDS) - 1) + ["completed"]

    far_app.write("queued.toml", f'[database]\ndsn = "password={MARKER}\n')
    daemon.signal(signal.SIGHUP)
    daemon.wait_for("daemon.reload_failed")
    assert daemon.stop() == 0
    told = [(job.message, job.result, job.last_error, job.history) for job in jobs]
    assert MARKER not in repr([daemon.lines, titles, told])


@pytest.mark.parametrize(
    "dsn",
    [
        "host={folder} password={marker}",
        "host={folder} password='{marker}",
        "host={folder} password=two {marker}",
        "postgresql://user:{marker}%zz@/name?host={folder}",
        "postgresql://user:x@{marker}@/name?host={folder}&port=x",
        "postgres:/user:{marker}@/name",
    ],
)
def test_a_bad_dsn_is_not_quoted(app, dsn):
    app.dsn = dsn.format(folder=app.folder, marker=MARKER)
    app.configure()
    refusal = app.cli("run", "--once")
    assert refusal.returncode in (1, 78)
    assert MARKER not in refusal.stdout + refusal.stderr
    assert "Traceback" not in refusal.stderr


def test_each_line_is_one_small_object_while_eight_workers_print_and_raise(app, client):
    daemon = app.run("work", toml="[queues.default]\nconcurrency = 8")
    code = """
for _ in range(5):
    print('\\x1b[2J\\0😀' * 20_000)
    os.write(2, b'\\xff\\x01' * 20_000 + b'\\n')
raise ValueError('\\x01😀' * 500_000)
"""
    client.enqueue_many("work", [{"gate": "gate", "code": code}] * 8)
    app.wait_for_trace("start", 8)
    app.open_gate()
    daemon.wait_for("job.failed", 8)
    assert daemon.stop() == 0
    assert daemon.events("job.output")
    for line in daemon.lines:
        assert json.loads(line)["event"] and len(line.encode()) < 48 * 1024 and "\x1b" not in line

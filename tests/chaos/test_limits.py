"""Each stated limit, just within it and far beyond, with memory capped."""

import json
import re
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

MIB = 1024 * 1024
CAPPED = ["prlimit", f"--as={1024 * MIB}", sys.executable]
PRODUCER = """
import itertools, json, sys, queued
from datetime import UTC, datetime, timedelta
MIB = 1024 * 1024
client = queued.Client(sys.argv[1])
enqueue, enqueue_many = client.enqueue, client.enqueue_many
def nest(levels, width=1):
    value = 0
    for _ in range(levels):
        value = [value] * width
    return value
for call in sys.argv[2:]:
    try:
        eval(call)
        print("stored")
    except (queued.InvalidValue, MemoryError) as error:
        print(repr(error))
"""
WITHIN = [
    "enqueue('a', 'x' * (16 * MIB - 2))",
    "enqueue('a', nest(200))",
    "enqueue('a', 10**4000)",
    "enqueue('é' * 200, owner='é' * 200, unique_key='😀' * 200, serial_key='😀' * 200)",
    "enqueue('a', max_attempts=10_000, priority=10**9, delay='100y')",
    "enqueue('a', priority=-10**9, run_at=datetime(9000, 1, 1, tzinfo=UTC))",
    "enqueue('a', after=[1] * 100_000)",
]
BEYOND = {
    "enqueue('a', 'x' * (16 * MIB - 1))": "16 MiB",
    "enqueue('a', 'é' * 9 * MIB)": "16 MiB",
    "enqueue('a', 'x' * 600 * MIB)": "16 MiB",
    "enqueue('a', ['x' * MIB] * 100_000)": "16 MiB",
    "enqueue('a', [10**4000] * 1_000_000)": "16 MiB",
    "enqueue('a', 10**5000)": "digits",
    "enqueue('a', nest(201))": "200 levels",
    "enqueue('a', nest(1_000_000))": "200 levels",
    "enqueue_many('a', itertools.repeat('x' * MIB))": "128 MiB",
    "enqueue('a' * 100 * MIB)": "200 characters",
    "enqueue('a', owner='x' * 201)": "200 characters",
    "enqueue('a', max_attempts=10**100)": "10000",
    "enqueue('a', priority=10**100)": "1000000000",
    "enqueue('a', delay=timedelta.max)": "100 years",
    "enqueue('a', delay='9' * MIB + 's')": "not a duration",
    "enqueue('a', run_at=datetime.max.replace(tzinfo=UTC))": "9000",
    "enqueue('a', after=range(1, 10**12))": "100,000",
    "client.jobs(limit=10**100)": "1000000",
}


def test_through_python(dsn, sql):
    said = subprocess.check_output([*CAPPED, "-c", PRODUCER, dsn, *WITHIN, *BEYOND], text=True)
    wanted = dict.fromkeys(WITHIN, "stored") | BEYOND
    answers = dict(zip(wanted, said.splitlines(), strict=True))
    assert {call: said for call, said in answers.items() if wanted[call] not in said} == {}
    assert sql("select count(*) from queued.jobs") == [(len(WITHIN),)]


def test_through_sql(sql):
    sql("select queued.enqueue(repeat('é', 200), max_attempts => 10000, priority => 1000000000)")
    sql("select queued.enqueue('a', owner => repeat('é', 200), run_at => '9000-01-01Z')")
    sql("select queued.enqueue('a', after => array_fill(1::bigint, '{100000}'))")
    for arguments, words in {
        f"'a', repeat(repeat('x', {MIB}), 100)": "16 MiB",
        "'a', repeat('[', 10000) || repeat(']', 10000)": "200 levels|stack depth",
        "'a', repeat('[', 5000000) || repeat(']', 5000000)": "200 levels|stack depth",
        "'a', '1e1000000'": "too large|overflows",
        "repeat('a', 1000000)": "200 characters",
        "'a', unique_key => repeat('k', 1000000)": "200 characters",
        "'a', max_attempts => 2147483647": "10000",
        "'a', priority => -2147483648": "1000000000",
        "'a', run_at => '-infinity'": "1970 and 9000",
        "'a', delay => '100000 years'": "1970 and 9000",
        "'a', after => array_fill(1::bigint, '{5000000}')": "100,000",
    }.items():
        with pytest.raises(psycopg.DatabaseError, match=words):
            sql(f"select queued.enqueue({arguments})")
    assert sql("select count(*) from queued.jobs") == [(3,)]
    [[backend]] = sql("select pg_backend_pid()")
    peak_kb = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{backend}/status").read_text())[1]
    assert int(peak_kb) < 1024 * 1024


def test_through_the_command_line(dsn, sql, tmp_path):
    def enqueue(source):
        command = [*CAPPED, "-m", "queued", "enqueue", "a", "--from", source]
        return subprocess.run(command, env={"QUEUED_DSN": dsn}, capture_output=True, text=True)

    def holding(text):
        (tmp_path / "jobs").write_text(text)
        return tmp_path / "jobs"

    within = json.dumps("x" * (16 * MIB - 2)) + "\n" + "[" * 200 + "]" * 200
    assert enqueue(holding(within)).returncode == 0
    for refusal, words in [
        (enqueue("/dev/zero"), "16 MiB"),
        (enqueue(holding("[" + "[]," * 25_000_000 + "0]")), "16 MiB"),
        (enqueue(holding("[" * 5_000_000)), "200 levels"),
    ]:
        assert refusal.returncode == 1
        assert words in refusal.stderr and len(refusal.stderr) < 300
    assert sql("select count(*) from queued.jobs") == [(2,)]


def test_through_a_handlers_result(app, client):
    app.run("work")
    nest = "result = 0\nfor _ in range({}): result = [result] * {}"
    cap = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({1024 * MIB},) * 2)\n"
    wanted = {
        f"result = 'x' * {16 * MIB - 2}": None,
        nest.format(200, 1): None,
        nest.format(201, 1): "200 levels",
        f"result = 'x' * {600 * MIB}": "16 MiB",
        "result = [10**4000] * 1_000_000": "16 MiB",
    }
    for code, words in wanted.items():
        job = client.wait(client.enqueue("work", {"code": cap + code}), 60)
        assert job.state == "completed" if words is None else words in job.last_error

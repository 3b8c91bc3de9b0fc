import json
from datetime import UTC, datetime, timedelta

import pytest

CLEAN = '{"to": "Ana Muñoz"}\n[1, 2.5]\n"東京"\n'
PAYLOADS = [{"to": "Ana Muñoz"}, [1, 2.5], "東京"]


def test_prints_only_the_id_and_stores_every_option(shell):
    first, second = shell.client.enqueue_many("ok", [{}, {}])
    options = "--max-attempts 7 --priority -3 --owner user:1 --unique-key u --serial-key s"
    more = f"--after {first},{second} --run-at 2031-01-31T09:00+02:00"
    job = shell.client.get(int(shell.ok(f"""enqueue ok '{{"a": 1}}' {options} {more}""")))
    assert (job.payload, job.max_attempts, job.priority, job.owner) == ({"a": 1}, 7, -3, "user:1")
    assert (job.unique_key, job.serial_key, job.after) == ("u", "s", [first, second])
    assert job.run_at == datetime(2031, 1, 31, 7, tzinfo=UTC)
    assert shell.json("enqueue ok --unique-key u") == {"id": job.id}


def test_a_delay_counts_from_now_and_a_bare_time_is_local(shell):
    job = shell.client.get(int(shell.ok("enqueue ok --delay 10m")))
    assert job.run_at - job.created_at == timedelta(minutes=10)
    job_id = shell.ok("enqueue ok --run-at '2031-01-31 09:00'", env={"TZ": "EST5"})
    assert shell.client.get(int(job_id)).run_at == datetime(2031, 1, 31, 14, tzinfo=UTC)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("'{to: 1}'", "not JSON"),
        ("""'{"a": NaN}'""", "payload['a']"),
        ("""'{"a": 1, "a": 2}'""", "'a' twice"),
        ("--delay 5parsecs", "unit"),
        ("--run-at tomorrow", "--run-at"),
        ("--expires 2030-13-31", "is not a time"),
        ("--after 999", "job 999"),
        ("{} --from -", "not both"),
    ],
)
def test_a_bad_argument_is_one_line_and_stores_nothing(shell, arguments, words):
    assert words in shell.fails(f"enqueue ok {arguments}", 2)
    assert shell.client.jobs() == []


@pytest.mark.parametrize(
    "saved",
    [CLEAN, "\ufeff" + CLEAN.replace("\n", "\r\n"), "\n" + CLEAN.replace("\n", "\n \n").rstrip()],
    ids=["clean", "windows", "blank lines"],
)
def test_a_file_gives_the_same_jobs_however_it_was_saved(shell, saved):
    (shell.folder / "jobs.jsonl").write_bytes(saved.encode())
    ids = shell.ok("enqueue ok --from jobs.jsonl").split()
    assert [shell.client.get(int(job_id)).payload for job_id in ids] == PAYLOADS


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"{oops", "not JSON"),
        (b'"caf\xe9"', "UTF-8"),
        (b"1e999", "inf"),
        (b'"\\u0000"', "NUL"),
        (b"[" * 100_000, "nested"),
        (b"9" * 5000, "digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(shell, line, words):
    error = shell.fails("enqueue ok --from -", 1, input=b"{}\n" + line + b"\n{}\n")
    assert "line 2:" in error and words in error
    assert shell.client.jobs() == []


def test_a_file_of_several_batches_is_stored_in_order_or_not_at_all(shell):
    lines = "".join(f"{number}\n" for number in range(25_000)).encode()
    assert "line 25001" in shell.fails("enqueue ok --from -", 1, input=lines + b"}")
    assert shell.client.jobs() == []
    ids = shell.json("enqueue ok --from -", input=lines)["ids"]
    stored = shell.sql("select id, payload from queued.jobs order by id")
    assert stored == list(zip(ids, range(25_000), strict=True))


def test_wait_reports_how_the_job_ended(shell):
    with shell.started("run"):
        assert shell.json("enqueue ok 5 --wait")["result"] == 5
        assert "completed: 6" in shell.run("enqueue ok 6 --wait").stderr
        failed = shell.run("""enqueue boom '"no luck"' --wait --json""")
    assert failed.returncode == 1 and "ValueError: no luck" in failed.stderr
    assert json.loads(failed.stdout)["state"] == "failed"


def test_a_wait_that_times_out_still_prints_the_id(shell):
    result = shell.run("enqueue ok --wait --timeout 10ms")
    assert result.returncode == 1 and "stays in the queue" in result.stderr
    assert shell.client.get(int(result.stdout)).state == "pending"


def test_an_indented_file_is_refused_with_the_way_to_convert_it(shell):
    array = json.dumps(PAYLOADS, indent=2).encode()
    assert "jq -c '.[]'" in shell.fails("enqueue ok --from -", 1, input=array)


@pytest.mark.parametrize("kind", ["unique", "debounce"])
def test_a_file_with_one_key_is_reported_as_one_job(app, client, kind):
    app.configure("echo")
    done = app.cli("enqueue", "echo", "--from", "-", f"--{kind}-key", "k", input="1\n1\n")
    [job] = client.jobs()
    assert f"With one {kind} key, all the lines are job {job.id}." in done.stderr

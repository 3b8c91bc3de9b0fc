"""The log belongs to a whole process, so most of these tests start one."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from textwrap import dedent

from hypothesis import given, settings
from hypothesis import strategies as st

from queued.logs.floods import MAX_ALIKE, MAX_RELATED, FloodLimiter
from queued.logs.lines import as_json

OPENING = "import sys\nfrom queued.logs import configure, flush, log\nconfigure('info')\n"


@contextmanager
def running(code):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", OPENING + dedent(code)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def output(code):
    with running(code) as process:
        stdout, stderr = process.communicate()
        assert (process.returncode, stderr) == (0, b"")
        return stdout.decode()


def events(code):
    return [json.loads(line) for line in output(code).splitlines()]


def test_a_new_level_reaches_loggers_that_are_already_bound():
    [event] = events("""
        bound = log.bind(job_id=7)
        bound.debug("hidden")
        configure("debug")
        bound.debug("shown")
    """)
    assert list(event) == ["timestamp", "level", "event", "job_id"]
    assert (event["level"], event["event"], event["job_id"]) == ("debug", "shown", 7)


def test_libraries_and_tracebacks_come_out_as_json_without_locals():
    library, warning, failure = events("""
        import logging, warnings
        logging.getLogger("driver").warning("100%% of %s", "it")
        warnings.warn("old")
        def fail(password):
            raise ValueError("first" + "x" * 1_000_000 + "last")
        try:
            fail("hunter" + str(2))
        except ValueError:
            log.exception("pass.failed")
    """)
    assert (library["logger"], library["message"]) == ("driver", "100% of it")
    assert "UserWarning: old" in warning["message"]
    assert "ValueError: first" in failure["exception"]
    assert failure["exception"].endswith("last")
    assert "hunter2" not in str(failure)


class Unprintable:
    def __str__(self):
        raise RuntimeError


CYCLE = []
CYCLE.append(CYCLE)
AWKWARD = ["\ud800", "\0" * 60_000, "\x85\u2028", "😀" * 20_000, 10**5000, Unprintable(), CYCLE]
AWKWARD += [float("nan"), {(1, 2): "\udc80"}, list(range(20_000)), b"\xff"]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.dictionaries(st.text(), st.integers(0, len(AWKWARD) - 1), max_size=6))
def test_any_values_make_one_line_of_json_under_48_kb(picks):
    line = as_json({**{key: AWKWARD[pick] for key, pick in picks.items()}, "job_id": 7})
    assert len(line) < 48_000
    assert len(line.decode().splitlines()) == 1
    event = json.loads(line)
    json.dumps(event, allow_nan=False, ensure_ascii=False).encode()
    assert event["job_id"] == 7


def test_a_flood_is_capped_without_hiding_other_jobs_or_news():
    floods = FloodLimiter()

    def passed(count, level="info", now=5.0, **event):
        return sum(floods.admits(level, event, now) for _ in range(count))

    assert passed(5000, event="job.output", job_id=1) == MAX_ALIKE
    assert passed(1, event="job.output", job_id=2) == 1
    assert passed(500, "error", event="job.failed", handler="a", error="E") == MAX_ALIKE
    assert passed(1, "error", event="job.failed", handler="a", error="other") == 1
    assert passed(5000, event="job.started") == 5000
    assert [report["count"] for report in floods.take_reports()] == [
        5000 - MAX_ALIKE,
        500 - MAX_ALIKE,
    ]
    assert sum(passed(1, now=6.0, event="job.output", job_id=n) for n in range(5000)) == MAX_RELATED


def test_what_was_suppressed_is_counted_even_if_nothing_follows():
    with running("""
        for _ in range(5000):
            log.info("job.output", job_id=1, line="again")
        sys.stdin.read()
    """) as process:
        shown = suppressed = 0
        while shown + suppressed < 5000:
            event = json.loads(process.stdout.readline())
            shown += event["event"] == "job.output"
            suppressed += event.get("count", 0)
    assert shown + suppressed == 5000
    assert (event["event"], event["job_id"]) == ("log.suppressed", 1)


def test_a_stalled_reader_blocks_nobody_and_learns_what_it_missed():
    with running("""
        for _ in range(1000):
            log.info("big", text="x" * 40_000)
        flush(0.01)
        print("done", file=sys.stderr, flush=True)
        flush(60)
    """) as process:
        assert process.stderr.readline() == b"done\n"
        logged = [json.loads(line) for line in process.stdout]
    dropped = sum(event["count"] for event in logged if event["event"] == "log.dropped")
    assert dropped > 0
    assert dropped + sum(event["event"] == "big" for event in logged) == 1000


def test_a_reader_that_is_gone_does_no_harm():
    with running("sys.stdin.read(); log.info('unheard'); flush(1000)") as process:
        process.stdout.close()
        process.stdin.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_people_see_escape_codes_as_text():
    text = output(r"""
        configure("info", for_people=True)
        log.info("job.output", word="\x1b[2J", line="a \x9b b", trace="one\n\x1b[31mtwo\r")
    """)
    assert text.replace("\n", "").isprintable()
    assert r"word=\x1b[2J" in text
    assert r"    | \x1b[31mtwo" in text


def test_the_journal_gets_fields_only_when_it_is_stdout(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        journal.bind(str(tmp_path / "j"))
        [redirected] = events(f"""
            import logging_journald, os
            logging_journald.JournaldTransport.SOCKET_PATH = {str(tmp_path / "j")!r}
            for descriptor, event in ((2, "redirected"), (1, "job.failed")):
                stream = os.fstat(descriptor)
                os.environ["JOURNAL_STREAM"] = f"{{stream.st_dev}}:{{stream.st_ino}}"
                configure("info")
                log.error(event, job_id=42, handler="mail")
        """)
        record = journal.recv(65536, socket.MSG_DONTWAIT)
    fields = {}
    while record:
        name, _, record = record.partition(b"\n")
        name, is_short, value = name.partition(b"=")
        if not is_short:
            size = int.from_bytes(record[:8], "little")
            value, record = record[8 : 8 + size], record[9 + size :]
        fields[name.decode()] = value.decode()
    assert redirected["event"] == "redirected"
    assert json.loads(fields.pop("MESSAGE"))["job_id"] == 42
    assert fields == {
        "PRIORITY": "3",
        "SYSLOG_IDENTIFIER": "queued",
        "QUEUED_EVENT": "job.failed",
        "QUEUED_JOB_ID": "42",
        "QUEUED_HANDLER": "mail",
    }

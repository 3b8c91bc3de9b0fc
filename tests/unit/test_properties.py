"""What must hold for any input, of the parts that do no I/O."""

import itertools
import json
from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from queued.errors import InvalidValue
from queued.model import lifecycle, values
from queued.model.job import State
from queued.model.outcome import Kind, Outcome
from queued.model.units import MAX_DURATION, format_size, parse_duration, parse_size
from queued.protocol import output
from queued.protocol.jobs import JobRecord
from queued.supervisor.kept_output import KeptOutput
from queued.worker.context.job_context import JobContext
from queued.worker.programs.answers import Answers

seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
any_text = st.text(st.sampled_from('a"\\\n\0\ud800é😀\u2028 '), max_size=6)
clean_text = st.text(st.sampled_from('a"\\\né😀\u2028 '), max_size=6)


def nested(leaves, keys):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=8,
    )


plain = st.none() | st.booleans() | st.integers()
storable = nested(plain | st.floats(allow_nan=False, allow_infinity=False) | clean_text, clean_text)
anything = nested(plain | st.floats() | any_text, any_text)
foreign = st.sampled_from([float("nan"), float("inf"), "\0", "\udc00", {1: 2}, {1}, (1,), b""])

INTERRUPTIONS = [
    Kind.TIMEOUT,
    Kind.MEMORY,
    Kind.CRASHED,
    Kind.ABANDONED,
    Kind.INTERRUPTED,
    Kind.STOPPED,
]
outcomes = st.sampled_from([*map(Outcome, Kind), Outcome(Kind.FAILED, retry=True)])


@seeded
@given(st.lists(outcomes, max_size=30), st.integers(1, 5), st.booleans())
def test_a_job_spends_its_attempts_honestly_whatever_befalls_it(life, max_attempts, at_most_once):
    spent = let_off = 0
    solo = False
    for outcome in life:
        step = lifecycle.decide(
            lifecycle.Rules(spent + 1, max_attempts, at_most_once, solo), outcome
        )
        spent += not step.refund
        solo |= step.isolate
        let_off += step.refund and outcome.kind is Kind.INTERRUPTED
        assert spent <= max_attempts and let_off <= 1
        assert (step.state is State.COMPLETED) == (outcome.kind is Kind.COMPLETED)
        if outcome.kind in INTERRUPTIONS and (at_most_once or max_attempts == 1):
            assert step.state is State.FAILED
        elif outcome.kind in (Kind.WAITING, Kind.UNSTARTED, Kind.STOPPED):
            assert (step.state, step.refund) == (State.PENDING, True)
        elif outcome.kind is not Kind.INTERRUPTED:
            assert not step.refund
        if step.state.final:
            break
        assert spent < max_attempts


@seeded
@given(st.integers(1, 10_000), st.floats(0, 1e9), st.floats(0, 1e9))
def test_backoff_doubles_and_stays_under_its_cap(attempt, first_s, most_s):
    delay_s = lifecycle.backoff_s(lifecycle.Rules(attempt, 10_000, False, False, first_s, most_s))
    doubled_s = first_s * 2 ** min(attempt - 1, 64)
    assert min(doubled_s, 0.8 * most_s) <= delay_s <= min(1.2 * doubled_s, most_s) * (1 + 1e-9)


UNITS = {"ms": "milliseconds", "s": "seconds", "MIN": "minutes", "h": "hours", "days": "days"}
gaps = st.sampled_from(["", " ", "\t"])


@seeded
@given(
    st.lists(
        st.tuples(st.integers(0, 999), gaps, st.sampled_from(list(UNITS))), min_size=1, max_size=5
    )
)
def test_a_duration_is_the_sum_of_its_terms(terms):
    text = " ".join(f"{count}{gap}{unit}" for count, gap, unit in terms)
    lengths = [timedelta(**{UNITS[unit]: count}) for count, _, unit in terms]
    assert parse_duration(text) == sum(lengths, timedelta())


@seeded
@given(st.text("0199. -+e_smhdyMKGiB\n\0µ٣ſ", max_size=12))
@example("9" * 5000 + "s")
@example("1s" * 49 + "!")
def test_any_text_is_a_duration_or_a_size_in_range_or_is_refused(text):
    with suppress(InvalidValue):
        assert timedelta(0) <= parse_duration(text) <= MAX_DURATION
    with suppress(InvalidValue):
        assert parse_size(text) >= 0


@seeded
@given(st.integers(0, 2**50))
def test_a_written_size_reads_back_nearly_the_same(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.051)


@seeded
@given(storable)
def test_a_value_is_encoded_on_one_line_and_reads_back_the_same(value):
    text = values.encode(value)
    assert repr(json.loads(text.encode())) == repr(value)  # repr tells 1 from 1.0 and True
    assert "\n" not in text


@seeded
@given(st.lists(storable | st.sampled_from([',"\\u0000",', ["a,", "\\u0000", ","]]), max_size=4))
def test_many_payloads_are_encoded_as_each_would_be_alone(payloads):
    assert values.encode_each(payloads) == [values.encode(payload) for payload in payloads]


@seeded
@given(storable, foreign, st.lists(st.sampled_from([0, "key"]), max_size=4))
def test_what_cannot_be_carried_is_refused_with_its_place(beside, value, path):
    for step in reversed(path):
        value = [value, beside] if step == 0 else {"other": beside, "key": value}
    with pytest.raises(InvalidValue) as refusal:
        values.encode(value)
    assert str(refusal.value).startswith("payload" + "".join(f"[{s!r}]" for s in path) + " ")


@seeded
@given(st.lists(any_text).map("".join), st.integers(2, 20))
def test_any_text_can_be_made_storable(text, longest):
    made = values.storable(text, longest)
    assert b"\0" not in made.encode()
    assert len(made) <= 6 * longest + 30


def in_pieces(data, cuts):
    places = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(places)]


cuts = st.lists(st.integers(0, 50_000), max_size=6)
answer_lines = st.one_of(
    st.binary(max_size=8),
    st.sampled_from([b"", b"\r", b'{"cancelled": true}', b'{"wait": "5m"}', b"[" * 5000]),
    st.one_of(
        st.fixed_dictionaries(
            {"success": st.booleans()},
            optional=dict.fromkeys(["message", "retry", "delay", "data", "other"], anything),
        ),
        st.fixed_dictionaries({"wait": anything}, optional={"message": anything}),
        st.fixed_dictionaries({}, optional={"phase": anything, "percent": anything}),
    ).map(lambda answer: json.dumps(answer).encode()),
)


def heard(pieces):
    progress = []
    daemon = SimpleNamespace(
        report_progress=lambda said: progress.append(said[2:]), steps=None, is_cancel_requested=bool
    )
    answers = Answers(
        JobContext(JobRecord(1, "name", 0, 1), daemon, 1, 0), (), ends_at_outcome=False
    )
    for piece in (*pieces, b"\n"):
        answers.feed(piece)
    return answers.outcome, answers.malformed, progress


@seeded
@given(st.lists(answer_lines, max_size=4).map(b"\n".join), cuts)
@example(b'{"percent": -1' + b"0" * 400 + b"}", [])
@example(b'{"percent": -Infinity}\n{"wait": 1e999}', [])
def test_descriptor_3_gives_something_storable_however_its_bytes_arrive(data, cuts):
    outcome, _, progress = whole = heard([data])
    assert heard(in_pieces(data, cuts)) == whole
    values.encode([outcome, progress], tuples=True)
    percents = [percent for _, percent in progress if percent is not None]
    assert percents == sorted(percents) and all(0 <= percent <= 100 for percent in percents)


@seeded
@given(
    st.lists(st.sampled_from([b"\n", b"\r\n", b"a", "é".encode(), b"\xff", b"x" * 5000])).map(
        b"".join
    ),
    cuts,
)
def test_output_gives_the_same_bounded_lines_however_its_bytes_arrive(data, cuts):
    def lines_of(pieces):
        lines = output.Lines()
        return [line for piece in pieces for line in lines.feed(piece)] + lines.close()

    lines = lines_of([data])
    assert lines_of(in_pieces(data, cuts)) == lines
    lines = [line.text for line in lines if line.destination != "store"]
    assert len(lines) == sum(1 for line in data.split(b"\n") if line.strip())
    assert all(len(line) <= output.MAX_LINE_BYTES + 20 and "\n" not in line for line in lines)


@seeded
@given(st.lists(st.tuples(st.sampled_from(["a\n", "é€", "x"]), st.integers(1, 400), st.booleans())))
def test_kept_output_is_the_start_and_the_end_whenever_it_is_stored(writes):
    kept, whole, stored = KeptOutput(1024), b"", {}
    for text, times, is_stored in [*writes, ("\n", 1, True)]:
        whole += (data := (text * times).encode())
        kept.add(data)
        assert kept.unstored_bytes <= 1024
        for chunk in kept.take() if is_stored else ():
            stored[chunk.start] = chunk.data.decode()
            kept.release(chunk)
    start, stop = kept.gap or (0, 0)
    found = "".join(text for at, text in stored.items() if not start <= at < stop).encode()
    assert found == whole[:start] + whole[stop:]
    assert found == whole if len(whole) <= 1024 else 960 <= len(found) <= 1024
    assert not kept.gap or 448 <= start <= 512

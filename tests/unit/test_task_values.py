"""A task gets what a direct call would have got, or the enqueue is refused and says why."""

import dataclasses
import json
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, Unpack
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AliasPath, BaseModel, ConfigDict, Field, RootModel, create_model
from typing_extensions import TypedDict

import queued
from queued.testing import run_handler
from queued.worker.context.step_results import StepResult
from tests.unit.test_properties import seeded
from tests.unit.test_tasks import echo_of

MADRID = ZoneInfo("Europe/Madrid")
NINE = datetime(2030, 3, 28, 9, tzinfo=MADRID)
T = TypeVar("T")


class Colour(StrEnum):
    RED = "red"


class Summer(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=1 + (3 < moment.month < 11))


class Patch(BaseModel):
    name: str | None = None
    city: str | None = None
    tags: list[str] = []
    key: UUID = Field(default_factory=uuid4)
    _seen: int = 0

    @cached_property
    def label(self):
        return f"in {self.city}"


class Loose(BaseModel, frozen=True):
    name: str = None
    city: str = None


class Dated(Loose):
    day: date = Field(default_factory=date.today)


class Aliased(BaseModel):
    a: int = Field(validation_alias="inA")
    b: int = Field(0, alias="inB", serialization_alias="outB")
    c: int = Field(0, validation_alias=AliasPath("deep", 0))


class Page(BaseModel, Generic[T]):
    items: list[T]


class Size(TypedDict):
    width: int
    height: int


def observed(value):
    """All that code can tell about a value. It shares nothing with the product's comparison."""
    if isinstance(value, BaseModel):
        fields = [observed(getattr(value, name)) for name in type(value).model_fields]
        return type(value), sorted(value.model_fields_set), fields
    if dataclasses.is_dataclass(value):
        return type(value), [observed(getattr(value, f.name)) for f in dataclasses.fields(value)]
    if isinstance(value, dict):
        return type(value), [observed(each) for each in value.items()]
    if isinstance(value, (list, tuple, deque)):
        return type(value), [observed(each) for each in value]
    if isinstance(value, (set, frozenset)):
        return type(value), sorted(repr(observed(each)) for each in value)
    if isinstance(value, datetime):
        later = value + timedelta(days=180)
        return value.isoformat(), value.fold, later.isoformat(), getattr(value.tzinfo, "key", None)
    return type(value), repr(value)


def as_argument(kind, value):
    echo = echo_of(kind)
    return echo.conversions()[0](json.dumps(echo.prepare(value).payload))["value"]


def as_result(kind, value):
    converter = echo_of(kind).converter
    return converter.decode_result(converter.encode_result(value))


def as_step(kind, value):
    step = StepResult("step", echo_of(kind).function)
    return step.decode(step.encode(value))


# A case is a type, a value, and whether the value must be accepted.
def leaf(kind, values, fits=True):
    return st.tuples(st.just(kind), values, st.just(fits))


zones = st.sampled_from([None, UTC, MADRID, ZoneInfo("UTC"), timezone(timedelta(minutes=-210))])
clock_changes = st.sampled_from([datetime(2030, 10, 27, 2, 30), datetime(2030, 3, 31, 2, 30)])
moments = st.builds(
    lambda moment, zone, fold: moment.replace(tzinfo=zone, fold=fold),
    clock_changes | st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1)),
    zones,
    st.integers(0, 1),
)
words = st.sampled_from(["b", "a", "0", "é", "$queued", "$value", "zone"])
misfits = [True, Colour.RED, (1,), {1: 2}, OrderedDict(a=1), Decimal(1), 1.0, NINE, {1}, b"a"]
leaves = st.one_of(
    leaf(datetime, moments),
    leaf(int, st.integers()),
    leaf(str, words),
    leaf(float, st.floats(allow_nan=False, allow_infinity=False) | st.integers(-9, 9)),
    leaf(Decimal, st.sampled_from(["1.10", "1E+3", "-0", "0.000"]).map(Decimal)),
    leaf(UUID, st.uuids()),
    leaf(Colour, st.just(Colour.RED)),
    leaf(Path, words.map(Path)),
    leaf(timedelta, st.timedeltas(timedelta(-999), timedelta(999))),
    leaf(Size, st.permutations([("width", 1), ("height", 2)]).map(dict)),
    leaf(set[datetime], st.sets(moments, max_size=2), fits=False),
    st.tuples(
        st.sampled_from([Any, int, str, dict, float, datetime | str]),
        st.sampled_from(misfits),
        st.just(False),
    ),
)


@st.composite
def containers(draw, cases):
    (kind, value, fits), (other_kind, other, other_fits) = draw(cases), draw(cases)
    both, fields = fits and other_fits, [("x", kind), ("y", other_kind)]
    match draw(
        st.sampled_from(
            ["list", "optional", "dict", "keyed", "tuple", "named", "class", "root", "model"]
        )
    ):
        case "list":
            return list[kind], [value] * draw(st.integers(0, 2)), fits
        case "optional":
            return kind | None, draw(st.sampled_from([value, None])), fits
        case "dict":
            return dict[str, kind], dict.fromkeys(draw(st.lists(words, max_size=3)), value), fits
        case "keyed":
            return dict[int, kind], {2: value, 1: value}, fits
        case "tuple":
            return tuple[kind, other_kind], (value, other), both
        case "named":
            made = NamedTuple("Pair", fields)
        case "class":
            made = dataclasses.make_dataclass(
                "Pair", fields, frozen=True, slots=draw(st.booleans())
            )
        case "root":
            return RootModel[kind], RootModel[kind].model_construct(value), fits
        case _:
            aliases = draw(st.sets(st.sampled_from(["validation_alias", "serialization_alias"])))
            made = create_model(
                "Model",
                __config__=ConfigDict(extra=draw(st.sampled_from(["ignore", "forbid"]))),
                x=(kind, Field(**{each: each for each in aliases})),
                y=(other_kind | None, None),
            )
            given = {"x": value} | ({"y": other} if draw(st.booleans()) else {})
            return made, made.model_construct(**given), both
    return made, made(value, other), both


@settings(seeded, max_examples=300)
@given(st.recursive(leaves, containers, max_leaves=6))
def test_an_argument_arrives_the_same_or_is_refused(case):
    kind, value, must_fit = case
    before = observed(value)
    try:
        arrived = as_argument(kind, value)
    except queued.InvalidValue as refused:
        assert not must_fit
        assert refused.field == "value"
    else:
        assert observed(arrived) == before == observed(value)


@settings(seeded, max_examples=100)
@given(st.recursive(leaf(datetime, moments) | leaf(str, words), containers, max_leaves=6))
def test_a_result_arrives_the_same(case):
    kind, value, _ = case
    assert observed(as_result(kind, value)) == observed(value)


def changed_in_place():
    patch = Patch(city="Lima")
    patch.tags.append(patch.label)
    return patch


@pytest.mark.parametrize("carry", [as_argument, as_result, as_step])
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Patch, Patch(city="Lima")),
        (Patch, changed_in_place()),
        (list[Patch], [Patch(), Patch(name=None)]),
        (Loose, Loose(city="Lima")),
        (set[Loose], {Loose(city="Lima")}),
        (datetime, NINE),
        (time, time(2, 30, fold=1)),
        (deque[datetime], deque([NINE])),
        (dict[str, list[datetime]], {"$queued": [NINE], "$value": []}),
        (Aliased, Aliased(inA=1, inB=2, deep=[3])),
        (Aliased, Aliased(inA=1)),
    ],
)
def test_what_json_lacks_is_kept(carry, kind, value):
    assert observed(carry(kind, value)) == observed(value)


def test_the_name_of_an_offset_and_a_generic_model_arrive():
    moment = NINE.replace(tzinfo=timezone(timedelta(hours=-5), "EST"))
    assert as_argument(datetime, moment).tzname() == "EST"
    assert as_argument(Page[int], Page(items=[1])).items == [1]


def with_private_state():
    patch = Patch()
    patch._seen = 1
    return patch


@pytest.mark.parametrize(
    ("kind", "value", "said"),
    [
        (Any, {"a": [(1, 2)]}, "value['a'][0] has the type tuple, and would arrive as list"),
        (Any, {"a": object()}, "value['a'] has the type object"),
        (Any, {"a": {1: 2}}, "value['a'] has a key of the type int"),
        (list[int], [1, True], "value[1] has the type bool, and would arrive as int"),
        (dict, defaultdict(list), "value has the type collections.defaultdict"),
        (datetime, NINE.replace(tzinfo=Summer()), "value has a time zone of the type"),
        (set[datetime], {NINE}, "value has a member of the type datetime.datetime"),
        (Patch, with_private_state(), "value._seen would arrive with another value"),
        (Dated, Dated(), "value.name: Input should be a valid string"),
    ],
)
def test_a_refusal_names_the_path_and_the_type(kind, value, said):
    with pytest.raises(queued.InvalidValue) as refused:
        echo_of(kind).prepare(value)
    assert said in str(refused.value)


def test_a_result_keeps_its_shape_and_may_be_of_an_equal_class():
    echo = echo_of(list[Patch])
    stored = run_handler(echo, echo.prepare([Patch(city="Lima")]).payload).result
    assert (list(stored[0]), stored[0]["city"]) == (list(Patch.model_fields), "Lima")
    assert as_result(dict[str, float], Counter("aa")) == {"a": 2}


def test_plain_json_is_written_where_it_is_enough_and_is_always_read():
    moment = datetime(2030, 1, 1, tzinfo=UTC)
    assert echo_of(datetime).prepare(moment).payload == {"value": "2030-01-01T00:00:00Z"}
    decode = echo_of(tuple[Patch, Aliased, datetime, Any]).conversions()[0]
    text = '{"value": [{"city": "Lima"}, {"inA": 1}, "2030-03-28T09:00:00+01:00", {"$queued": 1}]}'
    patch, aliased, moment, data = decode(text)["value"]
    assert (patch.model_fields_set, aliased.a, moment, data) == ({"city"}, 1, NINE, {"$queued": 1})


@pytest.mark.parametrize(
    "note",
    [5, {"value": {"zone": "No/Where"}}, {"value": {"zone": "../x"}}, {"value": {"fold": 7}}],
)
def test_a_bad_note_fails_the_job_and_is_named(note):
    run = run_handler(echo_of(datetime), {"value": "2030-01-01T00:00:00Z", "$queued": note})
    assert run.state == "failed"
    assert "$queued" in run.error
    assert "not expected" not in run.error


def test_a_task_may_take_any_keywords():
    @queued.task
    def plan(title: str, **times: datetime):
        return [title, *(f"{name} {each.tzinfo}" for name, each in times.items())]

    @queued.task
    def resize(**size: Unpack[Size]):
        return list(size)

    payload = plan.prepare("a", times=NINE, **{'"': NINE}).payload
    assert payload["times"] == "2030-03-28T09:00:00+01:00"
    assert run_handler(plan, payload).result == ["a", "times Europe/Madrid", '" Europe/Madrid']
    assert run_handler(plan, {"title": "a", "end": "never"}).state == "failed"
    assert run_handler(resize, resize.prepare(height=1, width=2).payload).result[0] == "height"
    with pytest.raises(queued.InvalidValue, match="size.width: Field required"):
        resize.prepare(height=1)

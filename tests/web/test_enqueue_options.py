"""Every declared option has the same effect through every interface."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from queued import InvalidValue
from queued.client import enqueueing
from queued.model.options import OPTIONS, as_text
from tests.cli.shell import Shell
from tests.support.stages import claim_all
from tests.web.server import enqueue

PARENT = object()  # stands for a list with the id of an existing job
RUN_AT = datetime(2100, 1, 2, 3, 4, 5, tzinfo=UTC)
# For each option: a value, and an expression on the view `jobs` that only this value makes true.
CASES = {
    "max_attempts": (7, "max_attempts = 7"),
    "run_at": (RUN_AT, "run_at = '2100-01-02 03:04:05Z'"),
    "delay": ("90 minutes", "run_at - created_at between '89 minutes' and '91 minutes'"),
    "priority": (-3, "priority = -3"),
    "owner": ("user:42", "owner = 'user:42'"),
    "unique_key": ("it's ñ", "unique_key = 'it''s ñ'"),
    "unique_for": ("90 minutes", "unique_until - created_at = '90 minutes'"),
    "serial_key": ("a,b", "serial_key = 'a,b'"),
    "after": (PARENT, "after = array(select id from queued.jobs where name = 'parent')"),
    "debounce_key": ("doc:ñ", "debounce_key = 'doc:ñ'"),
    "max_delay": ("0s", "debounce_key = 'k' and run_at = created_at"),
    "expires": ("5m", "expires_at - created_at = '5 minutes'"),
    "expires_at": (RUN_AT, "expires_at = '2100-01-02 03:04:05Z'"),
    "meta": ({"k": "a=ñ"}, "meta ->> 'k' = 'a=ñ'"),
    "tenant": ("acme", "tenant = 'acme'"),
    "group_key": ("report:ñ", "group_key = 'report:ñ'"),
    "queue": ("slow ñ", "queue = 'slow ñ'"),
    "run_if": ("any_failed", "run_if = 'any_failed'"),
}
NEEDS = {
    "max_delay": {"debounce_key": "k", "delay": "1h"},
    "unique_for": {"unique_key": "k"},
    "run_if": {"after": PARENT},
}  # the options that it has no use without


def plain(value):
    return value.isoformat() if isinstance(value, datetime) else value


@pytest.fixture
def interfaces(client, sql, operator, dsn, tmp_path):
    """Functions that enqueue a job with one option, and return its id."""

    def python(name, option, value):
        return client.enqueue(name, **{option: value}, **NEEDS.get(option, {}))

    def text(name, option, value):  # the path of job.enqueue
        texts = json.loads(json.dumps(as_text({option: value} | NEEDS.get(option, {}))))
        return client.session.perform(enqueueing.submit_text(client, name, ["{}"], texts))[0]

    def in_sql(name, option, value):
        cast = OPTIONS[option].value_type.sql_type
        value = json.dumps(value) if isinstance(value, dict) else value
        others = "".join(f", {k} => '{v}'" for k, v in NEEDS.get(option, {}).items())
        others = others.replace("[", "{").replace("]", "}")
        return sql(f"select queued.enqueue(%s, {option} => %s::{cast}{others})", name, value)[0][0]

    def cli(name, option, value):
        if isinstance(value, dict):
            [value] = map("=".join, value.items())
        words = {
            k: ",".join(map(str, v)) if isinstance(v, list) else plain(v)
            for k, v in ({option: value} | NEEDS.get(option, {})).items()
        }
        flags = " ".join(f'--{k.replace("_", "-")}="{v}"' for k, v in words.items())
        return int(Shell(tmp_path, dsn).ok(f"enqueue {name} {flags}"))

    def http(name, option, value):
        return enqueue(operator, name, **{option: plain(value)}, **NEEDS.get(option, {}))

    return [python, text, in_sql, cli, http]


@pytest.mark.parametrize("option", OPTIONS)
def test_an_option_works_through_every_interface(option, interfaces, client, sql, monkeypatch):
    value, condition = CASES[option]
    parent = client.enqueue("parent")
    value = [parent] if value is PARENT else value
    if NEEDS.get(option, {}).get("after") is PARENT:
        monkeypatch.setitem(NEEDS[option], "after", [parent])
    ids = {each.__name__: each(each.__name__, option, value) for each in interfaces}
    assert dict(sql(f"select name, id from queued.jobs where {condition}")) == ids


def test_every_option_is_in_the_openapi_schema_and_the_manual(operator):
    body = operator.get("/openapi.json").json()["paths"]["/api/jobs"]["post"]["requestBody"]
    fields = body["content"]["application/json"]["schema"]["properties"]
    assert list(fields) == ["name", "payload", *OPTIONS]
    manual = (Path(__file__).parents[2] / "docs/producers.md").read_text()
    for name, option in OPTIONS.items():
        assert option.help in fields[name]["description"]
        assert f"`{name}`" in manual


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priorty": None}, "priorty is not an option of enqueue. These are: max_attempts, "),
        ({"confined": True}, "confined is not an option"),
        ({"caller": 1}, "caller is not an option"),
        ({"connection": object()}, "job.enqueue cannot use a connection"),
        ({"run_at": RUN_AT, "delay": timedelta(0)}, "not both"),
    ],
)
def test_as_text_refuses(options, message):
    with pytest.raises(InvalidValue, match=message):
        as_text(options)


def test_submit_text_keeps_a_confined_client_to_its_owner(client):
    ana = client.as_owner("ana")
    for texts in ({"owner": "bob"}, {"confined": "false"}, {"caller": "1"}):
        with pytest.raises(InvalidValue):
            ana.session.perform(enqueueing.submit_text(ana, "work", ["{}"], texts))
    assert client.jobs() == []


def test_a_request_cannot_claim_to_come_from_a_job(operator, client):
    job_id = client.enqueue("work", unique_key="k")
    answer = operator.post("/api/jobs", json={"name": "work", "unique_key": "k", "caller": job_id})
    assert answer.is_client_error and "caller" in answer.text


def test_an_owner_can_neither_set_nor_read_meta(ana, operator, client):
    assert ana.post("/api/jobs", json={"name": "work", "meta": {"a": "b"}}).status_code == 403
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    for header, meta in ((traceparent, {"traceparent": traceparent}), ("any text", {})):
        job = ana.post("/api/jobs", json={"name": "work"}, headers={"traceparent": header}).json()
        assert operator.get(f"/api/jobs/{job['id']}").json()["meta"] == meta
        assert "meta" not in job
    assert ["meta" in job for job in ana.get("/api/jobs").json()] == [False, False]


def test_a_request_stores_a_running_jobs_successor_by_waiting_for_it(sql, operator):
    def post(**more):
        return operator.post("/api/jobs", json={"name": "work", "unique_key": "k", **more}).json()

    running = post()["id"]
    claim_all(sql)
    assert post()["id"] == running
    successor = post(after=[running], run_if="all_finished")
    assert (successor["state"], post()["id"]) == ("pending", successor["id"])

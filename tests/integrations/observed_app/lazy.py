"""Handlers that import their libraries only when they run."""

import importlib
import os

import queued


def end_early(how, job):
    if how == "raise":
        raise queued.Fail("no")
    if how == "sleep":
        job.sleep("pause", "1h")
    return {
        "fail": queued.fail("no", retry=False),
        "wait": queued.wait(),
        "dict": {"success": True, "retry": True},
        "unstorable": object(),
    }[how]


def leave_row(payload, job):
    orm = importlib.import_module("orm")
    orm.session.add(orm.Row(id=payload["id"]))
    return end_early(payload["how"], job) if payload["how"] else orm.session.commit()


async def leave_row_async(payload, job):
    orm = importlib.import_module("orm")
    orm.async_session.add(orm.Row(id=payload["id"]))
    await orm.async_session.flush()
    return end_early(payload["how"], job) if payload["how"] else await orm.async_session.commit()


def first(payload, job):
    importlib.import_module("telemetry")
    if payload:
        _card = payload["card"]
        raise ValueError("first")
    return job.enqueue("second", {"card": os.environ["CARD"]})


async def second(payload):
    importlib.import_module("telemetry")
    raise ValueError("second")


def add_row(payload):
    orm = importlib.import_module("orm")
    orm.session.add(orm.Row(id=payload["id"]))
    if payload.get("raises"):
        raise ValueError("after adding")
    orm.session.commit()


async def add_row_async(payload):
    orm = importlib.import_module("orm")
    orm.async_session.add(orm.Row(id=payload["id"]))
    await orm.async_session.flush()
    if payload.get("raises"):
        raise ValueError("after flushing")
    await orm.async_session.commit()


async def django_pid(payload):
    return await importlib.import_module("orm").django_pid()

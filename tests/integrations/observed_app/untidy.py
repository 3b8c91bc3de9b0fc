"""Handlers that leave a transaction open. They import their libraries only when they run."""

import asyncio
import importlib
import threading
from concurrent.futures import ThreadPoolExecutor

pool = ThreadPoolExecutor(1)
began, may_commit = threading.Event(), threading.Event()
left_running = []


def _sqlalchemy(orm, row, commits):
    orm.session.query(orm.Row).all()
    if row:
        orm.session.add(orm.Row(id=row))
        orm.session.flush()
    if commits:
        orm.session.commit()


def _django(orm, row, commits):
    connection = orm.django.db.connection
    if not commits:
        importlib.import_module("django.db.transaction").atomic().__enter__()
    with connection.cursor() as cursor:
        cursor.execute("select * from rows")
        if row:
            cursor.execute("insert into rows values (%s)", [row])


def use(payload):
    library = {"sqlalchemy": _sqlalchemy, "django": _django}[payload["library"]]
    library(importlib.import_module("orm"), payload.get("row"), payload.get("commits"))
    if payload.get("raises"):
        raise ValueError("after writing")


def in_pool(payload):
    sentry = importlib.import_module("sentry_sdk")  # It puts its own frame under each thread's.
    threads = importlib.import_module("sentry_sdk.integrations.threading").ThreadingIntegration()
    sentry.init(dsn="", default_integrations=False, integrations=[threads])
    pool.submit(use, payload).result()


async def in_executor(payload):
    await asyncio.get_running_loop().run_in_executor(pool, use, payload)


def _write_slowly(orm):
    orm.session.add(orm.Row(id=1))
    began.set()
    may_commit.wait()
    orm.session.add(orm.Row(id=2))
    orm.session.commit()


def start_writer(payload):
    left_running.append(pool.submit(_write_slowly, importlib.import_module("orm")))
    began.wait()


def finish_writer(payload):
    may_commit.set()
    left_running.pop().result()


async def share_session(payload):
    """Two of these write through one session. The one that raises ends first."""
    orm = importlib.import_module("orm")
    orm.session.add(orm.Row(id=payload["row"]))
    left_running.append(payload)
    while len(left_running) < 2:
        await asyncio.sleep(0.005)
    if payload["raises"]:
        raise ValueError("after writing")
    while orm.session.new:
        await asyncio.sleep(0.005)
    orm.session.commit()


def django_pid_in_pool(payload):
    return pool.submit(importlib.import_module("orm").django_pid.func).result()


async def _read_async():
    orm = importlib.import_module("orm")
    await orm.async_session.get(orm.Row, 1)


async def read_async(payload):
    await _read_async()


def read_async_from_sync(payload):
    return _read_async()

"""Every kind of connection that `connection=` takes, behind one blocking interface."""

import asyncio
import inspect
from contextlib import ExitStack

import asyncpg
import django
import psycopg
import psycopg2.extras
import sqlalchemy
from django import db
from django.conf import settings
from django.db import transaction
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as sqlalchemy_async

import queued


class Caller:
    """An application with a connection of its own. A transaction begins with its next statement."""

    is_async = False

    def __init__(self, dsn, variant):
        self.held = ExitStack()
        self.loop = asyncio.new_event_loop()
        self.held.callback(self.loop.close)
        self.connection = self.connect(dsn, variant)

    def finish(self, value):
        return self.loop.run_until_complete(value) if inspect.isawaitable(value) else value

    def at_exit(self, close):
        self.held.callback(lambda: self.finish(close()))

    def client(self, dsn, *, is_async=None, **options):
        is_async = self.is_async if is_async is None else is_async
        client = (queued.AsyncClient if is_async else queued.Client)(dsn, **options)
        self.at_exit(client.close)
        return client

    def enqueue(self, client, *arguments, **options):
        return self.finish(client.enqueue(*arguments, connection=self.connection, **options))

    def execute(self, sql):
        self.finish(self.connection.execute(sql))

    def commit(self):
        self.finish(self.connection.commit())

    def rollback(self):
        self.finish(self.connection.rollback())


class Psycopg(Caller):
    def connect(self, dsn, variant):
        self.is_async = variant == "async"
        kind = psycopg.AsyncConnection if self.is_async else psycopg.Connection
        connection = self.finish(kind.connect(dsn, row_factory=dict_row))
        self.at_exit(connection.close)
        return connection


class Psycopg2(Caller):
    def connect(self, dsn, _):
        connection = psycopg2.connect(dsn, cursor_factory=psycopg2.extras.RealDictCursor)
        self.at_exit(connection.close)
        return connection

    def execute(self, sql):
        with self.connection.cursor() as cursor:
            cursor.execute(sql)


class Asyncpg(Caller):
    is_async = True

    def connect(self, dsn, variant):
        given = conninfo_to_dict(dsn)
        given["database"] = given.pop("dbname")

        async def opened():
            if variant != "pool":
                return await asyncpg.connect(**given)
            pool = await asyncpg.create_pool(**given, min_size=1)
            self.at_exit(pool.terminate)
            return await pool.acquire()

        connection = self.finish(opened())
        if variant != "pool":
            self.at_exit(connection.close)
        self.finish(connection.execute("begin"))
        return connection

    def commit(self):
        self.execute("commit and chain")

    def rollback(self):
        self.execute("rollback and chain")


class SqlAlchemy(Caller):
    def connect(self, dsn, variant):
        driver, kind = variant.split("-")
        self.is_async = driver in ("asyncpg", "psycopg_async")
        given = conninfo_to_dict(dsn)
        url = sqlalchemy.URL.create(
            f"postgresql+{driver}", given.pop("user"), database=given.pop("dbname"), query=given
        )
        if self.is_async:
            engine = sqlalchemy_async.create_async_engine(url)
            sessions = sqlalchemy_async.async_sessionmaker(engine)
            scoped = sqlalchemy_async.async_scoped_session(sessions, lambda: None)
        else:
            engine = sqlalchemy.create_engine(url)
            sessions = orm.sessionmaker(engine)
            scoped = orm.scoped_session(sessions)
        self.at_exit(engine.dispose)
        opened = {"connection": engine.connect, "session": sessions, "scoped": lambda: scoped}
        connection = self.finish(opened[kind]())
        self.at_exit(connection.close)
        return connection

    def execute(self, sql):
        super().execute(sqlalchemy.text(sql))


class Django(Caller):
    def connect(self, dsn, variant):
        if not settings.configured:
            settings.configure()
            django.setup()
        given = conninfo_to_dict(dsn)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": given.pop("dbname")}
        wrapper = db.ConnectionHandler({"default": {**database, "OPTIONS": given}})["default"]
        db.connections["default"] = wrapper
        self.at_exit(wrapper.close)
        self.atomic = transaction.atomic()
        self.atomic.__enter__()
        return db.connection if variant == "proxy" else wrapper

    execute = Psycopg2.execute

    def _end(self, exception):
        self.atomic.__exit__(exception, None, None)
        self.atomic.__enter__()

    def commit(self):
        self._end(None)

    def rollback(self):
        self._end(RuntimeError)


CALLERS = [
    (Psycopg, "blocking"),
    (Psycopg, "async"),
    (Psycopg2, "blocking"),
    (Asyncpg, "connection"),
    (Asyncpg, "pool"),
    (SqlAlchemy, "psycopg-connection"),
    (SqlAlchemy, "psycopg2-session"),
    (SqlAlchemy, "psycopg-scoped"),
    (SqlAlchemy, "asyncpg-connection"),
    (SqlAlchemy, "asyncpg-session"),
    (SqlAlchemy, "psycopg_async-scoped"),
    (Django, "proxy"),
    (Django, "wrapper"),
]

"""Module-level sessions and connections, as applications keep them."""

import os
import threading

import django.db
import psycopg
from asgiref.sync import sync_to_async
from django.conf import settings
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, scoped_session, sessionmaker

OPTIONS = psycopg.conninfo.conninfo_to_dict(os.environ["APP_DSN"])
URL = "postgresql+psycopg://"
session = scoped_session(sessionmaker(create_engine(URL, connect_args=OPTIONS)))
async_session = async_scoped_session(
    async_sessionmaker(create_async_engine(URL, connect_args=OPTIONS)), threading.get_ident
)
DATABASE = {"ENGINE": "django.db.backends.postgresql", "NAME": OPTIONS["dbname"]}
settings.configure(DATABASES={"default": {**DATABASE, "OPTIONS": OPTIONS, "CONN_MAX_AGE": None}})
django.setup()


class Base(DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "rows"
    id: Mapped[int] = mapped_column(primary_key=True)


@sync_to_async
def django_pid():
    with django.db.connection.cursor() as cursor:
        return cursor.execute("select pg_backend_pid()").fetchone()[0]

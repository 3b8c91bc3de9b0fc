"""Steps that use SQLAlchemy and Django. Each case gets the id of a row that exists."""

import asyncio
from contextlib import suppress

import orm
import telemetry  # noqa: F401
from asgiref.sync import sync_to_async
from django.db import connection, transaction
from sqlalchemy import text
from sqlalchemy.orm import Mapped, mapped_column

import queued

session, async_session = orm.session, orm.async_session


class Order(orm.Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    is_paid: Mapped[bool] = mapped_column(default=False)


def _pay_in_sql(row):
    session.execute(text(f"update orders set is_paid = true where id = {row}"))


def _pay_in_django(row):
    with connection.cursor() as cursor:
        cursor.execute("update orders set is_paid = true where id = %s", [row])


def _enqueue(through):
    with queued.Client() as client:
        client.enqueue("later", connection=through)


def _cancel(through):
    with queued.Client() as client:
        client.cancel(client.enqueue("later"), connection=through)


def open_statement(job, row):
    with suppress(BaseException), session.begin():
        job.step("s", _pay_in_sql, row)


def open_add(job, row):
    job.step("s", lambda: session.add(Order(id=-row)))


def open_attribute(job, row):
    job.step("s", setattr, session.get(Order, row), "is_paid", True)


def open_delete(job, row):
    job.step("s", session.delete, session.get(Order, row))


def open_flush(job, row):
    job.step("s", lambda: session.add(Order(id=-row)) or session.flush())


def open_savepoint(job, row):
    def pay():
        with session.begin_nested():
            _pay_in_sql(row)

    job.step("s", pay)


def open_enqueue(job, row):
    job.step("s", _enqueue, session)


def open_cancel(job, row):
    job.step("s", _cancel, session)


def open_sql_reschedule(job, row):
    statement = text(f"select queued.reschedule({job.enqueue('later')}, priority => 1)")
    job.step("s", lambda: session.scalar(statement))


def open_django(job, row):
    with transaction.atomic():
        job.step("s", transaction.atomic(_pay_in_django), row)


def open_django_enqueue(job, row):
    with transaction.atomic():
        job.step("s", _enqueue, connection)


async def open_async(job, row):
    async def add():
        async_session.add(Order(id=-row))
        await async_session.flush()

    await job.astep("s", add)


async def open_async_attribute(job, row):
    await job.astep("s", setattr, await async_session.get(Order, row), "is_paid", True)


async def open_async_django(job, row):
    await sync_to_async(transaction.set_autocommit)(False)
    await job.astep("s", sync_to_async(_pay_in_django), row)


def fine_commit(job, row):
    job.step("s", lambda: (_pay_in_sql(row), session.commit(), session.query(Order).count()))


def fine_read(job, row):
    """The step's query flushes the handler's change."""
    session.get(Order, row).is_paid = True
    job.step("idle", int)
    job.step("s", session.query(Order).count)
    session.commit()


def fine_django(job, row):
    job.step("s", _pay_in_django, row)
    job.step("atomic", transaction.atomic(_pay_in_django), row)
    with transaction.atomic():
        _pay_in_django(row)
        job.step("read", lambda: connection.cursor().execute("select 1").fetchall())


async def fine_branches(job, row):
    """One step ends while the other has both sent and unsent writes."""
    has_written, has_ended = asyncio.Event(), asyncio.Event()

    async def pay():
        async_session.add(Order(id=-row))
        order = await async_session.get(Order, row)
        order.is_paid = True
        has_written.set()
        await has_ended.wait()
        await async_session.commit()

    async def other():
        await job.astep("other", has_written.wait)
        has_ended.set()

    await asyncio.gather(other(), job.astep("s", pay))


def in_sync(payload, job):
    globals()[payload["case"]](job, payload["row"])


async def in_async(payload, job):
    await globals()[payload["case"]](job, payload["row"])

import csv
import hashlib
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field
from sqlalchemy import delete, func, select

import queued

from .models import AsyncSession, Carrier, Line, Message, Order, Receipt, Session


@queued.task(retry_on=[ConnectionError], max_attempts=5, backoff=timedelta(milliseconds=10))
def charge(order_id: UUID, email: str) -> Receipt:
    if (job := queued.current_job()) and job.attempt == 1:
        raise ConnectionResetError("The bank hung up")
    with Session.begin() as session:
        order = session.get_one(Order, order_id)
        order.paid = True
        send_mail.using(connection=session).enqueue(email, f"You paid {order.total}")
        return Receipt(order.id, order.total)


@queued.task(queue="mail", rate_limit="100/1s")
async def send_mail(to: str, text: str, *, language: Literal["en", "es"] = "en") -> None:
    async with AsyncSession.begin() as session:
        session.add(Message(to=to, text=f"[{language}] {text}"))


@queued.task
async def ship(order_id: UUID, carrier: Carrier, email: str) -> datetime:
    async with AsyncSession.begin() as session:
        order = await session.get_one(Order, order_id)
        if not order.paid:
            raise queued.Wait("The order is not paid yet", delay="50ms")
        shipped_at = order.shipped_at = datetime.now(UTC)
    await send_mail.aenqueue(email, f"Sent by {carrier.value}", language="es")
    return shipped_at


@queued.task(timeout="10s")
def quote(lines: list[Line], discount: Annotated[int, Field(ge=0, le=100)] = 0) -> Decimal:
    return sum((line.price * line.quantity for line in lines), Decimal()) * (100 - discount) / 100


@queued.task(recover="fail")
def refund(receipt: Receipt) -> None:
    with Session.begin() as session:
        order = session.get_one(Order, receipt.order)
        if order.shipped_at:
            raise queued.Fail("The order has been shipped.", retry=False)
        order.paid = False


@queued.task(memory_limit="512M")
def fingerprint_cover(image: bytes) -> tuple[int, bytes]:
    return len(image), hashlib.sha256(image).digest()


@queued.task(name="catalogue.import", max_running=1)
def import_catalogue(file: Path, skip: frozenset[str] = frozenset()) -> list[Line]:
    rows = list(csv.DictReader(file.read_text().splitlines()))
    if job := queued.current_job():
        job.progress("parsing", percent=50)
        job.check_cancelled()
    return [Line.model_validate(row) for row in rows if row["isbn"] not in skip]


@queued.task
def sales_by_day(since: date) -> dict[date, Decimal]:
    query = select(Order.placed_on, func.sum(Order.total)).where(Order.placed_on >= since)
    with Session() as session:
        return {row[0]: row[1] for row in session.execute(query.group_by(Order.placed_on))}


@queued.task
def announce(text: str, readers: set[str]) -> list[int]:
    return [send_mail.using(priority=-1).enqueue(to, text).id for to in sorted(readers)]


@queued.task
def forget_unpaid(older_than: timedelta) -> dict[str, bool | int]:
    stale = delete(Order).where(~Order.paid, Order.placed_on < date.today() - older_than)
    with Session.begin() as session:
        return {"success": False, "deleted": len(session.scalars(stale.returning(Order.id)).all())}

from decimal import Decimal

from fastapi import FastAPI, HTTPException

import queued

from . import tasks
from .models import AsyncSession, Basket, Order, Receipt

app = FastAPI()
jobs = queued.AsyncClient()


@app.post("/quotes")
def get_quote(basket: Basket, discount: int = 0) -> Decimal:
    try:
        return tasks.quote.enqueue(basket.lines, discount).result(timeout=30)
    except queued.InvalidValue as error:
        raise HTTPException(422, str(error)) from error


@app.post("/orders")
async def place_order(basket: Basket) -> list[int]:
    async with AsyncSession.begin() as session:
        session.add(order := Order(total=tasks.quote(basket.lines)))
        await session.flush()
        work = [
            tasks.charge.using(unique_key=str(order.id)).prepare(order.id, basket.email),
            tasks.ship.prepare(order.id, basket.carrier, basket.email),
        ]
        ids = await jobs.enqueue_all(work, connection=session)
        if order.total > 1000:
            raise HTTPException(402, "That is over the credit limit.")
        return ids


@app.get("/receipts/{job_id}")
async def get_receipt(job_id: int) -> Receipt:
    return await tasks.charge.handle(job_id).aresult(timeout=30)


@app.post("/refunds")
async def ask_for_refund(receipt: Receipt) -> None:
    handle = await tasks.refund.aenqueue(receipt)
    try:
        await handle.aresult(timeout=30)
    except queued.JobFailed as failed:
        raise HTTPException(409, failed.job.message) from failed

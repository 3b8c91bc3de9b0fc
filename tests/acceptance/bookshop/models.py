import os
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID, uuid4

from pydantic import BaseModel, Field
from sqlalchemy import DateTime, create_engine
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

engine = create_engine(os.environ["DATABASE_URL"])
async_engine = create_async_engine(os.environ["DATABASE_URL"])
Session = sessionmaker(engine)
AsyncSession = async_sessionmaker(async_engine)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[UUID] = mapped_column(primary_key=True, default=uuid4)
    total: Mapped[Decimal]
    placed_on: Mapped[date] = mapped_column(default=date.today)
    paid: Mapped[bool] = mapped_column(default=False)
    shipped_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))


class Message(Base):
    __tablename__ = "messages"

    id: Mapped[int] = mapped_column(primary_key=True)
    to: Mapped[str]
    text: Mapped[str]


class Carrier(Enum):
    POST = "post"
    COURIER = "courier"


class Line(BaseModel):
    isbn: str
    price: Decimal
    quantity: int = Field(default=1, gt=0)


class Basket(BaseModel):
    email: str
    lines: list[Line]
    carrier: Carrier = Carrier.POST


@dataclass(frozen=True)
class Receipt:
    order: UUID
    total: Decimal

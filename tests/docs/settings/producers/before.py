import os

import psycopg
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

with psycopg.connect(os.environ["QUEUED_DSN"]) as setup:
    setup.execute("create table users (email text)")

engine = create_async_engine(
    "postgresql+psycopg://",
    async_creator=lambda: psycopg.AsyncConnection.connect(os.environ["QUEUED_DSN"]),
)
sessions = async_sessionmaker(engine)

"""The private PostgreSQL behind `queued dev`, the tests and the benchmarks."""

from queued.devdb.server import PrivatePostgres

__all__ = ["PrivatePostgres"]

"""Runs frequent statements on libpq directly, in a third of the time that a cursor takes."""

from __future__ import annotations

import itertools
from typing import Any

from psycopg import BaseConnection, OperationalError, capabilities, generators
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format

from queued.store.driver.statement import Rows, Statement, numbered

_MAX_STATEMENTS = 100
_ROWS_PER_CHUNK = 8


class PreparedStatements:
    """One connection's prepared statements. psycopg must prepare none, or it may drop these."""

    def __init__(self, connection: BaseConnection[Any]) -> None:
        self._pgconn = connection.pgconn
        self._transformer = Transformer(connection)
        self._names: dict[object, bytes] = {}  # by SQL and parameter types, the oldest first
        self._numbers = itertools.count()

    def run(self, sql: str, statement: Statement) -> PQGen[Rows]:
        """A generator for the connection's `wait`. It prepares the statement on first use."""
        transformer, params = self._transformer, statement.params or {}
        sql, order = numbered(sql)
        values = transformer.dump_sequence([params[p] for p in order], [PyFormat.AUTO] * len(order))
        types = transformer.types
        name = self._names.get((sql, types)) or (yield from self._prepare(sql, types))
        self._pgconn.send_query_prepared(name, values, transformer.formats, Format.BINARY)
        if statement.has_large_rows and capabilities.has_stream_chunked():
            # Rows are then loaded while more arrive, and libpq never holds a copy of them all.
            self._pgconn.set_chunked_rows_mode(_ROWS_PER_CHUNK)
        return (yield from self._rows())

    def _prepare(self, sql: str, types: tuple[int, ...] | None) -> PQGen[bytes]:
        if len(self._names) == _MAX_STATEMENTS:
            self._pgconn.send_query(b"deallocate " + self._names.pop(next(iter(self._names))))
            yield from self._rows()
        name = b"queued_%d" % next(self._numbers)
        self._pgconn.send_prepare(name, sql.encode(), types)
        yield from self._rows()
        self._names[sql, types] = name
        return name

    def _rows(self) -> PQGen[Rows]:
        """Reads the whole reply, so that the connection is ready again even after an error."""
        rows: list[Any] = []
        error = None
        yield from generators.send(self._pgconn)
        try:
            while result := (yield from generators.fetch(self._pgconn)):
                if result.status == ExecStatus.FATAL_ERROR:
                    error = error or error_from_result(result)
                elif result.ntuples:
                    self._transformer.set_pgresult(result)
                    rows += self._transformer.load_rows(0, result.ntuples, tuple)
                    self._transformer.set_pgresult(None)
        except OperationalError as lost:
            error = error or lost  # The server may have said why it was hanging up.
        if error:
            raise error
        return rows

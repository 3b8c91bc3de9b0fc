"""Recognises a refused login, and spaces out the next ones. Hosted servers ban eager clients."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from queued.errors import DatabaseUnavailable

MAX_LOGIN_DELAY_S = 30
_FREE_RETRIES = 9  # so that a role or database that is being created is found at once

# libpq gives no SQLSTATE for a failed connection, so the text decides.
_SERVER_TEXT = re.compile(r'(?:port \d+|socket ".*?") failed: (.*)')
_REFUSED = re.compile(r"authentication failed|pg_hba\.conf|no such (user|database)|no password")
_TEMPORARY = re.compile(r"too many|accepting connections")


class LoginRefused(DatabaseUnavailable):
    """A server answered, and refused the password, the role, the database or the client's host."""


def is_refused_login(error: psycopg.Error) -> bool:
    """Whether this error from connecting is one that trying again soon will not cure."""
    text = "\n".join(_SERVER_TEXT.findall(str(error)))
    if error.pgconn is None or _TEMPORARY.search(text):
        return False
    # In whatever language the server speaks, a refusal quotes the role or the database.
    names = [name.decode(errors="replace") for name in (error.pgconn.user, error.pgconn.db)]
    quoted = rf'["«»„“]\s?({"|".join(map(re.escape, names))})\s?["«»“”]'
    return bool(_REFUSED.search(text) or re.search(quoted, text))


class LoginBackoff:
    """After ten refusals in a row, allows one login after 1 s, then 2 s, and so on up to 30 s."""

    def __init__(self) -> None:
        self._refusals = 0
        self._refusal = ""
        self._retry_at = 0.0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Wraps one login. While it is too early for one, this raises the last refusal again."""
        if time.monotonic() < self._retry_at:
            raise LoginRefused(self._refusal)
        try:
            yield
        except LoginRefused as error:
            self._note(error)
            raise
        self._refusals, self._retry_at = 0, 0.0

    def _note(self, error: LoginRefused) -> None:
        self._refusal = str(error)
        if (now := time.monotonic()) >= self._retry_at:  # concurrent logins count once
            self._refusals += 1
            if (delays := self._refusals - _FREE_RETRIES) > 0:
                self._retry_at = now + min(2 ** min(delays - 1, 10), MAX_LOGIN_DELAY_S)

"""Prints the folder of PostgreSQL's server programs, or fails. The Makefile uses it."""

from queued.devdb.programs import find_programs
from queued.errors import QueuedError

try:
    print(find_programs())
except QueuedError as error:
    raise SystemExit(str(error)) from None

"""The outcomes that are not stored yet, and how many of them go into one write. It has no I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import TypeVar

from queued.store.queue.attempts import AttemptResult, Completions
from queued.supervisor.claimed import ClaimedJob
from queued.supervisor.commands import RecordCompletions

MAX_JOBS_PER_WRITE = 4000
MAX_CHARACTERS_PER_WRITE = 8 * 1024 * 1024
AT_ONCE = 0.0


class Unstored:
    """The ends of one or more jobs of one claim. The writer holds it until they are stored."""

    def __init__(self, token: int, job_ids: list[int], characters: int, due_at: float) -> None:
        self.token = token
        self.job_ids = job_ids
        self.characters = characters
        self.due_at = due_at  # The writer stores it from then on.
        self.is_in_a_claim = False  # A claim is storing it now.


class UnstoredCompletions(Unstored):
    """Jobs that have completed with no message, the common case."""

    def __init__(self, done: RecordCompletions) -> None:
        characters = sum(map(len, filter(None, done.results)))
        super().__init__(done.claim.token, done.jobs.ids, characters, AT_ONCE)
        self.done = done

    def to_store(self) -> Completions:
        """The same jobs, as the store takes them."""
        return Completions(self.token, self.job_ids, self.done.durations_ns, self.done.results)


class UnstoredResult(Unstored):
    """One job's end of any kind, or its return to the queue."""

    def __init__(self, job: ClaimedJob, result: AttemptResult) -> None:
        characters = len(result.result or "") + len(result.diagnostics or "")
        super().__init__(job.token, [job.record.id], characters, AT_ONCE)
        self.job = job
        self.result = result


Entry = TypeVar("Entry", bound=Unstored)


def attempts_of(entries: Iterable[Unstored]) -> Iterator[tuple[int, int]]:
    """The id and the claim's token of each job."""
    for entry in entries:
        yield from zip(entry.job_ids, repeat(entry.token))


def count_jobs(entries: Iterable[Unstored]) -> int:
    """How many jobs these stand for."""
    return sum(len(entry.job_ids) for entry in entries)


def first_write(entries: Iterable[Entry]) -> list[Entry]:
    """The first entries, up to the size of one write."""
    chosen, jobs, characters = [], 0, 0
    for entry in entries:
        chosen.append(entry)
        jobs += len(entry.job_ids)
        characters += entry.characters
        if jobs >= MAX_JOBS_PER_WRITE or characters > MAX_CHARACTERS_PER_WRITE:
            break
    return chosen

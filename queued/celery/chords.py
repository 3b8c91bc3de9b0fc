"""Counts the parts of a chord as they return, and sends its body once.

Every write is safe to repeat, because a task whose worker died may run again.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from celery import maybe_signature, states
from celery.app.task import Context
from celery.exceptions import ChordError
from celery.result import GroupResult, allow_join_result
from celery.utils.functional import maybe_list
from kombu.utils.encoding import str_to_bytes

from queued.celery.database import NOTE_KEEP_S, leave_note, notes_among, perform, running_task
from queued.celery.sending import sending_once
from queued.store.driver.statement import Operation
from queued.store.queue import stored_values
from queued.store.queue.stored_values import Value

T = TypeVar("T")

_LAST = 2**62  # the place of a part that was added to a running chord
_log = logging.getLogger("celery.backends")


def successors(signatures: Iterable[Mapping[str, Any]] | None) -> Iterator[Any]:
    """A request for each task in these signatures, and after them, but not in a chord's header."""
    for signature in signatures or ():
        options, kind = signature.get("options", {}), signature.get("subtask_type")
        if kind == "chord":
            yield from successors(maybe_list(signature["kwargs"].get("body")))
        elif kind in ("chain", "group"):
            yield from successors(signature["kwargs"]["tasks"])
        elif task_id := options.get("task_id"):
            yield Context(signature, **options | {"id": task_id, "group": options.get("group_id")})
        yield from successors(options.get("chain"))


def _errbacks(body: Any, option: str = "link_error") -> list[Any]:
    return list(maybe_list(body.get("options", {}).get(option)) or [])


def _call(errback: Any) -> list[Any]:
    return [errback["task"], list(errback["args"]), errback["kwargs"]]


class Chord:
    def __init__(self, backend: Any, group_id: str) -> None:
        self._backend = backend
        self._group_id = group_id
        self._called = f"celery-chord-called-{group_id}"
        self._size, self._count, self._added, self._parts, self._done = (
            f"celery-chord-{kind}-{group_id}"
            for kind in ("size", "count", "added", "parts", "done")
        )

    def begin(self) -> None:
        """A frozen chord keeps its id, and runs anew each time that it is applied.

        A task that runs again does not send the parts again, so it begins no new run.
        """
        task = running_task.get()
        note = task and task.next_key(self._done)
        if note and notes_among(self._backend.queue, [note]):
            return
        self._perform(stored_values.delete, [self._done, self._called])
        if note:
            leave_note(self._backend.queue, note)

    def note_errbacks(self, part_id: str, failed_body: Any) -> None:
        """Celery also links this chord's errbacks to a chord in its header, which calls them."""
        if called := _errbacks(failed_body) + _errbacks(failed_body, "called_errbacks"):
            encoded = str_to_bytes(self._backend.encode(called))
            self._perform(stored_values.put, Value(self._called, encoded, NOTE_KEEP_S, part_id))

    def note_shape(self, results: Any) -> None:
        """Saves a header that has groups in it, since the body gets their results as lists.

        A header that is a generator is left alone: reading it would use it up.
        """
        if type(results) in (list, tuple) and any(
            isinstance(each, GroupResult) for each in results
        ):
            self._backend.app.GroupResult(self._group_id, results).save(backend=self._backend)

    def set_size(self, size: int) -> None:
        self._perform(stored_values.put, Value(self._size, rank=size, replaces_below=_LAST))

    def add(self, task_id: str) -> None:
        self._perform(
            stored_values.put_and_count, Value(self._added, member=task_id), self._count, -1
        )

    def part_returned(self, request: Any, state: str, result: Any) -> None:
        place = _LAST if request.group_index is None else request.group_index
        record = [place, request.id, state, self._backend.encode_result(result, state)]
        encoded = str_to_bytes(self._backend.encode(record))
        member = f"{request.id} {place}"  # One frozen signature can be in a header twice.
        part = Value(self._parts, encoded, member=member, rank=int(state == states.SUCCESS))
        count = self._perform(stored_values.put_and_count, part, self._count, 1)
        known = {
            each.key: each.number
            for each in self._perform(stored_values.get, [self._size, self._done])
        }
        if self._done not in known:
            if count < known.get(self._size, _LAST):
                return
            with sending_once(self._backend.queue, self._done):
                self._finish(maybe_signature(request.chord, app=self._backend.app))
        self._perform(stored_values.delete, [self._size, self._count, self._added, self._parts])

    def _finish(self, body: Any) -> None:
        try:
            body.delay(self._results())
        except Exception as error:
            _log.exception("The chord %s failed.", self._group_id)
            failure = (
                error if isinstance(error, ChordError) else ChordError(f"Join error: {error!r}")
            )
            self._drop_called_errbacks(body)
            self._backend.chord_error_from_stack(body, failure)

    def _drop_called_errbacks(self, body: Any) -> None:
        notes = self._perform(stored_values.get, [self._called])
        if called := [each for note in notes for each in self._backend.decode(note.value)]:
            left = [each for each in _errbacks(body) if _call(each) not in map(_call, called)]
            body.options.update(link_error=left, called_errbacks=called)

    def _results(self) -> list[Any]:
        backend = self._backend
        if (header := GroupResult.restore(self._group_id, backend, backend.app)) is not None:
            with allow_join_result():
                return list(header.join_native(timeout=backend.app.conf.result_chord_join_timeout))
        parts = [
            backend.decode(each.value) for each in self._perform(stored_values.get, [self._parts])
        ]
        results = []
        for _, task_id, state, result in sorted(parts, key=lambda part: part[0]):
            if state in states.PROPAGATE_STATES:
                cause = backend.exception_to_python(result)
                raise ChordError(f"Dependency {task_id} raised {cause!r}") from cause
            results.append(result)
        return results

    def _perform(self, operation: Callable[..., Operation[T]], *arguments: Any) -> T:
        return perform(self._backend.queue, partial(operation, *arguments))

"""The result backend, which keeps results in the queue's database until they expire."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from celery import states
from celery.backends.base import KeyValueStoreBackend
from celery.exceptions import TimeoutError
from kombu.utils.encoding import bytes_to_str, str_to_bytes

from queued.celery.chords import Chord, successors
from queued.celery.database import client_for, perform
from queued.client import Client
from queued.store.queue import stored_values
from queued.store.queue.stored_values import Value

_RANKS = {states.SUCCESS: 2, states.FAILURE: 1, states.REVOKED: 1}
_FIRST_PAUSE_S = 0.005
_LONGEST_PAUSE_S = 0.5


class Backend(KeyValueStoreBackend):  # type: ignore[misc]
    """Name it in `result_backend`."""

    supports_autoexpire = True
    supports_native_join = True

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.expires = self.prepare_expires(options.get("expires"))

    @property
    def queue(self) -> Client:
        return client_for(self.app.conf.broker_transport_options)

    def as_uri(self, include_password: bool = False) -> str:
        return "queued.celery:Backend"

    def get(self, key: bytes) -> bytes | None:
        return self.mget([key])[0]

    def mget(self, keys: Iterable[bytes]) -> list[bytes | None]:
        names = [bytes_to_str(key) for key in keys]
        found = {
            each.key: each.value for each in perform(self.queue, partial(stored_values.get, names))
        }
        return [found.get(name) for name in names]

    def set(self, key: bytes, value: bytes | str, rank: int = 0, replaces_below: int = 1) -> None:
        stored = Value(
            bytes_to_str(key), str_to_bytes(value), self.expires or None, "", rank, replaces_below
        )
        perform(self.queue, partial(stored_values.put, stored))

    def delete(self, key: bytes) -> None:
        perform(self.queue, partial(stored_values.delete, [bytes_to_str(key)]))

    def _store_result(
        self,
        task_id: str,
        result: Any,
        state: str,
        traceback: Any = None,
        request: Any = None,
        **_: Any,
    ) -> Any:
        """Nothing replaces a success. Nor does RETRY replace the end of the retry that it names."""
        meta = self._get_result_meta(result, state, traceback, request)
        meta["task_id"] = bytes_to_str(task_id)
        limit = _RANKS[states.FAILURE if state == states.RETRY else states.SUCCESS]
        self.set(self.get_key_for_task(task_id), self.encode(meta), _RANKS.get(state, 0), limit)
        return result

    def wait_for_pending(
        self, result: Any, callback: Any = None, propagate: bool = True, **waiting: Any
    ) -> Any:
        self._ensure_not_eager()
        [(_, meta)] = self.get_many([result.id], **waiting)
        if raise_for_parents := waiting.get("on_interval"):
            raise_for_parents()  # As on Redis, a part's own error comes before its chord's.
        result._maybe_set_cache(meta)
        return result.maybe_throw(propagate=propagate, callback=callback)

    def get_many(
        self,
        task_ids: Iterable[str],
        timeout: float | None = None,
        interval: float | None = None,
        on_message: Callable[[Any], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        max_iterations: int | None = None,
        READY_STATES: Collection[str] = states.READY_STATES,
        **_: Any,
    ) -> Iterator[tuple[str, Any]]:
        """Yields each result once it is ready. It looks often at first, then every `interval`."""
        began, looks = time.monotonic(), 0
        last_seen: dict[str, bytes | None] = dict.fromkeys(task_ids)
        while True:
            ids = list(last_seen)
            for task_id, value in zip(ids, self.mget(map(self.get_key_for_task, ids)), strict=True):
                if value is not None and value != last_seen[task_id]:
                    last_seen[task_id], meta = value, self.decode_result(value)
                    if on_message:
                        on_message(meta)
                    if meta["status"] in READY_STATES:
                        del last_seen[task_id]
                        yield task_id, meta
            if not last_seen or (looks := looks + 1) == max_iterations:
                return
            if on_interval:
                on_interval()
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise TimeoutError("The operation timed out.")
            time.sleep(min(_FIRST_PAUSE_S + waited / 5, interval or _LONGEST_PAUSE_S))

    def mark_as_failure(
        self,
        task_id: str,
        exc: BaseException,
        traceback: Any = None,
        request: Any = None,
        store_result: bool = True,
        call_errbacks: bool = True,
        state: str = states.FAILURE,
    ) -> None:
        super().mark_as_failure(
            task_id, exc, traceback, request, store_result, call_errbacks, state
        )
        if state in states.PROPAGATE_STATES and isinstance(getattr(request, "chain", None), list):
            self._fail_successors(request.chain, exc, state, store_result)

    def chord_error_from_stack(self, callback: Any, exc: Any = None) -> Any:
        info = super().chord_error_from_stack(callback, exc)
        for request in successors([callback]):
            if request.chord:
                Chord(self, request.group).note_errbacks(request.id, callback)
        self._fail_successors([callback], exc or sys.exception(), states.FAILURE, True)
        return info

    def _fail_successors(self, signatures: Any, error: Any, state: str, stores: bool) -> None:
        """Ends what will now never run, and tells the chords that wait for it.

        Celery misses groups and outer chords, and skips a task that an interrupted run has marked.
        """
        for request in successors(signatures):
            if stores and self.get_state(request.id) not in states.READY_STATES:
                self.store_result(request.id, error, state, request=request)
            if request.chord:
                self.on_chord_part_return(request, state, error)

    def apply_chord(self, header_result_args: Any, body: Any, **_: Any) -> None:
        chord = Chord(self, header_result_args[0])
        chord.begin()
        chord.note_shape(header_result_args[1])

    def set_chord_size(self, group_id: str, chord_size: int) -> None:
        Chord(self, group_id).set_size(chord_size)

    def add_to_chord(self, group_id: str, result: Any) -> None:
        Chord(self, group_id).add(result.id)

    def on_chord_part_return(self, request: Any, state: str, result: Any, **_: Any) -> None:
        if request.id and request.group:
            Chord(self, request.group).part_returned(request, state, result)

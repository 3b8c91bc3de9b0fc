"""Celery's commands to its workers. The sender carries them out, and answers as one worker."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from celery import current_app, states
from celery.backends.base import DisabledBackend
from celery.utils.functional import maybe_list
from kombu.serialization import dumps, loads, registry

from queued.celery import revocations
from queued.client import Client

_NOT_STARTED = (states.PENDING, states.RECEIVED, states.RETRY, states.REJECTED)

#: The answer to the last command. kombu reads it next, in the same thread on another connection.
reply: ContextVar[dict[str, Any]] = ContextVar("queued_celery_reply")


def carry_out(client: Client, message: Mapping[str, Any]) -> None:
    kind = message["content-type"]
    command = loads(message["body"], kind, message["content-encoding"], accept={kind})
    if (action := _ACTIONS.get(command["method"])) is None:
        raise NotImplementedError(
            f"queued does not support the command {command['method']}. Use `queued status`."
        )
    answer = {"queued": {"ok": action(client, **command["arguments"])}}
    _, encoding, body = dumps(answer, registry.type_to_name[kind])
    reply.set({**message, "body": body, "content-encoding": encoding, "headers": {}})


def _revoke(client: Client, task_id: Any, terminate: bool = False, **_: Any) -> str:
    ids = {str(each) for each in maybe_list(task_id) or []}
    backend = current_app.backend
    for each in ids:
        has_job = revocations.revoke(client, each, terminate=terminate)
        if has_job or isinstance(backend, DisabledBackend):
            continue
        if backend.get_state(each) in _NOT_STARTED:
            backend.mark_as_revoked(each, "revoked")
    return f"tasks {ids} flagged as revoked"


def _revoke_stamped(client: Client, headers: Any, terminate: bool = False, **_: Any) -> str:
    if isinstance(headers, list):  # The command line gives NAME=VALUE.
        headers = dict(each.split("=", 1) for each in headers)
    if revocations.revoke_stamped(client, headers, terminate=terminate):
        return f"headers {headers} revoked"
    return f"headers {headers} flagged as revoked, but not terminated"


_ACTIONS: dict[str, Any] = {"revoke": _revoke, "revoke_by_stamped_headers": _revoke_stamped}

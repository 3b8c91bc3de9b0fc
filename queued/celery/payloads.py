"""Converts between Celery's messages and the payloads of jobs.

A payload has `args` and `kwargs`, and the rest of the message under `celery`. If the message is not
JSON that a payload can hold, `celery` is text that has all of it, and those two are descriptions.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from celery.utils.saferepr import saferepr
from celery.worker.strategy import hybrid_to_proto2
from kombu.message import Message
from kombu.serialization import dumps, registry
from kombu.utils import json as kombu_json
from kombu.utils.encoding import str_to_bytes

from queued.errors import InvalidValue
from queued.model.values import encode, storable

_JSON = "application/json"
_KEYS = {"args", "kwargs", "celery"}
_MAX_DESCRIPTION = 2000
# Celery gives these None by itself, so a payload need not hold them.
_UNSET_HEADERS = dict.fromkeys(
    ("shadow", "eta", "expires", "group", "group_index", "parent_id", "stamped_headers")
)
_UNUSED_PROPERTIES = ("delivery_tag", "body_encoding")


def in_protocol_2(message: dict[str, Any]) -> dict[str, Any] | None:
    """A task's message in Celery's protocol 2, or None if the message is not a task."""
    if "task" in message["headers"]:
        return message
    kind = message["content-type"]
    old = Message(
        message["body"],
        content_type=kind,
        content_encoding=message["content-encoding"],
        headers=message["headers"],
        accept={kind},
    )
    if not isinstance(fields := old.decode(), dict) or not fields.keys() >= {"task", "id"}:
        return None
    body, headers, *_ = hybrid_to_proto2(old, fields)
    headers.pop("compression", None)
    headers["group_index"] = fields.get("group_index")
    headers["argsrepr"], headers["kwargsrepr"] = saferepr(body[0]), saferepr(body[1])
    return message | {"body": dumps(body, registry.type_to_name[kind])[2], "headers": headers}


def payload_of(message: Mapping[str, Any]) -> str:
    """The payload, as JSON text, for a message as a kombu channel gets it."""
    headers, body = message["headers"], message["body"]
    envelope = {
        "headers": {k: v for k, v in headers.items() if v is not None or k not in _UNSET_HEADERS},
        "properties": {
            k: v for k, v in message["properties"].items() if k not in _UNUSED_PROPERTIES
        },
    }
    envelope = json.loads(kombu_json.dumps(envelope))
    if message["content-type"] == _JSON and not headers.get("compression"):
        with suppress(InvalidValue, ValueError):  # JSON in Celery may hold NaN, for example.
            args, kwargs, canvas = json.loads(body)
            return encode({"args": args, "kwargs": kwargs, "celery": envelope | {"canvas": canvas}})
    envelope |= {
        "body": base64.b64encode(str_to_bytes(body)).decode(),
        "content_type": message["content-type"],
        "content_encoding": message["content-encoding"],
    }
    shown = {
        name: storable(str(headers.get(f"{name}repr")), _MAX_DESCRIPTION)
        for name in ("args", "kwargs")
    }
    return encode({**shown, "celery": json.dumps(envelope)})


def message_of(payload: object, name: str, job_id: int, accept: set[str] | None) -> Message:
    """The message that a job stands for. Its body is not decoded yet.

    A job that did not come from Celery has its own id as the task's.
    """
    if not isinstance(payload, dict) or payload.keys() - _KEYS:
        raise InvalidValue('The payload of a Celery task is {"args": [...], "kwargs": {...}}.')
    envelope = payload.get("celery", {})
    body: bytes | str
    if isinstance(envelope, str):
        envelope = json.loads(envelope)
        body = base64.b64decode(envelope["body"])
    else:
        args, kwargs = payload.get("args", []), payload.get("kwargs", {})
        if not isinstance(args, list) or not isinstance(kwargs, dict):
            raise InvalidValue("In the payload, args must be a list and kwargs an object.")
        body = json.dumps([args, kwargs, envelope.get("canvas", {})])
    headers, properties = kombu_json.loads(
        json.dumps([envelope.get("headers", {}), envelope.get("properties", {})])
    )
    return Message(
        body,
        content_type=envelope.get("content_type", _JSON),
        content_encoding=envelope.get("content_encoding", "utf-8"),
        delivery_info=properties.get("delivery_info"),
        properties=properties,
        headers={**_UNSET_HEADERS, "id": str(job_id), **headers, "task": name},
        accept=accept,
    )

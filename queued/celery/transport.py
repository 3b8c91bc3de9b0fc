"""The broker: a kombu transport in which each message becomes a job."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NoReturn

from celery import current_app
from celery.app import app_or_default
from celery.exceptions import ImproperlyConfigured
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.transport import virtual
from kombu.transport.base import to_rabbitmq_queue_arguments

from queued.celery import control, sending
from queued.celery.database import client_for
from queued.celery.payloads import in_protocol_2, payload_of
from queued.celery.routing import own_queue, queue_named
from queued.model.options import Options

OPTIONS = ("dsn", "schema", "django")


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"queued does not support {what}.")


class Channel(virtual.Channel):  # type: ignore[misc]
    body_encoding = None

    def basic_publish(
        self, message: dict[str, Any], exchange: str, routing_key: str, **options: Any
    ) -> None:
        if exchange.endswith(".pidbox"):
            control.carry_out(client_for(self.connection.client.transport_options), message)
        elif (task := in_protocol_2(message)) is None:
            _refuse("messages other than Celery's tasks, such as its events")
        else:
            super().basic_publish(task, exchange, routing_key, **options)

    def basic_consume(self, queue: str, no_ack: bool, callback: Any, *_: Any, **__: Any) -> None:
        if not (queue.endswith(".pidbox") and ".reply." in queue):
            _refuse("consumers, such as `celery worker`. Start `queued run --celery APP`")
        reply = control.reply.get()
        callback(reply | {"properties": {"delivery_tag": None}})

    def prepare_queue_arguments(self, arguments: Any, **options: Any) -> Any:
        return to_rabbitmq_queue_arguments(arguments, **options)

    def _new_queue(self, queue: str, arguments: Mapping[str, Any] | None = None, **_: Any) -> None:
        if arguments and arguments.get("x-max-priority"):
            self.connection.highest_first.add(queue)

    def _lookup(self, exchange: str, routing_key: str, default: str | None = None) -> list[str]:
        """A Celery worker would have bound every queue, and kombu drops what matches none."""
        if not (found := super()._lookup(exchange, routing_key, default)):
            for queue in current_app.amqp.queues.values():
                queue.bind(self).declare()
            found = super()._lookup(exchange, routing_key, default)
        if exchange and self.typeof(exchange).type == "fanout":
            _refuse("Celery's broadcast queues")
        if not found:
            raise ImproperlyConfigured(
                f"No queue takes the routing key {routing_key!r} of the exchange {exchange!r}."
            )
        return list(found)

    def _put(self, queue: str, message: dict[str, Any], **_: Any) -> None:
        settings = self.connection.client.transport_options
        headers, properties = message["headers"], message["properties"]
        headers["id"] = str(headers["id"])
        # RabbitMQ has priorities only in queues that ask for them. On Redis, 0 starts first.
        direction = 1 if queue in self.connection.highest_first else -1
        options: Options = {"group_key": headers["id"]}
        if queue_named(queue) != own_queue(app_or_default(), headers["task"]):
            options["queue"] = queue_named(queue)
        if priority := properties.get("priority"):
            options["priority"] = direction * int(priority)
        if eta := headers.get("eta"):
            options["run_at"] = maybe_make_aware(maybe_iso8601(eta))
        if tenant := properties.get("tenant"):
            options["tenant"] = tenant
        if alias := settings.get("django"):
            from django.db import connections

            options["connection"] = connections[alias]
        sending.send(client_for(settings), headers, payload_of(message), options)

    def _get(self, queue: str, timeout: float | None = None) -> NoReturn:
        _refuse("reading messages. Use `queued jobs`")

    def _delete(self, queue: str, *_: Any, **__: Any) -> None:
        if not queue.endswith(".pidbox"):
            self._purge(queue)

    def _purge(self, queue: str) -> NoReturn:
        _refuse("purging a queue. Use `queued cancel`")


class Transport(virtual.Transport):  # type: ignore[misc]
    """Name it in `broker_transport`."""

    Channel = Channel
    driver_type = driver_name = "queued"
    # With kombu's default host, every process would warn that no host was given.
    default_connection_params: ClassVar[dict[str, Any]] = {}

    def __init__(self, client: Any, **options: Any) -> None:
        super().__init__(client, **options)
        self.highest_first: set[str] = set()  # the queues in which a higher priority starts first

    def drain_events(self, connection: Any, timeout: float | None = None) -> NoReturn:
        """Nothing more arrives after the one reply to a command."""
        raise TimeoutError

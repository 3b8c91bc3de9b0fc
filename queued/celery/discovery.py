"""Reports an application's tasks as handlers, and what it asks for that queued does not do."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from celery import signals
from celery.app.defaults import DEFAULTS
from celery.app.task import Task
from celery.utils.time import rate

from queued.celery import application
from queued.celery.routing import own_queue, queue_named
from queued.celery.transport import OPTIONS, Transport
from queued.errors import ConfigError
from queued.protocol.tasks import DeclaredTask, Found

_WORKER = "queued.celery.worker"
_FINISHER = "celery.finish_task"
# These tasks of Celery's own can run twice, and a chord waits for them.
_REPEATABLE = ("celery.accumulate", "celery.backend_cleanup", "celery.chord_unlock")
_PERIODS = {"s": "1s", "m": "1m", "h": "1h"}
_UNUSED_SETTINGS = {
    "worker_concurrency": "set `concurrency` in [queues.NAME]",
    "worker_max_tasks_per_child": "set daemon.max_jobs_per_worker",
    "worker_max_memory_per_child": "set `memory_limit` in [defaults]",
    "worker_pool": "each slot is a process",
    "worker_direct": "give each host a queue of its own",
    "worker_state_db": "revocations are kept in the database",
    "worker_prefetch_multiplier": "queued chooses how much to prefetch",
    "worker_autoscaler": "set `concurrency` in [queues.NAME]",
    "worker_consumer": "queued has no consumer to replace",
    "worker_send_task_events": "use queued's dashboard",
}
_UNSENT_SIGNALS = ("heartbeat_sent", "worker_shutting_down", "task_rejected", "task_unknown")


def find(path: str) -> Found:
    app = application.load(path)
    _check_settings(app)
    common = {"env": {application.APP_VARIABLE: path}}
    tasks = [_declared(task, common | _settings(app, task)) for task in app.tasks.values()]
    retried = {"retry_on": ["Exception"], "max_attempts": 10, "recover": "retry"}
    finisher = DeclaredTask(
        _FINISHER, f"{_WORKER}:finish_task", _WORKER, __file__, common | retried, connects=True
    )
    queues = [queue_named(name) for name in app.amqp.queues if name not in _broadcasts(app)]
    return Found([*tasks, finisher], queues, list(_warnings(app)))


def _declared(task: Any, settings: dict[str, Any]) -> DeclaredTask:
    file = getattr(getattr(inspect.unwrap(task.run), "__code__", None), "co_filename", __file__)
    fixed = ("on_failure", "on_cancel")
    return DeclaredTask(task.name, f"{_WORKER}:run_task", _WORKER, file, settings, fixed, True)


def _settings(app: Any, task: Any) -> dict[str, Any]:
    settings = {
        "queue": own_queue(app, task.name),
        "timeout": "none",
        "recover": "retry" if task.acks_late or task.name in _REPEATABLE else "fail",
        "on_failure": _FINISHER,
        "on_cancel": _FINISHER,
    }
    if rate(task.rate_limit) and not app.conf.worker_disable_rate_limits:
        count, _, unit = str(task.rate_limit).partition("/")
        if float(count).is_integer():
            settings["rate_limit"] = f"{float(count):.0f}/{_PERIODS[unit or 's']}"
        else:
            settings["rate_limit"] = f"1/{1000 / rate(task.rate_limit):.0f}ms"
    return settings


def _broadcasts(app: Any) -> dict[str, str]:
    """The exchange of each broadcast queue."""
    return {
        name: queue.exchange.name
        for name, queue in app.amqp.queues.items()
        if queue.exchange and queue.exchange.type == "fanout"
    }


def _check_settings(app: Any) -> None:
    if not isinstance(app.connection_for_write().transport, Transport):
        raise ConfigError(
            "it sends its tasks to another broker. Remove broker_url, and set broker_transport = "
            '"queued.celery:Transport"'
        )
    if app.conf.task_send_sent_event:
        raise ConfigError("queued needs task_send_sent_event = False")
    if str(app.conf.result_backend).startswith("rpc"):
        raise ConfigError('the result backend "rpc" needs AMQP. Use "queued.celery:Backend"')


def _warnings(app: Any) -> Iterator[str]:
    for name, advice in _UNUSED_SETTINGS.items():
        if app.conf.get(name) not in (None, DEFAULTS[name]):
            yield f"Celery's {name} has no effect: {advice}."
    for name in app.conf.broker_transport_options.keys() - set(OPTIONS):
        yield f"Celery's transport option {name} has no effect: queued's are {', '.join(OPTIONS)}."
    for name in _UNSENT_SIGNALS:
        if getattr(signals, name).receivers:
            yield f"Celery's signal {name} has a receiver, and is never sent."
    for exchange in _broadcasts(app).values():
        yield f"Celery's broadcast to {exchange} is not supported: sending to it raises."
    if any(app.steps[kind] for kind in ("worker", "consumer")):
        yield "Celery's bootsteps are never started."
    for task in app.tasks.values():
        if task.Strategy != Task.Strategy:
            yield f"The Strategy of the Celery task {task.name} is never used."

"""Settings that a Celery application brings from its old broker."""

import socket

import pytest
from celery.exceptions import TimeLimitExceeded
from kombu.common import Broadcast

from tests.integrations.test_celery import producer

APPLICATION = """
    import time
    from celery import Celery
    from kombu.common import Broadcast

    app = Celery(backend="queued.celery:Backend")
    app.conf.broker_transport = "queued.celery:Transport"
    app.conf.update({})

    @app.task(name="sleep", acks_late=True, acks_on_failure_or_timeout=False, rate_limit="1/h")
    def sleep(seconds):
        time.sleep(seconds)
"""


def check(app):
    return app.cli("check", "--celery", "old", env={"QUEUED_DSN": app.dsn})


@pytest.mark.parametrize("url", ["", "redis://:secret@{}:{}/0", "amqp://{}:{}//"])
def test_an_old_broker_url_is_not_used(dsn, client, caplog, url):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        result = producer(dsn, broker_url=url.format(*refusing.getsockname())).send_task("work")
    assert [job.name for job in client.jobs(group=result.id)] == ["work"]
    assert not caplog.records


def test_a_broadcast_is_refused(dsn, client):
    celery = producer(dsn, task_queues=[Broadcast("everyone")])
    for _ in range(2):
        with pytest.raises(NotImplementedError, match="broadcast"):
            celery.send_task("work", queue="everyone")
    assert not client.jobs()


def test_check_reports_what_has_no_effect(app):
    settings = 'worker_pool="gevent", worker_direct=True, task_queues=[Broadcast("everyone")]'
    app.write("old.py", APPLICATION.format(settings))
    warnings = check(app).stderr.splitlines()
    assert [line.split()[1] for line in warnings] == ["worker_pool", "worker_direct", "broadcast"]


def test_a_url_that_overrides_the_transport_is_refused(app):
    app.write("old.py", APPLICATION.format('broker_url="memory+other://"'))
    assert "Remove broker_url" in check(app).stderr


def test_a_misspelled_application_is_reported_under_its_own_key(app):
    app.write("old.py", APPLICATION.format(""))
    app.configure(daemon='tasks = ["absent"]\ncelery = "old:ap"')
    tasks, celery = app.cli("check").stderr.splitlines()
    assert "daemon.tasks: cannot load absent" in tasks
    assert "daemon.celery: cannot load old:ap" in celery
    assert "has no attribute 'ap'" in celery


def test_rate_limits_can_be_disabled_and_a_time_limit_always_fails_its_task(app):
    app.write("old.py", APPLICATION.format("worker_disable_rate_limits=True"))
    app.configure(daemon='celery = "old"')
    app.start(env={"QUEUED_DSN": app.dsn})
    celery = producer(app.dsn)
    assert celery.send_task("sleep", [0]).get(30) is None
    with pytest.raises(TimeLimitExceeded):
        celery.send_task("sleep", [600], time_limit=0.1).get(30)

"""The application that the daemon serves, with the tasks of Celery's tests."""

from celery.contrib.testing.app import TestApp

from tests.celery_suite.notepad import load_tasks
from tests.celery_suite.settings import SETTINGS

app = TestApp(config=SETTINGS, enable_logging=True)
app.register_task(load_tasks().ClassBasedAutoRetryTask)

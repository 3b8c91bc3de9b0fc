"""The project's own tests, which `manage.py test` runs."""

from django.contrib.auth.models import User
from django.db import connection
from django.test import TestCase, TransactionTestCase
from shop import tasks

import queued
from queued.django.testing import drain, reset


class InATransaction(TestCase):
    def test_a_job_can_be_stored_but_not_run(self):
        assert queued.Client().enqueue("any", connection=connection)
        with self.assertRaisesRegex(queued.ConfigError, "TransactionTestCase"):
            drain()


class Committed(TransactionTestCase):
    def test_each_kind_runs_on_the_test_database(self):
        reset()
        tasks.welcome.enqueue(User.objects.create(username="cy").pk)
        tasks.count_users.enqueue()
        added = tasks.add.delay(1, 2)
        assert [job.result for job in drain()][:2] == ["Welcome, cy", 1]
        assert added.get(30) == 3

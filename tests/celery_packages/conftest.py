"""One Django project, which this process uses as its web server would, and daemons that run it."""

import shutil
import sys
from pathlib import Path
from uuid import uuid4

import django
import pytest
from django.core.management import call_command
from django.db import connections

import queued
from tests.support.app import App


@pytest.fixture(scope="package")
def folder(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages") / "project"
    shutil.copytree(Path(__file__).with_name("project"), folder)
    sys.path.insert(0, str(folder))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QUEUED_DSN", postgres.dsn)
        with patch.context() as setting_up:  # The daemon has to manage without this variable.
            setting_up.setenv("DJANGO_SETTINGS_MODULE", "proj.settings")
            django.setup()
        call_command("migrate", verbosity=0)
        yield folder
        connections.close_all()


@pytest.fixture(scope="package", params=["false", "true"], ids=["spawned", "preloaded"])
def project(folder, postgres, request):
    with App(folder, postgres.dsn) as app:
        app.configure(defaults=f"preload = {request.param}")
        daemon = app.start("--celery", "proj.celery:app")
        yield app
        assert daemon.stop() == 0


@pytest.fixture
def client(project):
    with queued.Client(project.dsn) as client:
        yield client


@pytest.fixture
def tasks(project):
    from shop import tasks

    return tasks


@pytest.fixture
def name():
    return uuid4().hex

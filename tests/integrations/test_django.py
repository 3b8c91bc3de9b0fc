"""The backend, in a project that `django-admin startproject` made and docs/django.md set up."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.docs.pages import DOCS, blocks, write_files
from tests.support.app import App

PROGRAMS = DOCS.parent / "build/django/bin"
SHOP = Path(__file__).with_name("django_app")
SCENARIOS = re.findall(r"^def (\w+)\(\):", (SHOP / "scenarios.py").read_text(), re.MULTILINE)


def manage(app, *arguments):
    command = [PROGRAMS / "python", "manage.py", *arguments]
    environment = os.environ | {"QUEUED_DSN": app.dsn}
    subprocess.run(command, cwd=app.folder, env=environment, check=True, timeout=60)


@pytest.fixture(scope="module")
def project(lasting_database, tmp_path_factory):
    assert PROGRAMS.exists(), "Django 6 is missing: run `make build/django/installed`."
    with lasting_database("template0") as dsn, App(tmp_path_factory.mktemp("site"), dsn) as app:
        subprocess.run(
            [PROGRAMS / "django-admin", "startproject", "mysite", app.folder], check=True
        )
        shutil.copytree(SHOP, app.folder / "shop")
        app.write("shop/__init__.py", "")
        given = conninfo_to_dict(dsn)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": given.pop("dbname")}
        database |= {"OPTIONS": given, "CONN_MAX_AGE": 600}
        with open(app.folder / "mysite/settings.py", "a") as settings:
            print(
                f"DATABASES = dict(default={database}, sqlite=DATABASES['default'])", file=settings
            )
            print("INSTALLED_APPS += ['shop']", file=settings)
        app.write("queued.toml", f'[daemon]\npython = "{PROGRAMS}/python"\nstate_dir = "state"\n')
        write_files(DOCS / "django.md", app.folder)
        manage(app, "migrate", "auth")
        app.start(env={"QUEUED_DSN": dsn})
        yield app


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_in_a_project(project, scenario):
    manage(project, "shell", "-c", f"from shop import scenarios; scenarios.{scenario}()")


def test_the_manuals_examples_work(project):
    session = [block.text for block in blocks(DOCS / "django.md") if not block.file]
    session.append(
        "assert client.wait(job_id, 30).result == User.objects.count()\n"
        "assert client.wait(int(result.id), 30).result == 'Welcome, ana'\n"
        "assert client.wait(int(report.enqueue(['May', 'June']).id), 30).phase == 'June'"
    )
    manage(project, "shell", "-c", "\n".join(session))

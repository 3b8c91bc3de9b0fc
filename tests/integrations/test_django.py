"""A project that `django-admin startproject` made and docs/django.md set up.

Each test runs on Django 6, and on this environment's Django with the backport `django-tasks`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import django
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

import queued
from tests.docs.pages import DOCS, blocks, write_files
from tests.support.app import App, Daemon

PYTHONS = {"6": DOCS.parent / "build/django/bin/python"}
if django.VERSION < (6, 0):
    PYTHONS["backport"] = Path(sys.executable)
VERSIONS = [pytest.param(v, marks=() if v == "6" else pytest.mark.slow) for v in PYTHONS]
SHOP = Path(__file__).with_name("django_app")
SCENARIOS = re.findall(r"^def (\w+)\(\):", (SHOP / "scenarios.py").read_text(), re.MULTILINE)


class Project(App):
    def __init__(self, folder, dsn, python):
        super().__init__(folder, dsn)
        self.python = python
        self.env = {key: value for key, value in os.environ.items() if key != "QUEUED_DSN"}
        self.env["XDG_STATE_HOME"] = str(folder / "state")
        subprocess.run([python, "-m", "django", "startproject", "mysite", folder], check=True)
        shutil.copytree(SHOP, folder / "shop")
        self.write("shop/__init__.py", "")
        (folder / "shop/celery_app.py").rename(folder / "mysite/celery.py")
        self.write("shop/models.py", "import library")
        self.write("mysite/__init__.py", "from .celery import app")
        given = conninfo_to_dict(dsn)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": given.pop("dbname")}
        database |= {"OPTIONS": given, "CONN_MAX_AGE": 600, "TEST": {"TEMPLATE": "template0"}}
        with open(folder / "mysite/settings.py", "a") as file:
            print(f"DATABASES = dict(default={database}, sqlite=DATABASES['default'])", file=file)
            print("INSTALLED_APPS += ['shop']", file=file)
        self.write("queued.toml", '[daemon]\nstate_dir = "state"\n')
        write_files(DOCS / "django.md", folder)
        if python == PYTHONS.get("backport"):
            for file in folder.glob("shop/*.py"):
                text = file.read_text().replace("django.tasks", "django_tasks")
                text = text.replace(
                    "import InvalidTask,", "import InvalidTaskError as InvalidTask,"
                )
                file.write_text(text)
        (folder / "shop/library.py").rename(folder / "library.py")
        self.manage("migrate", "auth")

    def execute(self, *arguments, status=0, cwd=None):
        ended = subprocess.run(
            [self.python, *arguments],
            cwd=cwd or self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert ended.returncode == status, ended.stdout
        return ended.stdout

    def manage(self, *arguments, **options):
        return self.execute(self.folder / "manage.py", *arguments, **options)

    def shell(self, code, *arguments):
        return self.manage("shell", "-v0", "-c", code, *arguments)

    def start_daemon(self, cwd):
        command = [self.python, self.folder / "manage.py", "queued", "run"]
        self.daemons.append(daemon := Daemon(command, cwd=cwd, env=self.env))
        daemon.wait_for("daemon.ready")
        return daemon

    def vary_settings(self, name, lines):
        self.write(f"mysite/{name}.py", f"from mysite.settings import *\n{lines}")
        return f"--settings=mysite.{name}"


@pytest.fixture(scope="module", params=VERSIONS)
def project(request, lasting_database, tmp_path_factory):
    python = PYTHONS[request.param]
    assert python.exists(), "Django 6 is missing: run `make build/django/installed`."
    folder = tmp_path_factory.mktemp("site")
    with lasting_database("template0") as dsn, Project(folder, dsn, python) as project:
        project.start_daemon(folder)
        yield project


@pytest.fixture
def idle(lasting_database, tmp_path):
    """A project on Django 6, with no daemon."""
    with lasting_database("template0") as dsn, Project(tmp_path, dsn, PYTHONS["6"]) as project:
        yield project


def jobs_of(project):
    with queued.Client(project.dsn) as client:
        return [(job.name, job.state, job.result) for job in reversed(client.jobs())]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_in_a_project(project, scenario):
    project.shell(f"from shop import scenarios; scenarios.{scenario}()")


def test_the_manuals_examples_work(project):
    session = [block.text for block in blocks(DOCS / "django.md") if not block.file]
    session.append(
        "from shop.scenarios import client, tasks\n"
        "assert client.wait(int(result.id), 30).result == 'Welcome, ana'\n"
        "assert client.wait(int(tasks.report.enqueue(['May', 'June']).id), 30).phase == 'June'"
    )
    project.shell("\n".join(session))


@pytest.mark.parametrize("processes", ["1", pytest.param("2", marks=pytest.mark.slow)])
def test_the_projects_tests_get_a_queue_of_their_own(project, processes):
    before = len(jobs_of(project))
    options = ["--noinput", "--parallel", processes]
    assert "Ran 3 tests" in project.manage("test", *options, "shop.tests", "shop.own_tests")
    assert len(jobs_of(project)) == before


def test_a_system_check_warns_where_psycopg2_is_installed(project):
    has_psycopg2 = project.python == Path(sys.executable)
    assert ("queued.W001" in project.manage("check")) == has_psycopg2


def test_sentry_gets_only_exceptions(project):
    settings = project.vary_settings("sentry", "TASKS['default']['OPTIONS'] = {'schema': 'other'}")
    project.write("sentry.toml", '[defaults]\nsetup = "shop.reporting:set_up"')
    project.manage("queued", "migrate", settings)
    project.shell(
        "from shop.tasks import cancel_itself, run\n"
        "cancel_itself.enqueue()\n"
        "run.enqueue('result = queued.fail(\"No\", retry=False)')\n"
        "run.enqueue('raise Declined')",
        settings,
    )
    project.manage("queued", "run", "--once", "--config", "sentry.toml", settings)
    with queued.Client(project.dsn, schema="other") as client:
        assert [job.state for job in client.jobs()] == ["failed", "failed", "cancelled"]
    [event] = map(json.loads, (project.folder / "events.jsonl").read_text().splitlines())
    assert event["exception"]["values"][-1]["type"] == "Declined"


@pytest.mark.slow
def test_the_command_needs_no_config_and_runs_from_any_folder(idle):
    idle.config.unlink()
    elsewhere = idle.folder / "shop"
    idle.shell("from shop.tasks import echo; echo.enqueue(1)")
    daemon = idle.start_daemon(elsewhere)
    daemon.wait_for("job.completed")
    idle.manage("queued", "reload", cwd=elsewhere)
    assert daemon.stop() == 0
    assert jobs_of(idle) == [("shop.tasks.echo", "completed", [1])]
    assert "ñ" in idle.manage("queued", "call", "shop.tasks.echo", '{"args": ["ñ"]}', cwd=elsewhere)
    idle.write("shop/broken.py", "import absent\n@task\ndef never(): pass")
    assert "absent" in idle.manage("queued", "check", status=78)
    on_sqlite = idle.vary_settings("on_sqlite", "DATABASES['default'] = DATABASES['sqlite']")
    assert "needs PostgreSQL" in idle.manage("queued", "run", on_sqlite, status=78)


@pytest.mark.slow
def test_an_installed_apps_tasks_that_do_not_import_are_a_warning(idle):
    idle.env["PYTHONUSERBASE"] = str(idle.folder / "user")
    packages = idle.execute("-c", "import site; print(site.getusersitepackages())").strip()
    idle.env["PYTHONPATH"] = packages
    idle.write(f"{packages}/vendor/extra.py", "import absent\n@task\ndef never(): pass")
    settings = idle.vary_settings("vendored", "INSTALLED_APPS += ['vendor']")
    assert "vendor.extra cannot be imported" in idle.manage("queued", "check", settings)


@pytest.mark.slow
def test_a_data_migration_can_enqueue(idle):
    with psycopg.connect(idle.dsn, autocommit=True) as connection:
        connection.execute("drop schema queued cascade")
    shutil.copytree(SHOP.with_name("django_migrations"), idle.folder / "shop/migrations")
    idle.manage("migrate", "shop")
    assert jobs_of(idle) == [("shop.tasks.echo", "pending", None)]


@pytest.mark.slow
def test_a_services_config_names_only_the_settings(idle):
    idle.vary_settings("live", "import os; print(os.environ['SECRET'])")
    idle.shell("from shop import tasks; tasks.echo.enqueue(1); tasks.count_users.enqueue()")
    text = f'[daemon]\ndjango = "mysite.live"\n[defaults]\ndirectory = "{idle.folder}"\n'
    config = idle.write("etc/queued.toml", text)
    command = ["-I", "-m", "queued", "--config", config]
    assert "mysite.live: KeyError: 'SECRET'" in idle.execute(*command, "run", status=1, cwd="/")
    config.write_text(text + 'env = { SECRET = "x" }\n')
    idle.execute(*command, "run", "--once", cwd="/")
    assert jobs_of(idle) == [
        ("shop.tasks.echo", "completed", [1]),
        ("shop.tasks.count_users", "completed", 0),
    ]
    config.write_text(config.read_text() + '[database]\ndsn = "host=/absent dbname=another"')
    idle.vary_settings("live", "TASKS['default']['OPTIONS'] = {'schema': 'own'}")
    warnings = idle.execute(*command, "check", cwd="/")
    assert "the daemon serves another" in warnings and "in the schema own" in warnings


def test_a_project_without_the_app_works_and_its_jobs_outlast_the_change(idle):
    settings = idle.vary_settings("without_app", "INSTALLED_APPS.remove('queued.django')")
    enqueue = (
        "from shop.tasks import echo; echo.enqueue(1); echo.using(queue_name='reports').enqueue(2)"
    )
    done = [("django", "completed", [1]), ("django.reports", "completed", [2])]
    old = (SHOP / "without_app.toml").read_text()
    idle.write("old.toml", f"[database]\ndsn = {json.dumps(idle.dsn)}\n{old}")
    idle.shell(enqueue, settings)
    idle.execute("-m", "queued", "--config", "old.toml", "run", "--once")
    assert jobs_of(idle) == done
    idle.shell(enqueue, settings)
    idle.manage("queued", "run", "--once")
    assert jobs_of(idle) == done * 2


@pytest.mark.slow
def test_migrate_leaves_an_existing_queue_alone(idle):
    with psycopg.connect(idle.dsn, autocommit=True) as connection:
        connection.execute("update queued.schema_digest set digest = 'of another release'")
        idle.manage("migrate", "auth")
        digest = connection.execute("select digest from queued.schema_digest").fetchone()
        assert digest == ("of another release",)
        connection.execute("create role django_site; select queued.grant_to('django_site')")
        connection.execute("grant all on all tables in schema public to django_site")
    role = "DATABASES['default']['OPTIONS']['assume_role'] = 'django_site'"
    idle.manage("migrate", "auth", idle.vary_settings("granted", role))

"""Deploys each reader's page with the files and the commands that the page shows."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.docs.pages import DOCS, blocks, write_files
from tests.docs.test_programs import SITE
from tests.packaging.box import CONFIG, SMTP

ROOT = DOCS.parent
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)
ABSOLUTE_PATH = re.compile(r"(?:#|//|<\?php //) (/\S+)\n")


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    """A clone, and the wheels that pip would download, since the container has no network."""
    folder = tmp_path_factory.mktemp("downloads")
    subprocess.run(
        ["git", "checkout-index", "-a", f"--prefix={folder}/queued/"], cwd=ROOT, check=True
    )
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python=/usr/bin/python3",
        "wheel",
        "-q",
        "-c",
        "constraints.txt",
    ]
    packages = [ROOT, "hatchling", "celery", "Django", "django-tasks"]
    subprocess.run([*pip, "-w", folder / "wheels", *packages], cwd=ROOT, check=True)
    next(folder.glob("wheels/queued-*")).unlink()
    return folder


@pytest.fixture
def server(host, downloads):
    """A host whose administrator has sudo and a clone of queued."""
    host.put(downloads, "/home/admin")
    host.write("/etc/sudoers.d/admin", "admin ALL=(ALL) NOPASSWD: ALL\nDefaults !fqdn\n")
    host.write("/etc/pip.conf", "[install]\nno-index = true\nfind-links = /home/admin/wheels\n")
    host.ok("useradd admin; chown -R admin /home/admin; chmod 755 /home/admin")
    return host


def run_as(host, user, commands, folder="/home/admin"):
    return host.ok(
        f"cd {folder}; runuser -u {user} -- bash -eo pipefail -c {shlex.quote(commands)}"
    )


def follow(host, page, heading=None, folder="/home/admin"):
    """Writes the files with absolute paths and runs the commands, of one section or of all."""
    text = (DOCS / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    for language, block in BLOCK.findall(text):
        if path := ABSOLUTE_PATH.match(block):
            host.write(path[1], block)
        elif language == "sh":
            run_as(host, "admin", block, folder)


def session(page, containing):
    return shlex.quote(
        next(b.text for b in blocks(DOCS / page) if not b.file and containing in b.text)
    )


def test_the_python_shop_mails_imports_and_reports(server, tmp_path):
    write_files(DOCS / "python.md", tmp_path)
    server.put(tmp_path, "/home/admin")
    follow(server, "python.md", "Deploy")
    server.ok(f"""
        cd /var/lib/queued
        (echo sku,price; seq -f 'A%.0f,9.90' 5000000) > large.csv
        head -n 2501 large.csv > products.csv
        systemd-run --unit smtp --collect {SMTP}""")

    large = server.enqueue("shop.import_products", {"path": "large.csv"})
    server.until(lambda: server.job(large)["percent"], "progress")
    server.sql(f"select queued.cancel({large})")
    job = server.wait(large)
    assert job["state"] == "cancelled" and job["percent"] < 100

    server.ok("rm /var/lib/queued/shop.db")
    importing = f".venv/bin/python -c {session('python.md', 'as_owner')}"
    assert "2500 products" in run_as(server, "www-data", importing, "/srv/shop")
    assert json.loads(server.ok("queued schedules --json"))[0]["name"] == "nightly"
    server.ok("systemctl stop queued")
    server.sql("update queued.schedule set last_slot = last_slot - interval '2 days'")
    server.ok("systemctl start queued")
    report = server.wait(server.event("schedule.fired")["job_id"])
    assert server.wait(report["result"])["state"] == "completed"
    server.until(lambda: "Subject: 2500 products" in server.ok("journalctl -u smtp"), "the mail")


def test_a_celery_application_runs_a_chord(server, tmp_path):
    write_files(DOCS / "celery.md", tmp_path)
    server.put(tmp_path / "proj.py", "/srv/proj/proj.py")
    server.ok("cd /srv/proj; useradd proj; python3 -m venv .venv; .venv/bin/pip install celery")
    follow(server, "celery.md", "Deploy")
    run_as(server, "proj", f".venv/bin/python -c {session('celery.md', 'chord')}", "/srv/proj")
    assert server.perform("proj.add", {"args": [1, 2]})["state"] == "completed"


CELERY_APP = """
from celery import Celery

app = Celery("mysite")
app.config_from_object("django.conf:settings", namespace="CELERY")
"""
DJANGO_SETTINGS = """
import os

INSTALLED_APPS += ["shop"]
DATABASES["default"] = {"ENGINE": "django.db.backends.postgresql", "NAME": "mysite"}
DATABASES["default"] |= {"HOST": "localhost", "USER": "mysite", "PASSWORD": os.environ["PASSWORD"]}
"""


def test_a_django_project_runs_all_three_kinds_of_task(server, tmp_path):
    """Debian 12 has Python 3.11, so this is Django 5.2 with the backport."""
    subprocess.run([sys.executable, "-m", "django", "startproject", "mysite", tmp_path], check=True)
    with open(tmp_path / "mysite/settings.py", "a") as settings:
        settings.write(DJANGO_SETTINGS)
    write_files(DOCS / "django.md", tmp_path)
    (tmp_path / "mysite/celery.py").write_text(CELERY_APP)
    (tmp_path / "mysite/__init__.py").write_text("from .celery import app")
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / ".env").write_text("PASSWORD=secret\n")
    server.put(tmp_path, "/srv/mysite")
    server.sql(
        "create user mysite password 'secret'; create database mysite owner mysite", "postgres"
    )
    server.ok(r"""
        cd /srv/mysite; useradd mysite; sed -i 's/django\.tasks/django_tasks/' shop/tasks.py
        python3 -m venv .venv; .venv/bin/pip install celery Django django-tasks
        chown -R admin .""")
    [set_up, _] = (
        text for kind, text in BLOCK.findall((DOCS / "django.md").read_text()) if kind == "sh"
    )
    run_as(server, "admin", f"export PASSWORD=secret\n{set_up}", "/srv/mysite")
    follow(server, "django.md", "Deploy")

    shell = f"PASSWORD=secret .venv/bin/python manage.py shell -c {session('django.md', 'atomic')}"
    welcomed = "select count(*) from queued.jobs where result::text like '%Welcome, ana%'"
    run_as(server, "mysite", shell, "/srv/mysite")
    server.until(lambda: server.sql(welcomed, "mysite") == "1", "the welcome")

    server.ok(f"""
        cd /srv/mysite; mv mysite/celery.py mysite/jobs.py
        echo 'from .jobs import app' >mysite/__init__.py
        sed -i '/^django/a celery = "mysite.jobs:app"' {CONFIG}
        systemctl reload queued; cd /; queued doctor""")
    server.sql("delete from auth_user", "mysite")
    run_as(server, "mysite", shell, "/srv/mysite")
    server.until(lambda: server.sql(welcomed, "mysite") == "2", "the second welcome")


def test_a_php_site_enqueues_as_the_web_servers_user(server):
    server.ok("install -D /root/queued.deb /home/admin/queued/dist/queued_0.deb")
    server.write("/srv/site/bootstrap.php", SITE.replace("'sent'", "'/var/lib/queued/sent'"))
    follow(server, "php.md", folder="/home/admin/queued")
    run_as(server, "www-data", "php signup.php", "/srv/site")
    assert server.wait(1)["message"] == "Sent"
    assert server.ok("cat /var/lib/queued/sent") == "ana@example.com"
    server.ok("systemctl reload queued")
    assert server.perform("clean-up")["result"] == 3

"""Each test does what the error says, and that must be enough."""

import re

import pytest

from tests.packaging.box import APP, CONFIG

LOCAL_MAIL_ONLY = """
compatibility_level = 3.6
myhostname = box.localdomain
inet_interfaces = loopback-only
inet_protocols = ipv4
default_transport = error
alias_maps =
"""


def follow(box, error):
    lines = re.findall(r"`(\w+=[^`]*)`", error)
    assert lines and "`systemctl edit queued.service`" in error, error
    box.drop_in(*lines, name=lines[-1].partition("=")[0])
    box.ok("systemctl restart queued")
    return lines


def failure(box, name, payload=None):
    job = box.perform(name, payload)
    assert job["state"] == "failed" and "systemctl" not in job["message"]
    assert "systemctl edit" in box.ok(f"queued show {job['id']}")
    return box.event("job.failed", job_id=job["id"])["error"]


def logged_errors(box):
    events = box.events("-t", "queued")  # sendmail writes to the unit's journal too
    return {each.get("job_id"): each["error"] for each in events if "error" in each}


@pytest.fixture
def home(box):
    box.deploy("/home/ana/app")
    box.ok("chmod 700 /home/ana; install -d -o queued /home/ana/app/out")
    yield "/home/ana/app"
    box.ok("rm -r /home/ana")


@pytest.mark.parametrize("handler", ["write", "shell"])
def test_writing_in_srv(box, handler):
    command = """["sh", "-c", "echo written >'/srv/app/my files/a'"]"""
    box.write(CONFIG, f"{APP}shell.command = {command}")
    box.ok("install -d -o queued '/srv/app/my files'; systemctl start queued")
    error = failure(box, handler, "/srv/app/my files/a")
    assert follow(box, error) == ['ReadWritePaths="/srv/app/my files"']
    assert box.perform(handler, "/srv/app/my files/a")["state"] == "completed"


def test_code_and_files_in_a_closed_home(box, home):
    box.write(CONFIG, APP.replace("/srv/app", home))
    box.fails("systemctl start queued")
    follow(box, box.event("daemon.failed")["error"].partition("\n")[0])
    box.ok("queued check; queued reload; queued doctor")
    follow(box, failure(box, "write", f"{home}/out/a"))
    assert box.perform("write", f"{home}/out/a")["state"] == "completed"
    assert box.ok(f"cat {home}/out/a") == "written"


@pytest.mark.parametrize(
    "setting",
    [
        '[daemon]\npython = "{0}/venv/bin/python"\npython_path = ["/srv/app"]\n[defaults]',
        '[defaults]\ndirectory = "{0}"',
        '[daemon]\npython_path = ["/srv/app"]\n[defaults]\nenv_file = "{0}/.env"',
    ],
)
def test_settings_that_point_into_a_closed_home(box, home, setting):
    box.ok(f"python3 -m venv --without-pip {home}/venv; touch {home}/.env")
    box.write(CONFIG, setting.format(home) + '\n[handlers.echo]\ncall = "tasks:echo"')
    box.fails("systemctl start queued")
    follow(box, box.event("daemon.failed")["error"])
    assert box.perform("echo")["state"] == "completed"


def test_code_in_an_open_home_needs_no_drop_in(box, home):
    box.write(CONFIG, APP.replace("/srv/app", home))
    box.ok("chmod 755 /home/ana; systemctl start queued")
    assert follow(box, failure(box, "write", f"{home}/out/a")) == [f"ReadWritePaths={home}/out"]
    assert box.perform("write", f"{home}/out/a")["state"] == "completed"


def test_a_folder_in_the_hosts_tmp(service):
    service.ok("install -d -o queued /tmp/uploads")
    follow(service, failure(service, "write", "/tmp/uploads/a"))
    assert service.perform("write", "/tmp/uploads/a")["state"] == "completed"
    assert "systemctl" not in service.ok(
        f"queued show {service.perform('write', '/tmp/no/a')['id']}"
    )


def test_a_folder_that_belongs_to_a_group(box):
    box.ok("install -d -m 770 -g www-data /srv/app/shared")
    box.drop_in("ReadWritePaths=/srv/app/shared")
    box.ok("systemctl start queued")
    follow(box, failure(box, "write", "/srv/app/shared/a").replace("=GROUP", "=www-data"))
    assert box.perform("write", "/srv/app/shared/a")["state"] == "completed"


def test_postfixs_sendmail_fails_at_once_and_works_with_the_drop_in(box):
    command = """["sh", "-c", "echo 'Subject: from a command' | /usr/sbin/sendmail root"]"""
    box.write(CONFIG, f'{APP}mail.call = "tasks:mail"\nshell.command = {command}')
    box.write("/etc/postfix/main.cf", LOCAL_MAIL_ONLY)
    box.ok("systemctl start postfix@- queued")
    try:
        jobs = [box.enqueue("mail", "blocked"), box.enqueue("shell")]
        box.until(lambda: logged_errors(box).keys() >= set(jobs), "both jobs' errors")
        errors = logged_errors(box)
        for job in jobs:
            assert "`SupplementaryGroups=postdrop`" in errors[job]
            assert "postdrop" in box.ok(f"queued show {job}")
            box.sql(f"select queued.cancel({job})")

        follow(box, errors[jobs[0]])
        assert box.perform("mail", "from Python")["state"] == "completed"
        assert box.perform("shell")["state"] == "completed"
        box.until(
            lambda: box.run("grep -c '^Subject: from' /var/mail/root").stdout == "2\n", "mail"
        )
    finally:
        box.run("systemctl stop postfix@-")

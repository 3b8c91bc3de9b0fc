"""Starting, reloading, stopping and failing under systemd."""

import json
import re

import pytest

from tests.packaging.box import APP, CONFIG

UNITS = ("queued.service", "queued@any.service", "queued-web.service")


def completed_at_first_attempt(job):
    return (job["state"], job["attempts"]) == ("completed", 1)


@pytest.mark.parametrize("unit", UNITS)
def test_units_are_valid_and_hardened(installed, unit):
    assert installed.ok(f"systemd-analyze verify --man=no {unit}") == ""
    report = installed.ok(f"systemd-analyze security {unit}")
    assert float(re.search(r"exposure level .*: ([\d.]+)", report)[1]) <= 2.0


def test_status_counts_jobs_and_a_job_outlives_a_restart_of_postgresql(service):
    service.write(CONFIG, APP + "[queues.default]\nconcurrency = 1")
    service.ok("systemctl reload queued")
    pid, running = service.show("MainPID"), service.start_gated()
    waiting = [service.enqueue("echo") for _ in range(2)]
    service.until(lambda: "1 running, 2 waiting" in service.ok("systemctl status queued"), "counts")

    service.ok("systemctl stop postgresql@15-main")
    service.until(lambda: "Database down" in service.show("StatusText"), "the outage")
    service.open_gate()
    service.ok("systemctl start postgresql@15-main")
    assert all(completed_at_first_attempt(service.wait(job)) for job in (running, *waiting))
    assert service.show("MainPID") == pid


def test_it_starts_before_the_database(box):
    box.ok("systemctl stop postgresql@15-main; systemctl start queued")
    assert "Database down" in box.show("StatusText")
    box.ok("systemctl start postgresql@15-main")
    assert completed_at_first_attempt(box.perform("echo"))


def test_stop_drains_for_longer_than_systemd_would_wait(service):
    service.drop_in("TimeoutStopSec=1s")
    running = service.start_gated()
    service.ok("systemctl stop --no-block queued")
    service.event("daemon.stopping")
    late = service.enqueue("echo")
    service.ok("sleep 2")  # past systemd's limit
    service.open_gate()
    service.until(lambda: service.show("ActiveState") == "inactive", "a clean stop")
    assert completed_at_first_attempt(service.job(running))
    assert service.job(late)["state"] == "pending"


def test_a_reboot_in_the_middle_of_a_job_costs_it_nothing(service):
    service.write(CONFIG, APP.replace("[daemon]", '[daemon]\nshutdown_grace = "1s"'))
    service.ok("systemctl reload queued")
    pid, running = service.show("MainPID"), service.start_gated()
    # Every service stops in the order of a shutdown, and starts as at boot.
    service.write("/run/systemd/system/off.target", "[Unit]\nAllowIsolate=yes")
    service.ok("systemctl daemon-reload; systemctl isolate off.target")
    service.until(lambda: not service.run("pgrep -u postgres,queued").stdout, "all to stop")
    service.open_gate()
    service.ok("systemctl isolate multi-user.target")
    assert completed_at_first_attempt(service.wait(running))
    assert service.show("MainPID") not in (pid, "0")


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_a_dead_or_frozen_daemon_is_restarted_and_its_job_recovered(box, signal):
    box.drop_in("WatchdogSec=3s", "RestartSec=0")
    box.ok("systemctl start queued")
    running = box.start_gated()
    box.ok(f"systemctl kill --kill-whom=main -s {signal} queued")
    box.event("job.recovered", job_id=running)
    box.open_gate()
    assert box.wait(running)["state"] == "completed"
    assert box.show("NRestarts") == "1"


def test_a_bad_config_fails_the_start_once_and_says_why(box):
    box.write(CONFIG, "[daemon]\npoll_intervall = 1")
    box.fails("systemctl start queued")
    assert (box.show("ActiveState"), box.show("ExecMainStatus")) == ("failed", "78")
    assert 'did you mean "poll_interval"' in box.event("daemon.failed")["error"]
    assert box.events("-p", "err") == box.events()


def test_an_import_that_fails_is_tried_until_it_works(box):
    box.drop_in("RestartSec=100ms")
    box.ok("""echo 'open("/srv/app/is-up").close()' >>/srv/app/tasks.py""")
    box.fails("systemctl start queued")
    assert "is-up" in box.event("daemon.failed")["error"]
    box.ok("touch /srv/app/is-up")
    box.event("daemon.ready")
    box.ok("rm /srv/app/is-up")
    assert int(box.show("NRestarts")) >= 1


def test_slow_imports_trip_neither_the_time_limit_nor_the_watchdog(box):
    box.drop_in("TimeoutStartSec=4s", "WatchdogSec=3s")
    box.ok("echo 'time.sleep(5)' >>/srv/app/tasks.py")
    box.ok("systemctl start queued; systemctl reload queued")
    assert (box.show("NRestarts"), box.show("ActiveState")) == ("0", "active")


@pytest.mark.parametrize(
    "reload",
    ["systemctl reload queued", "queued reload", "systemctl kill --kill-whom=main -s HUP queued"],
)
def test_reload_brings_new_code_and_interrupts_no_job(service, reload):
    running = service.start_gated()
    service.ok(f"sed -i s/first/second/ /srv/app/tasks.py; {reload}")
    service.event("daemon.reloaded")
    assert service.perform("version")["result"] == "second"
    service.open_gate()
    job = service.wait(running)
    assert completed_at_first_attempt(job) and job["result"] == "first"


@pytest.mark.parametrize(
    ("file", "cause"), [("/srv/app/tasks.py", "SyntaxError"), (CONFIG, "not valid TOML")]
)
def test_a_broken_reload_fails_and_changes_nothing(service, file, cause):
    pid = service.show("MainPID")
    service.ok(f"echo 'broken(' >>{file}")
    service.fails("systemctl reload queued")
    assert cause in service.event("daemon.reload_failed")["error"]
    assert cause in service.fails("queued reload")
    assert service.perform("version")["result"] == "first"
    assert service.show("MainPID") == pid


def test_a_setting_that_needs_a_restart_is_named(service):
    service.write(CONFIG, APP.replace("[daemon]", '[daemon]\nstate_dir = "/var/lib/queued/new"'))
    service.ok("systemctl reload queued")
    assert service.event("daemon.reloaded")["needs_restart"] == ["daemon.state_dir"]
    assert "Restart the daemon to change daemon.state_dir" in service.ok("queued reload")


def test_the_dsn_can_be_a_credential_that_handlers_do_not_inherit(box):
    box.sql("create role vault login password 'hunter22'; create database vault owner vault")
    box.write("/root/dsn", "host=127.0.0.1 dbname=vault user=vault password=hunter22\n")
    box.drop_in("LoadCredential=dsn:/root/dsn")
    box.ok("queued migrate; systemctl start queued; systemctl reload queued")
    job = json.loads(box.ok("queued enqueue whoami --wait --timeout 30s --json"))
    assert box.sql("select state from queued.jobs", "vault") == "completed"
    assert "hunter22" not in str(job["result"]) + str(box.journal())
    assert box.event("daemon.reloaded")["needs_restart"] == []


def test_commands_find_an_imported_credential_while_the_service_is_stopped(box):
    """The container's systemd is too old to import it for the service itself."""
    box.sql("create database imported owner queued")
    box.drop_in("ImportCredential=dsn")
    assert "has its DSN from a credential" in box.fails("queued migrate")
    box.ok("install -D -m 600 /dev/stdin /etc/credstore/dsn", "dbname=imported\n")
    box.ok("queued migrate; queued enqueue echo; rm /etc/credstore/dsn")
    assert box.sql("select name from queued.jobs", "imported") == "echo"


def test_instances_have_their_own_config_and_state(box):
    for name in ("shop", "blog"):
        box.write(f"/etc/queued/{name}/queued.toml", f'[database]\nschema = "{name}"\n{APP}')
    box.ok("systemctl start queued@shop queued@blog; systemctl reload queued@shop")
    box.ok("queued reload --config /etc/queued/shop/queued.toml")
    box.ok("cd /etc/queued/blog; queued enqueue chain --wait --timeout 30s")
    assert box.sql("select name from blog.jobs order by id").split() == ["chain", "echo"]
    assert box.sql("select count(*) from shop.jobs") == "0"
    assert "daemon.reloaded" not in {each["event"] for each in box.events(unit="queued@blog")}
    box.ok("test -e /var/lib/queued-shop/pass.lock -a -e /var/lib/queued-blog/pass.lock")


def test_a_handler_reaches_the_queue_with_a_plain_client(service):
    assert service.wait(service.perform("chain", "next")["result"])["result"] == "next"


def test_root_runs_commands_as_the_service_and_leaves_no_file_of_its_own(box):
    box.ok("rm -rf /var/lib/queued; cd /root; echo null >jobs; chmod 600 jobs")
    job_id = box.ok(
        "cd /root; queued check >/dev/null; queued enqueue whoami --from jobs 2>/dev/null"
    )
    box.ok("queued run --once")
    assert box.job(job_id)["result"]["uid"] == int(box.ok("id -u queued"))
    assert box.ok("find /var/lib/queued ! -user queued; find /srv/app -name '*.pyc'") == ""
    box.ok("systemctl start queued; queued doctor")


def test_a_drop_in_can_make_the_service_root(box):
    box.sql("create role root login in role queued")
    box.drop_in("User=root", "StateDirectory=", "StateDirectory=queued-root")
    box.ok("systemctl start queued; systemctl reload queued")
    box.ok("queued enqueue echo --wait --timeout 30s")
    box.sql("drop role root")


def test_the_web_service_answers(service):
    service.ok("systemctl start queued-web")
    ask = "from urllib.request import urlopen; urlopen('http://127.0.0.1:8470/healthz')"
    service.ok("python3", ask)
    service.event("web.ready", unit="queued-web")
    assert service.ok("queued token create shop")
    service.ok("systemctl stop queued-web")
    assert service.show("Result", "queued-web") == "success"

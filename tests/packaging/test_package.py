"""Installing, upgrading and removing. Each test has a host of its own."""

import json
import subprocess
import sys
from pathlib import Path

from tests.packaging.box import APP, CONFIG

SITE = "/usr/lib/queued/lib/python3.*/site-packages"


def start_app(host):
    host.deploy()
    host.write(CONFIG, APP)
    host.ok("systemctl restart queued")


def test_install_and_start_is_all_the_set_up_and_purge_keeps_the_jobs(host):
    host.ok("dpkg -i /root/queued.deb && systemctl start queued")
    assert host.ok("systemctl is-enabled queued") == "enabled"
    assert len(json.loads(host.ok("cd /root; queued status --json"))["daemons"]) == 1
    host.ok("queued doctor")

    host.write("/etc/queued/conf.d/hello.toml", '[handlers.hello]\ncommand = ["echo", "hi"]')
    host.ok("systemctl reload queued; queued enqueue hello --wait --timeout 30s")
    helpers = [f"/usr/share/queued/{n}" for n in ("queued.php", "piecesphp.php", "queued.cjs")]
    reader = f"[handlers.read]\ncommand = {json.dumps(['head', '-n1', *helpers])}"
    host.write("/etc/queued/conf.d/hello.toml", reader)
    host.ok("systemctl reload queued; queued enqueue read --wait --timeout 30s")
    host.enqueue("later")
    assert "queued doctor" in host.ok("zcat /usr/share/man/man1/queued.1.gz")
    completions = """. /usr/share/bash-completion/completions/queued
        COMP_WORDS=(queued doc) COMP_CWORD=1; _queued_completion queued; echo "${COMPREPLY[@]}" """
    assert host.ok(completions) == "doctor"
    assert host.run("grep -rlE '/tmp/tmp\\.[A-Za-z0-9]{10}/usr' /usr/lib/queued").stdout == ""

    host.ok("dpkg -r queued")
    assert host.run("pgrep -u queued").stdout == ""
    host.ok(f"test -e {CONFIG} -a ! -e /usr/lib/queued")
    host.ok(f"dpkg -P queued; test ! -e {CONFIG}")
    assert host.ok("find /etc/systemd /var/lib -maxdepth 3 -name 'queued*'") == ""
    host.ok("dpkg -i /root/queued.deb")
    assert host.sql("select name, state from queued.jobs order by id").split() == [
        "hello|completed",
        "read|completed",
        "later|pending",
    ]


def test_an_upgrade_drains_migrates_and_keeps_the_config(host):
    host.ok("dpkg -i /root/queued.deb")
    host.ok(f"""
        dpkg-deb -R /root/queued.deb /root/next
        sed -i 's/^Version: .*/&+1/' /root/next/DEBIAN/control
        cd /root/next{SITE}/queued/store/migrations
        mkdir 999_next
        echo 'create table queued.added ();' >999_next/1.sql
        dpkg-deb -Znone -b /root/next /root/next.deb""")
    start_app(host)
    running = host.start_gated()
    host.ok("systemd-run --unit upgrade --remain-after-exit dpkg -i /root/next.deb")
    host.event("daemon.stopping")
    waiting = host.enqueue("echo", "kept")
    host.open_gate()

    assert host.wait(waiting)["result"] == "kept"
    assert (host.job(running)["state"], host.job(running)["attempts"]) == ("completed", 1)
    host.until(lambda: host.show("SubState", "upgrade") == "exited", "the end of the upgrade")
    assert host.sql("select count(*) from queued.added") == "0"
    assert host.ok(f"cat {CONFIG}") == APP.strip()


def test_the_package_obeys_policy_rc_d(host):
    def forbid(action):
        host.write("/usr/sbin/policy-rc.d", f'#!/bin/sh\n[ "$2" != {action} ] || exit 101\n')
        host.ok("chmod +x /usr/sbin/policy-rc.d")

    host.ok("dpkg -i /root/queued.deb; systemctl start queued")
    daemon = host.show("MainPID")
    forbid("stop")
    assert "its schema was not migrated" in host.ok("dpkg -i /root/queued.deb")
    assert host.show("MainPID") == daemon
    forbid("start")
    assert "to start queued.service" in host.ok("dpkg -i /root/queued.deb")
    assert host.show("ActiveState") == "inactive"


def test_without_postgresql_it_installs_and_says_what_is_left(host):
    host.ok("systemctl stop postgresql@15-main")
    assert "then run `queued install`" in host.ok("dpkg -i /root/queued.deb")
    host.ok("systemctl start postgresql@15-main; queued install")
    start_app(host)
    assert host.perform("echo")["state"] == "completed"

    host.ok("useradd ana; queued install --user ana; systemctl restart queued")
    assert host.perform("whoami")["result"]["user"] == "ana"


def test_queued_install_sets_up_a_wheel_in_a_home_for_its_user(host, tmp_path):
    build = [sys.executable, "-m", "build", "--outdir", tmp_path, Path(__file__).parents[2]]
    subprocess.run(build, check=True, capture_output=True)  # the wheel is made from the sdist
    host.put(next(tmp_path.glob("*.whl")), "/root/queued.whl")
    # The container has no network, so the dependencies come out of the package.
    host.ok(f"""
        dpkg-deb -x /root/queued.deb /root/unpacked
        useradd --create-home ana
        chmod 700 /home/ana
        python3 -m venv --without-pip /home/ana/venv
        site=$(echo /home/ana/venv/lib/*/site-packages)
        rm -r /root/unpacked{SITE}/queued{{,-*}}
        mv /root/unpacked{SITE}/* $site
        python3 -m zipfile -e /root/queued.whl $site""")
    queued = "/home/ana/venv/bin/python -m queued"
    assert "no user 'bob'" in host.fails(f"{queued} install --user bob")
    assert "name its owner with --user" in host.fails(f"{queued} install")
    assert "sudo" in host.fails(f"cd /; runuser -u ana -- {queued} install")

    host.ok(f"{queued} install --user ana")
    assert host.ok("systemd-analyze verify /etc/systemd/system/queued*.service") == ""
    start_app(host)
    assert host.perform("whoami")["result"]["user"] == "ana"
    host.ok(f"{queued} install; systemctl reload queued; {queued} status")
    assert (host.show("User"), host.ok(f"cat {CONFIG}")) == ("ana", APP.strip())

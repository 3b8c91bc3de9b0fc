"""Each release's package and its tutorial's shop, upgraded while in use."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.docs.pages import write_files
from tests.packaging.box import CONFIG, HERE, SMTP
from tests.support.released import Released
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)  # each test builds a package

# The application has its own copy of the released library, which the upgrade leaves alone.
PYTHON = "/srv/library/bin/python"
RUNNING = "select count(*) from queued.jobs where state = 'running'"
UNFINISHED = "select count(*) from queued.jobs where finished_at is null"
CHECKOUT = """
[handlers.checkout]
call = "checkout:checkout"

[handlers.send-receipt]
command = ["true"]
"""


def install_release(host, folder, version):
    """Installs the release and its tutorial's code. Returns the tutorial's config."""
    Released(folder, paths=["."], version=version)
    (folder / ".venv").symlink_to(Path(__file__).parents[2] / ".venv")
    subprocess.run([folder / "packaging/build-deb"], check=True)
    host.put(next(folder.glob("dist/*.deb")), "/root/released.deb")
    host.ok("dpkg -i /root/released.deb; cp -a /usr/lib/queued /srv/library")
    write_files(folder / "docs/tutorial.md", folder / "shop")
    host.put(folder / "shop/shop.py", "/srv/shop/shop.py")
    return (folder / "shop/queued.toml").read_text()


def open_shop(host, mail_handler):
    host.put(HERE / "producer.py", "/srv/producer.py")
    host.drop_in("ReadWritePaths=/srv/shop")
    host.ok(f"""
        chown queued /srv/shop
        (echo sku,price; seq -f 'A%.0f,9.90' 2500) > /srv/shop/products.csv
        systemd-run --unit smtp {SMTP}
        systemctl start queued queued-web
        systemd-run --unit producer --uid queued --remain-after-exit \
            {PYTHON} /srv/producer.py {mail_handler}""")
    host.until(lambda: "Subject: order" in printed(host, "smtp"), "the first mail")


def printed(host, unit):
    return host.ok(f"journalctl --sync; journalctl -q -o cat _SYSTEMD_UNIT={unit}.service")


def with_released_client(host, expression):
    program = f"import queued; client = queued.Client(); print({expression})"
    return host.ok(f"cd /; runuser -u queued -- {PYTHON} -", program)


def upgrade(host, import_handler):
    """Upgrades with jobs in flight. Returns the job of an import that was enqueued meanwhile."""
    host.ok("systemctl kill -s STOP smtp")  # holds mail jobs in flight
    host.until(lambda: host.sql(RUNNING) != "0", "a running job")
    host.ok("systemd-run --unit upgrade --remain-after-exit dpkg -i /root/queued.deb")
    host.event("daemon.stopping")
    assert host.sql(RUNNING) != "0"
    waiting = host.enqueue(import_handler, {"path": "products.csv"})
    host.ok("systemctl kill -s CONT smtp")
    eventually(lambda: host.show("SubState", "upgrade") != "running", "dpkg", timeout=120)
    assert host.show("SubState", "upgrade") == "exited", printed(host, "upgrade")
    assert host.ok("systemctl is-active queued queued-web").split() == ["active", "active"]
    assert host.sql("select to_regclass('queued.pending') is not null") == "t"
    return host.wait(waiting)


def assert_nothing_was_lost(host, report_handler):
    before = len(printed(host, "producer").split())
    host.until(lambda: len(printed(host, "producer").split()) > before + 1, "two enqueues")
    host.ok("touch /srv/shop/stop")
    host.until(lambda: host.show("SubState", "producer") != "running", "the producer's end")
    assert host.show("SubState", "producer") == "exited", printed(host, "producer")

    with_released_client(host, f"client.wait(client.enqueue('{report_handler}', {{}}), timeout=30)")
    host.until(lambda: host.sql(UNFINISHED) == "0", "every job's end")
    assert host.sql("select distinct state, attempts from queued.jobs") == "completed|1"
    enqueued = printed(host, "producer").split()
    stored = host.sql("select id from queued.jobs where payload->>'subject' ^@ 'order' order by id")
    assert stored.split() == enqueued
    mails = printed(host, "smtp")
    orders = sorted(map(int, re.findall(r"Subject: order (\d+)", mails)))
    assert orders == list(range(1, len(enqueued) + 1))
    assert "Subject: 2500 products" in mails
    assert "nightly" in host.ok("queued schedules")
    host.ok("queued check; queued doctor")


def test_an_upgrade_from_schema_1_under_load_loses_nothing(host, tmp_path):
    config = install_release(host, tmp_path, version=1)
    host.write(
        "/etc/queued/conf.d/shop.toml",
        re.sub(r"(?m)^call = .*$", r'\g<0>\ndirectory = "/srv/shop"', config),
    )
    open_shop(host, "send-mail")

    assert upgrade(host, "import-products")["message"] == "Imported 2500 products"
    assert_nothing_was_lost(host, "nightly-report")


def test_an_upgrade_from_schema_2_under_load_loses_nothing(host, tmp_path):
    config = install_release(host, tmp_path, version=2)
    host.write(
        CONFIG, config.replace("[defaults]", '[defaults]\ndirectory = "/srv/shop"') + CHECKOUT
    )
    write_files(tmp_path / "docs/workflows.md", tmp_path / "workflows")
    host.put(tmp_path / "workflows/shop.py", "/srv/shop/checkout.py")
    open_shop(host, "shop.send_mail")

    def debounce(subject, delay):
        mail = {"to": "ana@example.com", "subject": subject}
        call = f"client.enqueue('shop.send_mail', {mail}, debounce_key='news', delay='{delay}')"
        return with_released_client(host, call)

    def steps(job_id):
        shown = json.loads(host.ok(f"queued show {job_id} --json"))
        return [(step["name"], step["stored_at"], step["wake_at"]) for step in shown["steps"]]

    debounced = debounce("news 1", "1h")
    checkout = host.enqueue("checkout", {"order": 7})
    host.until(lambda: len(steps(checkout)) == 3, "the checkout's sleep")
    host.until(lambda: host.job(checkout)["state"] == "pending", "the sleeping checkout")
    finished_steps, wakes_at = steps(checkout), host.job(checkout)["run_at"]

    assert upgrade(host, "shop.import_products")["result"] == 2500

    assert (host.job(checkout)["state"], host.job(checkout)["run_at"]) == ("pending", wakes_at)
    assert steps(checkout) == finished_steps
    host.ok(f"queued reschedule {checkout} --now")
    assert host.wait(checkout)["result"] == "parcel-7"
    assert steps(checkout)[:2] == finished_steps[:2]
    assert host.sql("select count(*) from queued.jobs where name = 'send-receipt'") == "1"

    assert debounce("news 2", "0s") == debounced
    assert_nothing_was_lost(host, "shop.nightly_report")
    assert re.findall(r"Subject: (news \d)", printed(host, "smtp")) == ["news 2"]

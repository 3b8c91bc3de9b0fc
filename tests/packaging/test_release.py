"""The last release's package and its tutorial's shop, upgraded while in use."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.docs.pages import write_files
from tests.packaging.box import HERE, SMTP
from tests.support.released import Released
from tests.support.waiting import eventually

# The application has its own copy of the released library, which the upgrade leaves alone.
PYTHON = "/srv/library/bin/python"
RUNNING = "select count(*) from queued.jobs where state = 'running'"
UNFINISHED = "select count(*) from queued.jobs where finished_at is null"


@pytest.fixture
def release(tmp_path):
    """The release's source, with its package in dist/ and its tutorial's files in shop/."""
    Released(tmp_path, paths=["."])
    (tmp_path / ".venv").symlink_to(Path(__file__).parents[2] / ".venv")
    subprocess.run([tmp_path / "packaging/build-deb"], check=True)
    write_files(tmp_path / "docs/tutorial.md", tmp_path / "shop")
    return tmp_path


def open_shop(host, release):
    host.put(next(release.glob("dist/*.deb")), "/root/released.deb")
    host.ok("dpkg -i /root/released.deb; cp -a /usr/lib/queued /srv/library")
    host.put(release / "shop/shop.py", "/srv/shop/shop.py")
    host.put(HERE / "producer.py", "/srv/producer.py")
    config = (release / "shop/queued.toml").read_text()
    host.write(
        "/etc/queued/conf.d/shop.toml",
        re.sub(r"(?m)^call = .*$", r'\g<0>\ndirectory = "/srv/shop"', config),
    )
    host.drop_in("ReadWritePaths=/srv/shop")
    host.ok(f"""
        chown queued /srv/shop
        (echo sku,price; seq -f 'A%.0f,9.90' 2500) > /srv/shop/products.csv
        systemd-run --unit smtp {SMTP}
        systemctl start queued queued-web
        systemd-run --unit producer --uid queued --remain-after-exit {PYTHON} /srv/producer.py""")


def printed(host, unit):
    return host.ok(f"journalctl --sync; journalctl -q -o cat _SYSTEMD_UNIT={unit}.service")


@pytest.mark.timeout(600)  # it builds a package
def test_the_released_shop_is_upgraded_under_load_and_loses_nothing(release, host):
    open_shop(host, release)
    host.until(lambda: "Subject: order" in printed(host, "smtp"), "the first mail")
    host.ok("systemctl kill -s STOP smtp")  # holds mail jobs in flight
    host.until(lambda: host.sql(RUNNING) != "0", "a running job")
    host.ok("systemd-run --unit upgrade --remain-after-exit dpkg -i /root/queued.deb")
    host.event("daemon.stopping")
    assert host.sql(RUNNING) != "0"
    waiting = host.enqueue("import-products", {"path": "products.csv"})
    host.ok("systemctl kill -s CONT smtp")
    eventually(lambda: host.show("SubState", "upgrade") != "running", "dpkg", timeout=120)
    assert host.show("SubState", "upgrade") == "exited", printed(host, "upgrade")
    assert host.ok("systemctl is-active queued queued-web").split() == ["active", "active"]
    assert host.sql("select to_regclass('queued.pending') is not null") == "t"

    before = len(printed(host, "producer").split())
    host.until(lambda: len(printed(host, "producer").split()) > before, "an enqueue")
    host.ok("touch /srv/shop/stop")
    host.until(lambda: host.show("SubState", "producer") != "running", "the producer's end")
    assert host.show("SubState", "producer") == "exited", printed(host, "producer")

    assert host.wait(waiting)["message"] == "Imported 2500 products"
    report = "import queued; c = queued.Client(); c.wait(c.enqueue('nightly-report'), timeout=30)"
    host.ok(f'cd /; runuser -u queued -- {PYTHON} -c "{report}"')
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

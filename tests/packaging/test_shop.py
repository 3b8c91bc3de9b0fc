"""The tutorial's shop, deployed as its last section says."""

import json

from tests.docs.pages import DOCS, write_files
from tests.packaging.box import SMTP


def test_the_tutorials_shop_mails_imports_and_reports(box, tmp_path):
    write_files(DOCS / "python.md", tmp_path)
    config = (tmp_path / "queued.toml").read_text()
    box.put(tmp_path / "shop.py", "/srv/app/shop.py")
    box.write(
        "/etc/queued/queued.toml",
        config.replace("[defaults]\n", '[defaults]\ndirectory = "/srv/app"\n'),
    )
    box.drop_in("ReadWritePaths=/srv/app")
    try:
        box.ok(f"""
            chown queued /srv/app
            (echo sku,price; seq -f 'A%.0f,9.90' 5000000) > /srv/app/large.csv
            head -n 2501 /srv/app/large.csv > /srv/app/small.csv
            systemd-run --unit smtp --collect {SMTP}
            systemctl start queued""")

        large = box.enqueue("shop.import_products", {"path": "large.csv"})
        box.until(lambda: box.job(large)["percent"], "progress")
        box.sql(f"select queued.cancel({large})")
        job = box.wait(large)
        assert job["state"] == "cancelled" and job["percent"] < 100

        box.ok("rm /srv/app/shop.db")
        assert box.perform("shop.import_products", {"path": "small.csv"})["result"] == 2500
        assert json.loads(box.ok("queued schedules --json"))[0]["name"] == "nightly"
        box.ok("systemctl stop queued")
        box.sql("update queued.schedule set last_slot = last_slot - interval '2 days'")
        box.ok("systemctl start queued")
        report = box.wait(box.event("schedule.fired")["job_id"])
        assert box.wait(report["result"])["state"] == "completed"
        box.until(lambda: "Subject: 2500 products" in box.ok("journalctl -u smtp"), "the mail")
    finally:
        box.run(": > /etc/queued/queued.toml; systemctl stop smtp")

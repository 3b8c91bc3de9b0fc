"""Runs the manual's PHP and JavaScript, with the folder of `queued helpers` as the package's."""

import re
import shutil
import subprocess

from tests.docs.pages import DOCS, blocks

PROGRAM = re.compile(
    r"^```(?:php|js)\n((?:<\?php )?// (?:/srv/site/)?(\S+)\n.*?)^```$", re.M | re.S
)
SITE = """<?php
function send_mail($to) { return file_put_contents('sent', $to); }
function delete_old_sessions() { return 3; }
"""


def write_programs(app, *pages):
    helpers = app.cli("helpers").stdout.strip()
    for page in pages:
        for text, name in PROGRAM.findall((DOCS / page).read_text()):
            text = text.replace("/usr/share/queued", helpers)
            app.write(name, text.replace("dbname=queued", app.dsn.replace("'", r"\'")))


def config(page, containing):
    return next(b.text for b in blocks(DOCS / page) if containing in b.text)


def test_a_php_site_a_workflow_and_a_node_worker(app, client):
    write_programs(app, "php.md", "workflows.md")
    app.write("bootstrap.php", SITE)
    app.run(
        toml=config("php.md", "worker.php").replace("/srv/site", str(app.folder))
        + '[handlers.greet]\ncommand = ["node", "worker.mjs"]\npersistent = true\n'
        + '[handlers.checkout]\ncommand = ["php", "checkout.php"]\npersistent = true'
    )
    subprocess.run(["php", "signup.php"], cwd=app.folder, check=True)
    [mail] = client.jobs(name="send-mail")
    assert client.wait(mail.id, 30).message == "Sent"
    assert (app.folder / "sent").read_text() == "ana@example.com"
    assert client.wait(client.enqueue("clean-up"), 30).result == 3
    assert client.wait(client.enqueue("greet", {"name": "Ana"}), 30).result == "Hello, Ana"
    client.signal(checkout := client.enqueue("checkout"), "approval", {"by": "Ana"})
    assert client.wait(checkout, 30).result == "Ana approved 9.50"


def test_piecesphp_handlers_run_unchanged(app, client):
    write_programs(app, "php.md")
    shutil.copy(DOCS.parent / "tests/support/languages/pieces.php", app.folder / "index.php")
    app.run(toml=config("php.md", "index.php"))

    def run(do, value=None):
        job_id = client.enqueue("send-mail", {"do": do, "with": value})
        return app.until(lambda: (j := client.get(job_id)).history and j.state != "running" and j)

    done = run("respond", {"message": "Sent", "data": {"n": 1}})
    assert (done.state, done.message, done.result) == ("completed", "Sent", {"n": 1})
    assert run("array", {}).message == "array"
    refused = run("respond", {"success": False, "message": "No address"})
    assert (refused.state, refused.message) == ("failed", "No address")
    for success, attempts in ((True, 0), (False, 1)):
        job = run("respond", {"success": success, "retry": True, "delay": 7})
        assert (job.state, job.attempts) == ("pending", attempts)
        assert round((job.run_at - job.created_at).total_seconds() / 60) == 7
    thrown = run("throw")
    assert (thrown.state, thrown.message, thrown.result) == ("failed", "The job failed.", None)
    assert "secret" in thrown.last_error

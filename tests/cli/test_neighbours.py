"""What commands say about the daemons that are running."""

import signal

from queued.store.reports.conflicts import conflicts
from tests.cli.shell import Shell

SCHEDULE = '[schedules.nightly]\nhandler = "ok"\ncron = "0 {} * * *"\n'


def test_ping_and_enqueue_report_on_the_daemon(shell):
    assert "No daemon" in shell.fails("ping", 1)
    with shell.started("run") as daemon:
        assert f"pid {daemon.pid}" in shell.ok("ping")
        misspelt = shell.run("enqueue bom --delay 90")
        assert 'no daemon serves "bom": did you mean "boom"?' in misspelt.stderr
        assert 'did you mean "boom"?' in shell.run("schedules add s bom --cron @yearly").stderr
        job = shell.client.get(int(misspelt.stdout))
        assert (job.run_at - job.created_at).total_seconds() == 90
        assert shell.run("enqueue ok --wait --timeout 30").stderr.startswith("Job 2 completed")
        daemon.send_signal(signal.SIGSTOP)
        try:
            assert "did not answer" in shell.fails("ping --timeout 0.05", 1)
        finally:
            daemon.send_signal(signal.SIGCONT)


def test_a_name_with_two_definitions_is_reported_unless_a_deploy_explains_it(shell, tmp_path, dsn):
    (tmp_path / "other").mkdir()
    other = Shell(tmp_path / "other", dsn)
    (other.folder / "blog.py").write_text("def ok(payload): ...")
    other.add_config('[daemon]\nstate_dir = "state"\n[handlers.ok]\ncall = "blog:ok"\n')
    other.add_config(SCHEDULE.format(3))
    shell.add_config(SCHEDULE.format(2))
    with shell.started("run"), other.started("run") as second:
        warning = next(line for line in second.stdout if "daemon.name_conflict" in line)
        assert "blog:ok" in warning and "tasks:ok" in warning
        report = shell.run("doctor").stdout
        assert 'handler "ok" has two' in report and 'schedule "nightly" has two' in report

        def names():
            return [each.name for each in shell.client.session.perform(conflicts())]

        shell.sql("""update queued.daemon set calls = '{"ok": "tasks:new"}'
            where calls ->> 'ok' = 'blog:ok'""")
        assert names() == []
        shell.sql("update queued.daemon set defined_at = now() - interval '16 min'")
        assert names() == ["ok", "nightly"]

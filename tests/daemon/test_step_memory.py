"""The supervisor passes steps on in pages, so its memory does not grow with them."""

from pathlib import Path

import pytest

JOBS = 12


def peak_mib(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@pytest.mark.slow
def test_ten_times_the_steps_take_no_more_memory(app, client, sql):
    app.write("hoards.py", (Path(__file__).parents[1] / "support/hoards.py").read_text())
    daemon = app.run(daemon='tasks = ["hoards"]', toml=f"[queues.default]\nconcurrency = {JOBS}")
    peaks = []
    for megabytes in (3, 30):
        ids = client.enqueue_many("hoard", [{"megabytes": megabytes}] * JOBS)
        app.until(
            lambda: sql("select count(waits_for) from queued.job_state") == [(JOBS,)], timeout=120
        )
        for job_id in ids:
            client.signal(job_id, "go")
        assert [client.wait(each, 120).result for each in ids] == [megabytes * 1_000_000] * JOBS
        peaks.append(peak_mib(daemon))
    assert peaks[1] - peaks[0] < 60  # The second round has 324 MB more.

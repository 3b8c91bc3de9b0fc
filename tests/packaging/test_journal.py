import json


def test_every_line_is_json_and_filters_find_failures_and_one_job(service):
    service.perform("talk", 2)
    failed = service.perform("boom")["id"]
    service.ok("systemctl reload queued; systemctl restart queued")
    service.event("daemon.stopping")

    lines = service.ok("journalctl -t queued -o cat").splitlines()
    assert all({"timestamp", "level", "event"} <= json.loads(line).keys() for line in lines)
    assert [each["event"] for each in service.events("-p", "err")] == ["job.failed"]
    story = [json.loads(each["MESSAGE"]) for each in service.journal(f"QUEUED_JOB_ID={failed}")]
    assert [each["event"] for each in story] == ["job.started", "job.output", "job.failed"]
    assert story[1]["line"] == "about to fail"


def test_a_stalled_journald_stalls_nothing_else(box):
    box.drop_in("WatchdogSec=3s")
    box.ok("systemctl start queued; systemctl kill -s STOP systemd-journald")
    try:
        # Far more than its socket holds.
        jobs = [box.perform("talk", 150) for _ in range(8)]
        box.ok("sleep 4")  # past the watchdog's limit
        jobs.append(box.perform("echo"))
    finally:
        box.ok("systemctl kill -s CONT systemd-journald")
    assert {job["state"] for job in jobs} == {"completed"}
    box.event("job.completed", job_id=jobs[-1]["id"])
    assert box.show("NRestarts") == "0"


def test_the_log_goes_on_after_a_restart_of_journald(service):
    service.ok("systemctl restart systemd-journald")
    service.event("job.completed", job_id=service.perform("echo")["id"])

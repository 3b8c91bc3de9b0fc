"""The server among real neighbours: nginx with TLS, Prometheus's rules, and several daemons."""

import json
import re
import shutil
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support.waiting import eventually
from tests.web.server import enqueue, scrape

MANUAL = (Path(__file__).parents[2] / "docs/http.md").read_text()
NGINX = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; scgi_temp_path scgi; uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        {documented}
        location = /bare/metrics {{ proxy_pass {upstream}/metrics; }}
    }}
}}
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def documented(language, start):
    return re.search(rf"```{language}\n({start}.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def proxy(server, tmp_path):
    """A client of nginx, which has the manual's configuration."""
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=queue"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"),
        cwd=tmp_path,
    )
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    location = documented("nginx", "location").replace("http://127.0.0.1:8470", server.url)
    config = tmp_path / "nginx.conf"
    config.write_text(NGINX.format(port=port, documented=location, upstream=server.url))
    trust = ssl.create_default_context(cafile=tmp_path / "cert.pem")
    with (
        subprocess.Popen(["nginx", "-p", tmp_path, "-c", config, "-e", "stderr"]) as nginx,
        httpx.Client(
            base_url=f"https://127.0.0.1:{port}", verify=trust, trust_env=False, timeout=30
        ) as client,
    ):
        try:
            eventually(lambda: nginx.poll() is not None or (tmp_path / "nginx.pid").exists())
            assert nginx.poll() is None
            yield client
        finally:
            nginx.terminate()


def test_behind_nginx_metrics_need_a_token_and_the_cookie_is_secure(server, proxy):
    token = {"Authorization": f"Bearer {server.token('prometheus', 'metrics')}"}
    for path in ("/metrics", "/bare/metrics"):
        assert proxy.get(path).status_code == 401
        assert "queued_daemons 0" in proxy.get(path, headers=token).text
    welcome = proxy.post("/login", data={"token": server.token("root", "operator")})
    assert "Secure" in welcome.headers["set-cookie"]
    assert "No daemon is running" in proxy.get(welcome.headers["location"]).text


def test_nginx_passes_a_large_job_and_each_event_at_once(server, proxy, client):
    proxy.headers["Authorization"] = f"Bearer {server.token('ana')}"
    enqueue(proxy, payload="x" * 2_000_000)
    job_id = enqueue(proxy)
    path = proxy.post(f"/api/jobs/{job_id}/events/address").json()["path"]
    del proxy.headers["Authorization"]
    with proxy.stream("GET", path) as stream:
        events = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        assert next(events)["state"] == "pending"
        client.cancel(job_id)
        assert [event["state"] for event in events] == ["cancelled"]


def test_the_documented_alerts_pass_their_rule_tests(tmp_path):
    rules = documented("yaml", "groups:")
    (tmp_path / "rules.yml").write_text(rules)
    tests = Path(shutil.copy(Path(__file__).with_name("alert_tests.yml"), tmp_path))
    alerts = set(re.findall(r"alert: (\w+)", rules))
    assert alerts == set(re.findall(r"alertname: (\w+)", tests.read_text()))
    run("promtool", "test", "rules", tests)


def test_everything_reports_the_one_daemon_that_goes_silent(server, operator, app, client):
    app.configure("work", daemon='stale_after = "20s"')
    daemons = [app.start() for _ in range(3)]

    def states():
        figures = scrape(operator).items()
        return sorted(
            key[-1] for key, value in figures if key[0] == "queued_daemon_state" and value
        )

    eventually(lambda: states() == ["alive"] * 3, story=states)
    run("promtool", "check", "metrics", input=operator.get("/metrics").text)
    daemons[0].signal(signal.SIGSTOP)
    eventually(lambda: states() == ["alive", "alive", "late"], story=states)
    assert 'headline warn">Late heartbeat' in operator.get("/").text
    assert operator.get("/daemons").text.count("late heartbeat") == 1
    assert app.cli("status").stdout.count("(late)") == 1
    assert f"(pid {daemons[0].pid}) has a late heartbeat" in app.cli("doctor").stdout
    assert client.wait(client.enqueue("work")).state == "completed"
    eventually(lambda: states() == ["alive"] * 2, story=states)
    assert "Keeping up" in operator.get("/").text


def test_a_daemon_that_waits_for_a_long_job_is_stopping(operator, app, client):
    daemon = app.run("work")
    job_id = client.enqueue("work", {"gate": "gate"})
    eventually(lambda: client.get(job_id).state == "running")
    daemon.signal(signal.SIGTERM)
    eventually(lambda: 'headline bad">A daemon is stopping' in operator.get("/").text)
    assert "(stopping)" in app.cli("status").stdout
    app.write("gate", "")
    assert daemon.wait() == 0
    assert "No daemon is running" in operator.get("/").text

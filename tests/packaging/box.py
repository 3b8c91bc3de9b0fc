"""A container with a real systemd, journald and PostgreSQL, as its administrator sees it."""

import json
import shlex
import subprocess
import textwrap
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import eventually

HERE = Path(__file__).parent
CONFIG = "/etc/queued/queued.toml"
SMTP = "python3 -u -W ignore -m smtpd -n -c DebuggingServer localhost:8025"
APP = """
[daemon]
python_path = ["/srv/app"]

[handlers]
echo.call = "tasks:echo"
talk.call = "tasks:talk"
boom.call = "tasks:boom"
gated.call = "tasks:gated"
version.call = "tasks:version"
write.call = "tasks:write"
chain.call = "tasks:chain"
whoami.call = "tasks:whoami"
"""


def script(*arguments, **options):
    return subprocess.run([HERE / "systemd-box", *arguments], text=True, **options)


@contextmanager
def booted():
    script("down", check=True)  # after a run that was killed
    script("up", check=True)
    try:
        box = Box()
        box.until(lambda: box.run("pg_isready").returncode == 0, "PostgreSQL")
        yield box
    finally:
        script("down", check=True)


class Box:
    cursor = None

    def run(self, command, input=""):
        """The result's stdout has stderr in it too."""
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return script("run", "bash", "-eo", "pipefail", "-c", command, input=input, **output)

    def ok(self, command, input=""):
        result = self.run(command, input)
        assert result.returncode == 0, f"{command}\n{result.stdout}\n{self.story()}"
        return result.stdout.strip()

    def fails(self, command):
        result = self.run(command)
        assert result.returncode != 0, f"{command}\n{result.stdout}"
        return result.stdout

    def put(self, source, target):
        script("put", source, target, check=True)

    def write(self, path, text):
        self.ok(f"install -D -m 644 /dev/stdin {path}", textwrap.dedent(text))

    def deploy(self, folder="/srv/app"):
        self.put(HERE / "tasks.py", f"{folder}/tasks.py")

    def drop_in(self, *lines, unit="queued", name="test"):
        self.write(
            f"/etc/systemd/system/{unit}.service.d/{name}.conf", "\n".join(["[Service]", *lines])
        )
        self.ok("systemctl daemon-reload")

    def show(self, name, unit="queued"):
        return self.ok(f"systemctl show --value -p {name} {unit}")

    def sql(self, statement, database="queued"):
        return self.ok(f"cd /; runuser -u postgres -- psql -XqAt {database}", statement)

    def enqueue(self, name, payload=None):
        quoted = json.dumps(payload).replace("'", "''")
        return int(self.sql(f"select queued.enqueue('{name}', '{quoted}')"))

    def job(self, job_id):
        return json.loads(self.sql(f"select to_json(jobs) from queued.jobs where id = {job_id}"))

    def wait(self, job_id):
        self.until(lambda: self.job(job_id)["finished_at"], f"the end of job {job_id}")
        return self.job(job_id)

    def perform(self, name, payload=None):
        return self.wait(self.enqueue(name, payload))

    def start_gated(self):
        """A job that runs until `open_gate`."""
        self.ok("rm -f /srv/app/gate")
        job_id = self.enqueue("gated")
        self.event("job.started", job_id=job_id)
        return job_id

    def open_gate(self):
        self.ok("touch /srv/app/gate")

    def mark_journal(self):
        """Later looks at the journal start here."""
        self.ok("logger mark; journalctl --sync")
        self.cursor = json.loads(self.ok("journalctl -n 1 -o json"))["__CURSOR"]

    def journal(self, *filters):
        after = [f"--cursor={self.cursor}"] if self.cursor else []
        command = shlex.join(["journalctl", "-q", "--all", "-o", "json", *after, *filters])
        return [json.loads(line) for line in self.run(command).stdout.splitlines()]

    def events(self, *filters, unit="queued"):
        """Fails on any line of ours that is not JSON."""
        entries = self.journal("-u", unit, *filters)
        return [json.loads(each["MESSAGE"]) for each in entries if each["_PID"] != "1"]

    def event(self, event, unit="queued", **fields):
        wanted = {"event": event, **fields}.items()
        found = self.until(
            lambda: [each for each in self.events(unit=unit) if wanted <= each.items()],
            f"{event} {fields}",
        )
        return found[-1]

    def story(self):
        return self.run("journalctl -n 30 -o cat | cut -c -1500").stdout

    def until(self, condition, what):
        return eventually(condition, what, story=self.story)

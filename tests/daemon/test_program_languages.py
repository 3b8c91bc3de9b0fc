"""Commands in other languages read their job's files, and fail with their own errors."""

import json

READERS = {
    "php": ["php", "-r", "echo file_get_contents(getenv($argv[1]));"],
    "node": ["node", "-e", "console.log(fs.readFileSync(process.env[process.argv[1]], 'utf8'))"],
    "ruby": ["ruby", "-e", "puts File.read(ENV[ARGV[0]])"],
    "perl": ["perl", "-e", "open(F, $ENV{$ARGV[0]}); print <F>"],
    "sh": ["sh", "-c", 'cat "$(printenv "$0")"'],
}
THROWERS = {
    "php": ["php", "-r", "throw new Exception(json_decode(fgets(STDIN)));"],
    "php-stdout": ["php", "-n", "-r", "throw new Exception(json_decode(fgets(STDIN)));"],
    "node": ["node", "-e", "throw new Error(JSON.parse(fs.readFileSync(0)))"],
    "node-text": ["node", "-e", "throw JSON.parse(fs.readFileSync(0))"],
    "ruby": ["ruby", "-rjson", "-e", "def run = raise(JSON.parse(STDIN.read))\nrun"],
}
ANSWER = ["sh", "-c", "jq -j . >&3"]


def tables(commands):
    return "".join(f"[handlers.{n}]\ncommand = {json.dumps(c)}\n" for n, c in commands.items())


def test_each_language_reads_the_files(app, client, sql):
    variables = ("QUEUED_STEPS_FILE", "QUEUED_RESULTS_FILE")
    commands = {f"{n}-{v}": [*command, v] for n, command in READERS.items() for v in variables}
    app.run("echo", toml=tables(commands))
    parent = client.enqueue("echo", 7)
    for name, job_id in {name: client.enqueue(name, after=[parent]) for name in commands}.items():
        assert client.wait(job_id, 30).state == "completed"
        [[text]] = sql(
            "select string_agg(text, '') from queued.job_output where job_id = %s", job_id
        )
        assert json.loads(text) == ({} if "STEPS" in name else {str(parent): 7}), name
    assert not list(app.folder.rglob("input-*"))


def test_a_command_that_changes_its_steps_file_does_not_affect_the_next(app, client):
    script = 'jq -e ". == {}" "$QUEUED_STEPS_FILE" && echo 1 >"$QUEUED_STEPS_FILE"'
    app.run(toml=tables({"spoil": ["sh", "-c", script]}))
    assert [client.wait(client.enqueue("spoil"), 30).state for _ in range(2)] == ["completed"] * 2


def test_different_errors_are_different_causes(app, client):
    app.run(toml=tables(THROWERS))
    messages = ("The card was declined", "The mail server is down")
    ids = {client.enqueue(name, message): message for name in THROWERS for message in messages}
    for job_id, message in ids.items():
        job = client.wait(job_id, 30)
        assert message in job.last_error and message not in job.message, job.name
    assert len(json.loads(app.cli("jobs", "--by-error", "--json").stdout)) == len(ids)


def test_answers_that_php_sites_send(app, client):
    app.run(toml=tables({"answer": ANSWER}), defaults='backoff = "1h"')

    def send(line):
        job_id = client.enqueue("answer", line)
        return app.until(lambda: (j := client.get(job_id)).history and j.state != "running" and j)

    for success, minutes in ((False, 48), (True, 0.9)):
        line = {"success": success, "message": "SMTP down", "retry": True, "delay": 0, "data": []}
        job = send(json.dumps(line))
        assert job.state == "pending"
        assert minutes < (job.run_at - job.created_at).total_seconds() / 60 < 2 * minutes
    assert "it is blank" in send("\n").last_error
    assert send('{"success": true}\n\n').state == "completed"
    private = send('{"success": false, "retry": false, "error": "E: secret", "diagnostics": "at"}')
    assert (private.message, private.last_error) == ("The job failed.", "E: secret")
    waiting = send('{"wait_signal": "go"}')
    assert 'the signal "go"' in app.cli("show", waiting.id).stdout


def test_check_warns_of_a_script_that_does_not_exist(app):
    app.write("job.php", "<?php")
    app.configure(toml=tables({"gone": ["php", "nope.php"], "there": ["php", "job.php", "a.php"]}))
    checked = app.cli("check")
    assert (checked.returncode, checked.stderr.count("does not exist")) == (0, 1)
    assert "nope.php" in checked.stderr

"""A command that enqueues its successor under its own unique key, by the route that it is named."""

import os
import subprocess
import sys

import psycopg

import queued

if __name__ == "__main__" and (left := int(input())):
    name, payload = os.environ["QUEUED_JOB_NAME"], str(left - 1)
    command = [sys.executable, "-m", "queued", "enqueue", name, "--unique-key", "k"]
    if name == "cli":
        subprocess.run([*command, payload], check=True)
    elif name == "cli_file":
        subprocess.run([*command, "--from", "-"], input=payload, text=True, check=True)
    elif name == "client":
        queued.Client().enqueue(name, left - 1, unique_key="k")
    elif name == "sql":
        with psycopg.connect(sys.argv[1]) as connection:
            connection.execute(
                "select queued.enqueue(%s, %s::text, unique_key => 'k')", [name, payload]
            )
    else:
        with psycopg.connect(sys.argv[1], application_name="its own") as connection:
            connection.execute(
                "select queued.enqueue(%s, %s::text, unique_key => 'k',"
                " after => array[%s::bigint], run_if => 'all_finished')",
                [name, payload, os.environ["QUEUED_JOB_ID"]],
            )

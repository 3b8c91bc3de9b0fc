import os

import psycopg

import queued

with psycopg.connect(os.environ["QUEUED_DSN"]) as connection:
    connection.execute("insert into users values ('gil@example.com')")

welcomed = [job.payload["to"] for job in queued.Client().jobs(name="send-welcome")[::-1]]
assert welcomed == [f"{name}@example.com" for name in ("ana", "bo", "cy", "di", "ed", "flo", "gil")]

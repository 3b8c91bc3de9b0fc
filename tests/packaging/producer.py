"""Enqueues mail for the handler that its argument names, until /srv/shop/stop exists.

It uses SQL and the library in turn, and prints each id. Any error ends it.
"""

import os
import sys
import time

import psycopg

import queued

HANDLER = sys.argv[1]
ENQUEUE = "select queued.enqueue(%s, jsonb_build_object('to', %s::text, 'subject', %s::text))"

with psycopg.connect("dbname=queued", autocommit=True) as connection, queued.Client() as client:
    number = 0
    while not os.path.exists("/srv/shop/stop"):
        number += 1
        mail = {"to": "ana@example.com", "subject": f"order {number}"}
        if number % 2:
            # Prepared, as an application's pool would have it when the schema changes.
            [job_id] = connection.execute(
                ENQUEUE, [HANDLER, *mail.values()], prepare=True
            ).fetchone()
        else:
            job_id = client.enqueue(HANDLER, mail)
        print(job_id, flush=True)
        time.sleep(0.05)

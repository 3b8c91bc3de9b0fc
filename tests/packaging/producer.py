"""Enqueues mail through SQL until /srv/shop/stop exists. Any error ends it."""

import os
import time

import psycopg

ENQUEUE = """select queued.enqueue(
    'send-mail', jsonb_build_object('to', 'ana@example.com', 'subject', 'order ' || %s::int))"""

with psycopg.connect("dbname=queued", autocommit=True) as connection:
    number = 0
    while not os.path.exists("/srv/shop/stop"):
        number += 1
        # Prepared, as an application's pool would have it when the schema changes.
        print(connection.execute(ENQUEUE, [number], prepare=True).fetchall()[0][0], flush=True)
        time.sleep(0.05)

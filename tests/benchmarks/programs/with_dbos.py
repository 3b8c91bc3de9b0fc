"""Prints the seconds that DBOS takes for workflows that run at once: with_dbos.py JOBS STEPS"""

import os
import sys
import time
from urllib.parse import urlencode

from dbos import DBOS
from psycopg.conninfo import conninfo_to_dict


@DBOS.step()
def step(number):
    return number


@DBOS.workflow()
def workflow(steps):
    return sum(step(number) for number in range(steps))


def launch():
    parts = conninfo_to_dict(os.environ["QUEUED_DSN"])
    url = f"postgresql://{parts.pop('user')}@localhost/{parts.pop('dbname')}?{urlencode(parts)}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()


def main(jobs, steps):
    launch()
    for count in (100, steps):  # The first round is the warm-up.
        began = time.monotonic()
        for handle in [DBOS.start_workflow(workflow, count) for _ in range(jobs)]:
            assert handle.get_result() == sum(range(count))
        seconds = time.monotonic() - began
    DBOS.destroy()
    print(seconds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""The site on Celery's prefork pool: django_site_with_celery.py work OPTIONS | TASK JOBS"""

import os
import sys

import django_site
from celery import Celery

app = Celery("bench", broker=f"redis+socket://{os.environ['BENCH_REDIS']}")


def main(mode, *arguments):
    if mode == "work":
        django_site.setup()
        for task in (django_site.hold, django_site.once):
            app.task(name=task.__name__)(task)
        app.worker_main(["worker", "--pool=prefork", "--loglevel=info", *arguments])
    else:
        for _ in range(int(arguments[0])):
            app.send_task(mode)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What converting a task's arguments costs."""

from functools import partial
from uuid import UUID

from . import daemon
from .plan import Row, Section, Target

PLAIN = "a plain handler"


def _payload(n):
    return {"order": str(UUID(int=n)), "total": f"{n}.50", "copy_to": "ana@example.com"}


def drain(config, settings, lab):
    with lab.trial() as trial:
        daemon.install(trial, config, **settings)
        daemon.start(trial)
        fill = partial(daemon.enqueue, name="invoice", payload=_payload)
        return daemon.drain_warm(trial, lab.scaled(200_000), fill)


SECTIONS = [
    Section(
        "tasks",
        "No-op jobs whose payload is a UUID, a Decimal and a string. Timed as in `shapes`.",
        [
            Row(PLAIN, partial(drain, daemon.handler("invoice", "noop"), {})),
            Row(
                "a task with three typed arguments",
                partial(drain, "", {"tasks": ["typed_tasks"]}),
                (Target("jobs/s", 0.7, PLAIN),),
            ),
        ],
        PLAIN,
    )
]

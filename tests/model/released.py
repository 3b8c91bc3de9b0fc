"""Runs the model against the release with schema 2, to show that it finds that release's faults.

`python -m tests.model.released` takes the options of `python -m tests.model`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.released import Released


def run_on_release(*arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        release = Released(Path(folder), version=2)
        paths = f"{release.folder}{os.pathsep}{Path(__file__).parents[2]}"
        start = "from tests.model.released import compare; compare()"
        command = [sys.executable, "-P", "-c", start, *arguments]
        return subprocess.run(command, env={**os.environ, "PYTHONPATH": paths}, **options)


def compare():
    """It runs in a process in which `queued` is the release."""
    from queued.store.queue import bulk, steps
    from tests.model.__main__ import main
    from tests.model.system import System

    class ReleasedSystem(System):
        has_workflows = False
        has_timed_pauses = False
        has_limits = False
        missing_options = ("queue", "unique_for")
        missing_steps = ("reschedule", "cancel_in_transaction")
        bookkeeping = (*System.bookkeeping[:-5], "unique_lock", "dependant_retry")
        upkeep = (
            "select queued.cancel_expired(1000), queued.promote(1000), (queued.unblock(1000)).done"
        )

        def store_step(self, job_id, name):
            step = steps.Step(len(self._perform(steps.load(job_id))), name)
            self._perform(steps.store([steps.NewStep(job_id, self._running[job_id][0], step)]))

        def retry_many(self, ids):
            answers = self.client.session.perform(bulk.retry(ids, None, [0] * len(ids)))
            return [each.retried_as for each in answers]

    main(ReleasedSystem)


if __name__ == "__main__":
    sys.exit(run_on_release(*sys.argv[1:]).returncode)

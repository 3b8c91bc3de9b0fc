"""`job.enqueue` in a real worker."""

import shutil
from pathlib import Path

from queued.options import OPTIONS
from tests.web.test_enqueue_options import CASES, PARENT, plain


def test_every_option_reaches_the_job(app, client, sql):
    shutil.copy(Path(__file__).parents[1] / "support/enqueuing.py", app.folder)
    app.run(toml='[handlers.enqueue]\ncall = "enqueuing:enqueue"')
    parent = client.enqueue("parent")
    for option in OPTIONS:
        value, condition = CASES[option]
        value = [parent] if value is PARENT else plain(value)
        job = client.wait(client.enqueue("enqueue", ["child", option, value]), 30)
        assert sql(f"select id from queued.jobs where {condition}") == [(job.result,)], option

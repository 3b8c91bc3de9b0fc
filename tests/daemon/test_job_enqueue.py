"""`job.enqueue` in a real worker."""

import shutil
from pathlib import Path

from queued.model.options import OPTIONS
from tests.web.test_enqueue_options import CASES, NEEDS, PARENT, plain


def test_every_option_reaches_the_job(app, client, sql):
    shutil.copy(Path(__file__).parents[1] / "support/enqueuing.py", app.folder)
    app.run(toml='[handlers.enqueue]\ncall = "enqueuing:enqueue"')
    parent = client.enqueue("parent")
    for option in OPTIONS:
        value, condition = CASES[option]
        given = {option: value, **NEEDS.get(option, {})}
        options = {k: [parent] if v is PARENT else plain(v) for k, v in given.items()}
        job = client.wait(client.enqueue("enqueue", options), 30)
        newest = sql(f"select max(id) from queued.jobs where name = 'child' and {condition}")
        assert newest == [(job.result,)], option
        assert job.state == "completed"

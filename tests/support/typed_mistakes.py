"""Tasks whose settings the daemon must refuse."""

import queued


@queued.task(max_atempts=2, timeout="soon", queue="nowhere", call="os:getcwd")
def misspelt() -> None:
    pass


@queued.task(name="twin")
def first() -> None:
    pass


@queued.task(name="twin")
def second() -> None:
    pass

"""Runs a page's Python and SQL blocks in order: `python -m tests.docs.session PAGE`."""

import ast
import asyncio
import inspect
import os
import sys
from pathlib import Path

import psycopg

from tests.docs.pages import blocks


def main(page):
    scope = {"__name__": "__main__"}
    loop = asyncio.new_event_loop()

    def run(text, path, line=1):
        code = compile("\n" * (line - 1) + text, path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(value := eval(code, scope)):
            loop.run_until_complete(value)

    def run_file(path):
        if path.exists():
            run(path.read_text(), path)

    run_file(Path("before.py"))
    with psycopg.connect(os.environ["QUEUED_DSN"], autocommit=True) as connection:
        for block in blocks(page):
            if block.language == "sql":
                print(f"{page}:{block.line}", flush=True)
                connection.execute(block.text)
            elif block.language == "python" and not block.file:
                run(block.text, page, block.line)
    run_file(Path("after.py"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

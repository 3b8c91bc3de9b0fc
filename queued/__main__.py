import sys

# `python -m` puts the working directory first, where a `queue.py` would replace the real one.
if not sys.flags.safe_path:
    del sys.path[0]

from queued.cli import main

main(prog_name="queued")

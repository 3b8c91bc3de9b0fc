"""Compares queued with a model of its manual, under random operations."""

import argparse
import random
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from queued.devdb import PrivatePostgres
from tests.model.run import mismatch_in, shortened
from tests.model.system import System
from tests.support.database import install_schema


def main(system_type=System):
    parser = argparse.ArgumentParser("python -m tests.model", description=__doc__)
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="of the first run"
    )
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--steps", type=int, default=120, help="in each run")
    parser.add_argument("--mismatches", type=int, default=1, help="after which to stop")
    parser.add_argument("--whole", action="store_true", help="Do not shorten a failing run.")
    parser.add_argument(
        "--unchecked",
        nargs="+",
        default=(),
        help="what handlers see, such as run_at or results, if its fault hides others",
    )
    given = parser.parse_args()
    print(
        f"The model: {given.runs} runs of {given.steps} steps, from seed {given.seed}.", flush=True
    )
    found = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        PrivatePostgres(Path(folder), {"fsync": "off"}) as server,
    ):
        install_schema(server.dsn)
        with closing(system_type(server.dsn)) as system:
            system.unchecked = given.unchecked
            for seed in range(given.seed, given.seed + given.runs):
                if story := mismatch_in(system, seed, range(given.steps)):
                    story = story if given.whole else shortened(system, seed, range(given.steps))
                    print(f"\nSeed {seed}:", *story, sep="\n  ", flush=True)
                    if (found := found + 1) == given.mismatches:
                        break
    print(f"\n{found} of {seed - given.seed + 1} runs disagreed with the model.")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()

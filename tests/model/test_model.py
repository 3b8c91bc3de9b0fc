"""Random operations leave the queue as a model of the manual says, with no job stuck."""

from contextlib import closing

import pytest

from tests.model.run import mismatch_in, shortened
from tests.model.system import System


def test_the_queue_agrees_with_the_model(dsn):
    steps = range(100)
    with closing(System(dsn)) as system:
        for seed in range(36):
            if mismatch_in(system, seed, steps):
                pytest.fail("\n".join([f"Seed {seed}:", *shortened(system, seed, steps)]))

"""The examples in the last release's manual, run on today's code by that release's own tests."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.released import Released

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    "tests/docs/test_pages.py",
    "tests/docs/test_examples.py",
    "tests/integrations/test_django.py::test_the_manuals_examples_work",
]


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_released_examples_work_unchanged(tmp_path):
    Released(tmp_path, paths=["README.md", "docs", "tests", "pyproject.toml"], version=2)
    for name in "queued", "build":
        (tmp_path / name).symlink_to(ROOT / name)
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-n", "3", *EXAMPLES], cwd=tmp_path, check=True
    )

"""The plugin under the pytest that long-term distributions ship."""

import os
import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("private", ["false", "true"])
def test_the_plugin_works_in_pytest_6_2(tmp_path, private):
    packages = tmp_path / "packages"
    install = [sys.executable, "-m", "pip", "install", "-q", "--target", packages, "pytest==6.2.5"]
    subprocess.run(install, check=True, env=os.environ | {"PIP_CONSTRAINT": ""})
    (tmp_path / "pytest.ini").write_text(f"[pytest]\nqueued_private = {private}\n")
    (tmp_path / "test_shop.py").write_text(
        "import pytest, queued\n"
        "def test_unrelated():\n"
        "    assert pytest.__version__ == '6.2.5'\n"
        "def test_queue(private_queue):\n"
        "    assert queued.Client().enqueue('a') == private_queue.assert_enqueued('a').id\n"
    )
    arguments = ["-p", "queued.testing.plugin", "--assert=plain", "test_shop.py"]
    subprocess.run(
        [sys.executable, "-m", "pytest", *arguments],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(packages), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        check=True,
    )

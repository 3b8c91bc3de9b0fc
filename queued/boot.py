"""Starts a module of this very copy of queued in any interpreter: `python boot.py MODULE ARGS`.

The package is loaded by its path, so neither its neighbours in site-packages nor another version
that the application has installed come into play.
"""

import importlib.util
import os
import sys

# multiprocessing runs this file again, under the second name, in each child that it spawns.
if __name__ in ("__main__", "__mp_main__"):
    package = os.path.dirname(os.path.abspath(__file__))
    # Left on the path, this folder would offer our `django` and `logs` in place of the user's.
    sys.path[:] = [entry for entry in sys.path if entry not in (package, os.path.realpath(package))]
    spec = importlib.util.spec_from_file_location("queued", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    sys.modules["queued"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["queued"])

if __name__ == "__main__":
    importlib.import_module(sys.argv[1]).main(*sys.argv[2:])

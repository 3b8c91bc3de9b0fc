"""Explains why the application's code does not load."""

from __future__ import annotations

from queued.errors import ConfigError
from queued.system import sandbox
from queued.worker import responses


def load_problem(error: BaseException, folders: list[str], hidden: dict[str, str]) -> str:
    """Says why an import failed. `hidden` is what `imports.add_folders` has returned."""
    return ". ".join([explain(error, folders), *clashes(hidden)])


def clashes(hidden: dict[str, str]) -> list[str]:
    return [
        f"The file {path} cannot be imported, because queued uses another module {name}. Rename it"
        for name, path in sorted(hidden.items())
    ]


def explain(error: BaseException, folders: list[str]) -> str:
    if isinstance(error, ConfigError):
        return str(error)
    places = [
        line.strip()
        for line in responses.explain(error).splitlines()
        if line.startswith("  File ") and "importlib" not in line
    ]
    problem = responses.describe(error) + (f" ({places[-1]})" if places else "")
    missing = isinstance(error, ModuleNotFoundError)
    hint = sandbox.for_code(*folders) if missing else sandbox.for_exception(error)
    return f"{problem}.{hint}".removesuffix(".") if hint else problem

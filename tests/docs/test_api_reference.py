"""docs/api.md, and the docstrings from which it is generated."""

import inspect

from tools.api_reference import PAGE, members, render, sections


def test_the_page_is_current():
    assert PAGE.read_text() == render(), "Run `python -m tools.api_reference`."


def test_every_public_class_function_and_method_has_a_docstring():
    entries = [entry for section in sections().values() for entry in section]
    public = {entry.__name__: entry for entry in entries}
    for owner in filter(inspect.isclass, entries):
        public |= {f"{owner.__name__}.{name}": member for name, member in members(owner)}
    assert "AsyncClient.as_owner" in public
    # A dataclass or a named tuple without a docstring gets its signature as one.
    assert not [
        name
        for name, each in public.items()
        if not each.__doc__ or each.__doc__.startswith(f"{name}(")
    ]

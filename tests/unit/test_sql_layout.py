"""The SQL can be read from top to bottom."""

import re

from queued.store.admin import definitions


def test_each_definition_uses_only_those_before_it():
    names = [each.name for each in definitions.current()]
    assert len(names) == len(set(names))
    for place, each in enumerate(definitions.current()):
        code = re.sub(r"--.*|'queued\.\w+'|create trigger[^;]*;", "", each.sql)
        code = re.sub(r"create constraint trigger[^;]*;", "", code)
        used = re.findall(r"queued\.(\w+)", code)[1:]  # The first is its own name.
        assert not set(used) & set(names[place:]), each.name

import pytest

from tests.cli.shell import Shell


@pytest.fixture
def shell(tmp_path, dsn):
    shell = Shell(tmp_path, dsn)
    shell.write_project()
    with shell.client:
        yield shell

import pytest

from tests.chaos.proxy import Proxy
from tests.support.app import App


@pytest.fixture
def proxy(dsn):
    with Proxy(dsn) as proxy:
        yield proxy


@pytest.fixture
def far_app(tmp_path, proxy):
    """An application on another host, whose daemons reach the database through `proxy`."""
    with App(tmp_path / "far", proxy.dsn) as app:
        yield app

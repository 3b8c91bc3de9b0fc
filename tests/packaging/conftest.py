from pathlib import Path

import pytest

from tests.packaging.box import APP, CONFIG, booted, script


@pytest.fixture(scope="session")
def package():
    built = list((Path(__file__).parents[2] / "dist").glob("queued_*.deb"))
    assert len(built) == 1, "Run these tests with `make test-system`, which builds the package."
    return built[0]


@pytest.fixture
def host(package):
    """Like `fresh`, for one test alone."""
    with booted() as box:
        box.put(package, "/root/queued.deb")
        yield box


@pytest.fixture(scope="module")
def fresh(package):
    """A host that has never seen queued, with the package at /root/queued.deb."""
    with booted() as box:
        box.put(package, "/root/queued.deb")
        yield box


@pytest.fixture(scope="module")
def installed(fresh):
    fresh.ok("dpkg -i /root/queued.deb")
    return fresh


@pytest.fixture
def box(installed):
    """The package and an application, with the service stopped and no jobs."""
    installed.deploy()
    installed.write(CONFIG, APP)
    installed.mark_journal()
    yield installed
    installed.ok("""
        touch /srv/app/gate
        systemctl stop queued queued-web 'queued@*'
        rm -rf /srv/app /etc/systemd/system/queued*.d
        systemctl daemon-reload
        systemctl reset-failed
        systemctl start postgresql@15-main""")
    installed.sql(
        "truncate queued.job, queued.pending, queued.claimed, queued.outcome, queued.job_state,"
        " queued.unique_lock, queued.serial_line, queued.dependency, queued.recheck"
    )


@pytest.fixture
def service(box):
    box.ok("systemctl start queued")
    return box


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    """The first build downloads a Debian system, which no test's time limit should cover."""
    ours = Path(__file__).parent
    if not session.config.option.collectonly and any(i.path.parent == ours for i in session.items):
        script("build", check=True)

"""Installs the peers, and the programs that they need, under build/bench/ on first use."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "bench"

PYTHON_PEERS = (
    "pgqueuer==1.6.0",
    "asyncpg==0.32.0",
    "uvloop==0.24.0",
    "procrastinate==3.10.0",
    "psycopg[binary,pool]==3.3.11",
    "celery[redis]==5.7.0",
    "redis==8.2.1",
)
SITE_PACKAGES = (
    "Django==5.2.20",
    "wagtail==8.1.1",
    "pandas==3.1.2",
    "scikit-learn==1.9.1",
    "celery[redis]==5.7.0",
    "redis==8.2.1",
)
DBOS = "dbos==3.9.0"
GRAPHILE = "graphile-worker@0.18.0"
NODE = "nodejs=24"
FIRST_RELEASE = "f3ef71e"
LAST_RELEASE = "215895e"


@cache
def python():
    return _environment("python", PYTHON_PEERS)


@cache
def dbos_python():
    return _environment("dbos", (DBOS,))


@cache
def site_python():
    return _environment("django-site", SITE_PACKAGES)


@cache
def site():
    """The folder of the Django project that Wagtail generates."""
    folder, wagtail = BUILD / "newsroom", site_python().with_name("wagtail")
    _install(folder, SITE_PACKAGES, ["mkdir", folder], [wagtail, "start", folder.name, folder])
    return folder


def _environment(name, packages):
    folder = BUILD / name
    _install(
        folder,
        packages,
        [sys.executable, "-m", "venv", folder],
        [folder / "bin/python", "-m", "pip", "install", "--quiet", *packages],
    )
    return folder / "bin/python"


@cache
def node():
    found = shutil.which("node")
    if found and subprocess.check_output([found, "--version"], text=True).startswith("v24."):
        return Path(found)
    return _from_conda_forge("node", NODE)


@cache
def node_modules():
    folder = BUILD / "graphile"
    npm = [node(), node().with_name("npm"), "install", "--no-package-lock", "--prefix", folder]
    _install(folder, [GRAPHILE], [*npm, GRAPHILE])
    return folder / "node_modules"


@cache
def redis_server():
    return shutil.which("redis-server") or _from_conda_forge("redis-server", "redis-server")


@cache
def released(commit):
    """The folder that holds the queued package as it was at this commit."""
    folder = BUILD / f"queued-{commit}"
    archive = folder / "queued.tar"
    _install(
        folder,
        [f"queued {commit}"],
        ["mkdir", folder],
        ["git", "-C", ROOT, "archive", "--output", archive, commit, "queued"],
        ["tar", "--extract", "--file", archive, "--directory", folder],
    )
    return folder


def _from_conda_forge(program, package):
    folder = BUILD / program
    if not (folder / "bin" / program).exists() and not shutil.which("micromamba"):
        raise RuntimeError(f"Put {package} on the PATH, or micromamba, which can fetch it.")
    create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
    _install(folder, [package], [*create, "--prefix", folder, package])
    return folder / "bin" / program


def _install(folder, versions, *commands):
    """Run the commands, unless they have already succeeded for these versions."""
    receipt, wanted = folder / "installed.txt", "\n".join(versions)
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing {', '.join(versions)}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    BUILD.mkdir(parents=True, exist_ok=True)
    for command in commands:
        subprocess.run(command, check=True, stdout=sys.stderr)
    receipt.write_text(wanted)

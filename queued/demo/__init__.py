"""The demo of `queued dev`: it checksums files, and publishes and verifies a list of the sums."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from queued.demo.tasks import checksum, compress, verify, write_manifest

if TYPE_CHECKING:
    from queued.client import Client

_HERE = Path(__file__).parent


def write_config(folder: Path) -> Path:
    return Path(shutil.copyfile(_HERE / "queued.toml", folder / "demo.toml"))


def enqueue(client: Client, folder: Path) -> list[int]:
    """The last of the jobs is the one that fails."""
    files = [_HERE / "tasks.py", _HERE / "queued.toml"]
    manifest = folder / "SHA256SUMS"
    manifest.unlink(missing_ok=True)
    sums = client.enqueue_all(checksum.prepare(path) for path in files)
    others = [
        # These two start before the manifest is there, so one retries and the other waits.
        compress.prepare(manifest),
        verify.prepare(manifest),
        write_manifest.using(after=sums, delay="1s").prepare(manifest, files),
        checksum.prepare(Path("no-such-file.iso")),
    ]
    return sums + client.enqueue_all(others)

"""The demo of `queued dev`: it checksums files, and publishes and verifies a list of the sums."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from queued.client import Client

_HERE = Path(__file__).parent


def write_config(folder: Path) -> Path:
    return Path(shutil.copyfile(_HERE / "queued.toml", folder / "demo.toml"))


def enqueue(client: Client, folder: Path) -> list[int]:
    """The last of the jobs is the one that fails."""
    files = [str(_HERE / name) for name in ("handlers.py", "queued.toml")]
    manifest = folder / "SHA256SUMS"
    manifest.unlink(missing_ok=True)
    sums = client.enqueue_many("checksum", [{"path": path} for path in files])
    # These two start before the manifest is there, so one retries and the other waits.
    early = [client.enqueue(name, {"manifest": str(manifest)}) for name in ("compress", "verify")]
    payload = {"manifest": str(manifest), "files": files}
    written = client.enqueue("write-manifest", payload, after=sums, delay="1s")
    return [*sums, *early, written, client.enqueue("checksum", {"path": "no-such-file.iso"})]

"""The demo's tasks."""

import gzip
import hashlib
from pathlib import Path

import queued


@queued.task(name="checksum")
def checksum(path: Path) -> str:
    """An exception, as for a file that is not there, fails the job."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@queued.task(name="write-manifest")
def write_manifest(manifest: Path, files: list[Path]) -> str:
    """A task is still a function, so this one can call `checksum` directly."""
    draft = manifest.with_suffix(".new")
    draft.write_text("".join(f"{checksum(path)}  {path}\n" for path in files))
    draft.replace(manifest)
    return f"Listed {len(files)} files"


@queued.task(name="compress", retry_on=[FileNotFoundError], backoff="1.5s", max_attempts=5)
def compress(manifest: Path) -> str:
    """It is retried until the manifest is there."""
    packed = gzip.compress(manifest.read_bytes())
    manifest.with_suffix(".gz").write_bytes(packed)
    return f"Compressed to {len(packed)} bytes"


@queued.task(name="verify")
def verify(manifest: Path) -> str:
    """Waiting is not an error, and uses no attempt."""
    if not manifest.exists():
        raise queued.Wait("The manifest is not there yet", delay="1.5s")
    for line in manifest.read_text().splitlines():
        digest, path = line.split("  ", 1)
        if checksum(Path(path)) != digest:
            raise queued.Fail(f"{Path(path).name} has changed", retry=False)
    return "Every sum matches"

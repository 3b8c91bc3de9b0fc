"""The demo's handlers."""

from __future__ import annotations

import gzip
import hashlib
from pathlib import Path
from typing import Any

import queued
from queued.model.outcome import Response


def checksum(payload: dict[str, Any]) -> Response:
    """An exception, as for a file that is not there, fails the job."""
    digest = _sha256(payload["path"])
    return queued.success(f"SHA-256 {digest[:16]}...", data={"sha256": digest})


def write_manifest(payload: dict[str, Any]) -> Response:
    draft = Path(payload["manifest"] + ".new")
    draft.write_text("".join(f"{_sha256(path)}  {path}\n" for path in payload["files"]))
    draft.replace(payload["manifest"])
    return queued.success(f"Listed {len(payload['files'])} files")


def compress(payload: dict[str, Any]) -> Response:
    """The config names FileNotFoundError in `retry_on`, so that one is retried."""
    packed = gzip.compress(Path(payload["manifest"]).read_bytes())
    Path(payload["manifest"] + ".gz").write_bytes(packed)
    return queued.success(f"Compressed to {len(packed)} bytes")


def verify(payload: dict[str, Any]) -> Response:
    """Waiting is no error, and spends no attempt."""
    manifest = Path(payload["manifest"])
    if not manifest.exists():
        return queued.wait("The manifest is not there yet", delay="1.5s")
    for line in manifest.read_text().splitlines():
        digest, path = line.split("  ", 1)
        if _sha256(path) != digest:
            return queued.fail(f"{Path(path).name} has changed", retry=False)
    return queued.success("Every sum matches")


def _sha256(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

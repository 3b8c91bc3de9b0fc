"""The file by which a daemon tells a running job that someone has asked for it to stop."""

from __future__ import annotations

import os


def cancel_file_in(daemon_folder: str | os.PathLike[str], job_id: int) -> str:
    return f"{daemon_folder}/cancel-{job_id}"

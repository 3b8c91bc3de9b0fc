"""Tasks whose parameters a test changes while their jobs are pending."""

from datetime import datetime, timedelta
from typing import Optional

from pydantic import BaseModel

import queued


class Patch(BaseModel):
    name: Optional[str] = None  # noqa: UP045 (the tests also run it on Python 3.9)
    city: Optional[str] = None  # noqa: UP045


@queued.task(name="mail")
def mail(to: str, copy_to: str = "") -> None:
    pass


def same(moment: datetime) -> datetime:
    return moment


@queued.task(name="postpone")
def postpone(start: datetime, patch: Patch) -> tuple[datetime, dict[str, str]]:
    stored = queued.current_job().step("start", same, start)
    return stored + timedelta(days=7), patch.model_dump(exclude_unset=True)

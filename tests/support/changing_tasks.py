"""Tasks whose parameters a test changes while their jobs are pending."""

from datetime import datetime, timedelta

from pydantic import BaseModel

import queued


class Patch(BaseModel):
    name: str | None = None
    city: str | None = None


@queued.task(name="mail")
def mail(to: str, copy_to: str = "") -> None:
    pass


def same(moment: datetime) -> datetime:
    return moment


@queued.task(name="postpone")
def postpone(start: datetime, patch: Patch) -> tuple[datetime, dict[str, str]]:
    stored = queued.current_job().step("start", same, start)
    return stored + timedelta(days=7), patch.model_dump(exclude_unset=True)

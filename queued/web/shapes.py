"""What the API takes and gives, as its schema describes it."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field

from queued.client.options import MAX_ID, MAX_PARENTS
from queued.job import State


def _time(value: object) -> object:
    return datetime.fromisoformat(value.upper()) if isinstance(value, str) else value


def _lowered(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


Label = Annotated[str, Field(min_length=1, max_length=200)]
Id = Annotated[int, Field(ge=1, le=MAX_ID)]


class NewJob(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    name: Label = Field(description="The handler that runs it.", examples=["send-welcome"])
    payload: Any = Field({}, description="Any JSON value, of at most 16 MiB and 200 levels.")
    max_attempts: int | None = Field(None, ge=1, le=10_000, description="By default the handler's.")
    run_at: Annotated[AwareDatetime, BeforeValidator(_time)] | None = None
    delay: str | None = Field(None, description='In place of run_at, with its unit: "10m".')
    priority: int | None = Field(None, ge=-(10**9), le=10**9, description="Higher starts first.")
    owner: Label | None = Field(None, description="Only an operator may name another.")
    unique_key: Label | None = Field(
        None, description="While a live job of this name has the key, that job is the answer."
    )
    serial_key: Label | None = Field(
        None, description="Jobs that share it run one at a time, in order."
    )
    after: list[Id] | None = Field(
        None, max_length=MAX_PARENTS, description="It starts once these jobs have completed."
    )


class Filters(BaseModel):
    # A misspelled filter would otherwise list everything.
    model_config = ConfigDict(extra="forbid")

    state: Annotated[State, BeforeValidator(_lowered)] | None = None
    name: Label | None = None
    owner: Label | None = None
    since: str | None = Field(None, description='How long ago, with its unit: "1h".')
    error: str | None = Field(None, description="Part of the last error. For operators only.")
    before: Id | None = Field(None, description="Only jobs with a lower id.")
    limit: int = Field(50, ge=1, le=200)


class Stored(BaseModel):
    """The job was stored, but could not be read back."""

    id: int


class Error(BaseModel):
    error: str
    field: str | None = Field(None, description="With 422, the field at fault.")
    maybe_stored: bool | None = Field(None, description="With 503, whether it may have been.")

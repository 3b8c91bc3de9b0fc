"""The API's request and response models, from which its OpenAPI schema is made."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, create_model

from queued.model.job import State
from queued.model.options import MAX_ID, OPTIONS, Option
from queued.store.queue.rescheduling import CHANGEABLE


def _time(value: object) -> object:
    return datetime.fromisoformat(value.upper()) if isinstance(value, str) else value


def _lowered(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


Label = Annotated[str, Field(min_length=1, max_length=200)]
Id = Annotated[int, Field(ge=1, le=MAX_ID)]


# The types that need more than pydantic's own reading of JSON.
_JSON_TYPES: dict[object, Any] = {
    datetime: Annotated[AwareDatetime, BeforeValidator(_time)],
    list[int]: list[Id],
}


def _option_field(option: Option) -> Any:
    parsed_as = option.value_type.parsed_as
    constraints: dict[str, Any] = dict(option.value_type.constraints)
    description = f"{option.help} {option.http_note}".strip()
    annotation = _JSON_TYPES.get(parsed_as, parsed_as) | None
    return annotation, Field(None, description=description, **constraints)


NewJob: type[BaseModel] = create_model(
    "NewJob",
    __config__=ConfigDict(strict=True, extra="forbid"),
    name=(Label, Field(description="The handler that runs it.", examples=["send-welcome"])),
    payload=(Any, Field({}, description="Any JSON value, of at most 16 MiB and 200 levels.")),
    **{name: _option_field(option) for name, option in OPTIONS.items()},
)

Changes: type[BaseModel] = create_model(
    "Changes",
    __config__=ConfigDict(strict=True, extra="forbid"),
    **{name: _option_field(OPTIONS[name]) for name in CHANGEABLE},
)


class Filters(BaseModel):
    # A misspelled filter would otherwise list everything.
    model_config = ConfigDict(extra="forbid")

    state: Annotated[State, BeforeValidator(_lowered)] | None = None
    name: Label | None = None
    owner: Label | None = None
    tenant: Label | None = None
    group: Label | None = None
    since: str | None = Field(None, description='How long ago, with its unit: "1h".')
    error: str | None = Field(None, description="Part of the last error. For operators only.")
    cause: str | None = Field(
        None, description="The id of a cause or an error. For operators only."
    )
    before: Id | None = Field(None, description="Only jobs with a lower id.")
    limit: int = Field(50, ge=1, le=200)


class Stored(BaseModel):
    """The job was stored, but could not be read back."""

    id: int


class Signalled(BaseModel):
    """The job has a signal of this name."""

    first: bool = Field(description="False if an earlier one counts, and this one was ignored.")


class Error(BaseModel):
    error: str
    field: str | None = Field(None, description="With 422, the field at fault.")
    maybe_stored: bool | None = Field(None, description="With 503, whether it may have been.")

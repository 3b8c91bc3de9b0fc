"""The filters that the job list, the failures page and the bulk actions share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fastapi import Request
from pydantic import ValidationError

from queued.client import calls
from queued.errors import InvalidValue
from queued.model.job import State
from queued.model.values import checked_text
from queued.store.queue.selection import Selection, Stage
from queued.store.reports import names
from queued.web.problems import in_plain_words
from queued.web.schemas import Filters
from queued.web.services import Services


class _PageFilters(Filters):
    key: str | None = None
    action: str | None = None
    counts_as: State | None = None
    stage: Stage | None = None
    own_group: Literal["yes", "no"] | None = None
    retried: Literal["yes", "no"] | None = None


def given(request: Request) -> dict[str, str]:
    """The filters in the address. A form sends its empty fields too, so those are dropped."""
    return {key: value for key, value in request.query_params.items() if value.strip()}


def selected(fields: Mapping[str, str]) -> Selection:
    """Checks the filters, and returns them as a Selection."""
    try:
        filters = _PageFilters.model_validate(fields)
    except ValidationError as error:
        raise InvalidValue(in_plain_words(error)) from None
    if filters.counts_as and not filters.group:
        raise InvalidValue("“Counted as” is a state within a group, so give the group too.")
    selection = calls.select(**filters.model_dump(include=Filters.model_fields.keys() - {"limit"}))
    return replace(
        selection,
        key=filters.key and checked_text(filters.key, "key"),
        action=filters.action and checked_text(filters.action, "action"),
        counts_as=filters.counts_as and filters.counts_as.value,
        stage=filters.stage,
        has_own_group=None if filters.own_group is None else filters.own_group == "yes",
        retried=None if filters.retried is None else filters.retried == "yes",
    )


@dataclass(frozen=True)
class UnknownName:
    """A filter's value that no stored job has."""

    field: str
    value: str
    similar: list[str]


@dataclass(frozen=True)
class FilterForm:
    """The filters of a list, with any mistakes to show beside them."""

    fields: Mapping[str, str]
    selection: Selection | None = None  # None if there is a problem or an unknown name
    unknown: Sequence[UnknownName] = ()
    problem: str | None = None


async def read_form(services: Services, typed: Mapping[str, str]) -> FilterForm:
    """Checks the filters. If one is invalid, the form keeps what was typed."""
    try:
        fields, unknown = await _resolve_names(services, typed)
        return FilterForm(fields, None if unknown else selected(fields), unknown)
    except InvalidValue as error:
        return FilterForm(typed, problem=str(error))


async def _resolve_names(
    services: Services, typed: Mapping[str, str]
) -> tuple[dict[str, str], list[UnknownName]]:
    """The filters with each name as it is stored, and the names that are not stored."""
    fields = {key: value.strip() for key, value in typed.items()}
    selected(fields)
    unknown = []
    for field in (each for each in names.COLUMNS if each in typed):
        found = await services.perform(names.spellings(field, typed[field]))
        if len(found) == 1:
            fields[field] = found[0]
        else:
            found = found or await services.perform(names.similar(field, fields[field]))
            unknown.append(UnknownName(field, fields[field], found))
    return fields, unknown

"""The filters that a page is about. Its links and actions are made from them, so none is lost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from urllib.parse import urlencode

from queued.model.job import Job

LABELS = {
    "state": "State",
    "stage": "Stage",
    "counts_as": "Counted as",
    "name": "Handler",
    "owner": "Owner",
    "tenant": "Tenant",
    "group": "Group",
    "own_group": "Owner's own group",
    "key": "Key",
    "since": "In the last",
    "error": "Error has",
    "cause": "Cause",
    "retried": "Retried",
    "action": "Bulk action",
}


class Scope(Mapping[str, str]):
    """A set of jobs, given by filters. Templates write `Scope(name=name).jobs(stage="due")`.

    Each method takes more filters, and None removes one.
    """

    def __init__(self, **filters: str | None) -> None:
        if unknown := filters.keys() - LABELS.keys():
            raise TypeError(f"These are not filters: {', '.join(sorted(unknown))}.")
        self._filters = {key: value for key in LABELS if (value := filters.get(key))}

    @classmethod
    def among(cls, fields: Mapping[str, str]) -> Scope:
        """The filters among the parameters of an address."""
        return cls(**{key: fields.get(key) for key in LABELS})

    @classmethod
    def group_of(cls, job: Job) -> Scope:
        """A job's group, without the groups that other owners have given the same key."""
        return cls(group=job.group_key, owner=job.owner, own_group=None if job.owner else "no")

    def __getitem__(self, key: str) -> str:
        return self._filters[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._filters)

    def __len__(self) -> int:
        return len(self._filters)

    def where(self, **filters: str | None) -> Scope:
        return Scope(**{**self, **filters})

    def jobs(self, **filters: str | None) -> str:
        return self.where(**filters)._at("/jobs")

    def failures(self, **filters: str | None) -> str:
        return self.where(**filters)._at("/failures")

    def progress(self, **filters: str | None) -> str:
        """The page of the scope's group."""
        return self.where(**filters)._at("/groups/progress")

    def retry(self, **filters: str | None) -> str:
        return self.where(**filters)._at("/retry")

    def cancel(self, **filters: str | None) -> str:
        return self.where(**filters)._at("/cancel")

    def _at(self, path: str) -> str:
        return f"{path}?{urlencode(self)}".removesuffix("?")

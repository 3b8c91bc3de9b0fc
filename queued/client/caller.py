"""The owner and the tenant that a client is confined to."""

from __future__ import annotations

from typing import Protocol

from queued.errors import InvalidValue
from queued.model.options import as_text


class Caller(Protocol):
    """The client that an operation runs for."""

    owner: str | None  # if set, the caller can reach only this owner's jobs
    tenant: str | None  # if set, every job that it enqueues has this tenant


def own(caller: Caller, owner: str | None) -> str | None:
    """Returns the owner to use. A confined caller may not name another."""
    if caller.owner is not None and owner not in (None, caller.owner):
        raise InvalidValue("This client is confined to another owner.", "owner")
    return caller.owner or owner


def own_tenant(caller: Caller, tenant: str | None) -> str | None:
    """Returns the tenant to use. A caller that has a tenant may not name another."""
    as_text({"tenant": tenant})
    if caller.tenant is not None and tenant not in (None, caller.tenant):
        raise InvalidValue("This client is confined to another tenant.", "tenant")
    return caller.tenant or tenant

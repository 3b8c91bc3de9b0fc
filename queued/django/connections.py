"""`fresh_connections`, for code outside a job. Workers already do this around every job."""

from queued.integrations.django import fresh_connections

__all__ = ["fresh_connections"]

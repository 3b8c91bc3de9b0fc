"""Runs Celery applications. queued is their broker and worker, and can be their result backend."""

from queued.celery.backend import Backend
from queued.celery.transport import Transport

__all__ = ["Backend", "Transport"]

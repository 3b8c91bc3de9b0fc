"""Runs the integration tests of Celery itself on queued: see `make test-celery`."""

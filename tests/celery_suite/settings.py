"""The application's settings, for the tests and for the daemon."""

SETTINGS = {
    "broker_transport": "queued.celery:Transport",
    "result_backend": "queued.celery:Backend",
    "result_extended": True,  # Celery's tests expect it.
}

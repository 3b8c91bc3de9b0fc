import json
import os
from pathlib import Path

import sentry_sdk
from psycopg.conninfo import conninfo_to_dict
from sentry_sdk.integrations.celery import CeleryIntegration
from sentry_sdk.transport import Transport

BASE_DIR = Path(__file__).parent.parent
SECRET_KEY = "only for tests"
INSTALLED_APPS = [
    "django_celery_beat",
    "django_celery_results",
    "djcelery_email",
    "post_office",
    "shop",
]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates"}]

_database = conninfo_to_dict(os.environ["QUEUED_DSN"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname"),
        "OPTIONS": _database,
    }
}

CELERY_BROKER_TRANSPORT = "queued.celery:Transport"
CELERY_BROKER_TRANSPORT_OPTIONS = {"django": "default"}
CELERY_RESULT_BACKEND = "django-db"
CELERY_RESULT_EXTENDED = True
CELERY_TASK_TRACK_STARTED = True
CELERY_BEAT_SCHEDULE = json.loads(os.environ.get("BEAT_SCHEDULE", "{}"))

EMAIL_BACKEND = "djcelery_email.backends.CeleryEmailBackend"
EMAIL_FILE_PATH = BASE_DIR / "mail"
CELERY_EMAIL_BACKEND = "shop.mail.FlakyBackend"
CELERY_EMAIL_TASK_CONFIG = {"default_retry_delay": 0}
POST_OFFICE = {
    "CELERY_ENABLED": True,
    "BACKENDS": {"default": "django.core.mail.backends.filebased.EmailBackend"},
}


class FileTransport(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            with (BASE_DIR / "sentry.jsonl").open("a") as file:
                file.write(json.dumps(event) + "\n")


sentry_sdk.init(transport=FileTransport(), integrations=[CeleryIntegration()])

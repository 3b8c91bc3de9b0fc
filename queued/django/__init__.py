"""The Django app `queued.django`, and a backend for `django.tasks`."""

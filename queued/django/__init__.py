"""A backend for `django.tasks`, which came with Django 6. `connections` needs only Django."""

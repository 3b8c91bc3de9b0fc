"""Copied to the top of the project: a package that an app imports, as Wagtail does modelsearch."""

from django.tasks import task


@task
def index():
    return "indexed"

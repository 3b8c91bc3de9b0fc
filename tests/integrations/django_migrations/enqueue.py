"""A data migration of the project's app `shop`."""

from django.db import migrations
from shop.tasks import echo


class Migration(migrations.Migration):
    operations = (migrations.RunPython(lambda *_: echo.enqueue()),)

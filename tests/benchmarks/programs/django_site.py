"""The jobs of a Wagtail site that also uses pandas and scikit-learn. `setup` comes first."""

import importlib
import os
import time

import django
import tally

SITE = "newsroom"  # The benchmark generates it with `wagtail start`.
LIBRARIES = ("pandas", "sklearn.ensemble", "sklearn.feature_extraction.text")
MODEL = b"x" * 85_000_000  # It stands for a trained model, and brings the site to 300 MB.


def setup():
    os.environ["DJANGO_SETTINGS_MODULE"] = f"{SITE}.settings.dev"
    django.setup()
    for module in (f"{SITE}.urls", *LIBRARIES):
        importlib.import_module(module)


def hold():
    """Renders a template, and keeps its slot until the file `release` exists."""
    from django.template import Context, Template

    Template("{{ title|title }}").render(Context({"title": "a report"}))
    tally.tick()
    while not os.path.exists(f"{os.environ['BENCH_TALLY']}/release"):
        time.sleep(0.5)


def once():
    tally.tick()

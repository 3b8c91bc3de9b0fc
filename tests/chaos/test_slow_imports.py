import shutil

from tests import support


def test_doctor_suggests_preload_for_a_slow_import(app):
    shutil.copy(f"{support.__path__[0]}/preloaded.py", app.folder)
    app.configure(toml='[handlers.describe]\ncall = "preloaded:describe"')
    advice = app.cli("doctor", env={"IMPORT_SECONDS": "2"}).stdout
    assert "Set preload = true" in advice

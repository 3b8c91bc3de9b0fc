"""Typed tasks as an application sees them: under two type checkers, and at work."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from datetime import date
from decimal import Decimal
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlencode

import pytest
from fastapi.testclient import TestClient
from psycopg.conninfo import conninfo_to_dict

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CALLS = HERE / "typed_calls.py"
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def mypy(files, folder):
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *files]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = re.findall(r"^(.+?):(\d+): error", output, re.MULTILINE)
    return {(ROOT / file, int(line)) for file, line in found}, output


def pyright(files, folder):
    """Runs the copy inside the package, because its wrapper may look for a newer one."""
    script = Path(find_spec("pyright").origin).parent / "dist" / "index.js"
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    options = ["--outputjson", "--project", folder, "--pythonpath", sys.executable]
    output = subprocess.run(["node", script, *options, *files], stdout=subprocess.PIPE).stdout
    found = json.loads(output)["generalDiagnostics"]
    return {(Path(each["file"]), each["range"]["start"]["line"] + 1) for each in found}, found


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_type_checker_accepts_the_application_and_refuses_each_wrong_call(checker, tmp_path):
    lines = enumerate(CALLS.read_text().splitlines(), 1)
    wrong = {(CALLS, number) for number, line in lines if line.endswith("# wrong")}
    refused, output = checker([CALLS, HERE / "bookshop"], tmp_path)
    assert refused == wrong, output


@pytest.fixture
def shop(app, dsn, monkeypatch):
    """The application's modules, with its daemon running."""
    shutil.copytree(HERE / "bookshop", app.folder / "bookshop")
    shutil.move(app.folder / "bookshop" / "queued.toml", app.config)
    monkeypatch.setenv("QUEUED_DSN", dsn)
    monkeypatch.setenv("DATABASE_URL", f"postgresql+psycopg://?{urlencode(conninfo_to_dict(dsn))}")
    monkeypatch.syspath_prepend(app.folder)
    import_module("bookshop.web")
    shop = sys.modules["bookshop"]
    shop.models.Base.metadata.create_all(shop.models.engine)
    assert "10 handlers" in app.cli("check").stdout
    app.start(env={"STATE_DIRECTORY": str(app.folder / "state")})
    yield shop
    shop.models.engine.dispose()


def test_a_fastapi_and_sqlalchemy_application_with_ten_tasks(shop, app, client, sql):
    tasks = shop.tasks
    lines = [{"isbn": "1", "price": "12.50", "quantity": 2}]
    basket = {"email": "ana@example.com", "lines": lines, "carrier": "courier"}
    with TestClient(shop.web.app) as web:
        assert web.post("/quotes?discount=10", json=basket).json() == "22.50"
        assert "discount" in web.post("/quotes?discount=101", json=basket).json()["detail"]
        too_much = basket | {"lines": [{"isbn": "2", "price": "1001"}]}
        assert web.post("/orders", json=too_much).status_code == 402
        assert client.jobs(name=tasks.charge.name) == sql("select * from orders") == []

        charge, ship = web.post("/orders", json=basket).json()
        receipt = web.get(f"/receipts/{charge}").json()
        assert (receipt["total"], client.get(charge).attempts) == ("25.00", 2)
        assert [(tasks.ship.handle(ship).result(30),)] == sql("select shipped_at from orders")
        refused = web.post("/refunds", json=receipt)
        assert refused.json() == {"detail": "The order has been shipped."}
        web.portal.call(shop.models.async_engine.dispose)

    image = bytes(range(256))
    assert tasks.fingerprint_cover.enqueue(image).result(30) == (
        256,
        hashlib.sha256(image).digest(),
    )
    file = app.write("catalogue.csv", "isbn,price\n1,9.90\n2,5\n")
    imported = tasks.import_catalogue.enqueue(file, skip=frozenset("2")).result(30)
    assert imported == [shop.models.Line(isbn="1", price=Decimal("9.90"))]
    [[day]] = sql("select placed_on from orders")
    assert tasks.sales_by_day.enqueue(date(2000, 1, 1)).result(30) == {day: Decimal(25)}
    assert len(tasks.announce.enqueue("Sale", {"bo@example.com", "cy@example.com"}).result(30)) == 2
    app.until(lambda: len(sql("select from messages")) == 4)
    assert sorted(sql("select text from messages")) == [
        ("[en] Sale",),
        ("[en] Sale",),
        ("[en] You paid 25.00",),
        ("[es] Sent by courier",),
    ]
    tidied = app.until(lambda: client.jobs(name=tasks.forget_unpaid.name, state="completed"))
    assert tidied[0].result == {"success": False, "deleted": 0}

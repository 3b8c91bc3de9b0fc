from fastapi.testclient import TestClient
from web import app

import queued
from queued.store.queue import pauses
from tests.support.waiting import eventually

client, browser = queued.Client(), TestClient(app)
client.session.perform(pauses.pause("documents.read_page", pauses.Kind.HANDLER))
document = browser.post("/documents", content=b"One\fTwo").json()["id"]
pages = eventually(lambda: client.jobs(name="documents.read_page", state="pending"), "the pages")
assert [page.parent_id for page in pages] == [document] * 2
assert browser.delete(f"/documents/{document}").status_code == 200
assert [client.wait(each, 30).state for each in (document, pages[0].id, pages[1].id)] == [
    "cancelled"
] * 3

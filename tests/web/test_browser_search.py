"""All finders match names in the same way, and the search opens a name's own page."""

# ruff: noqa: F811
from itertools import product

from playwright.sync_api import expect

from queued.store.reports import names
from tests.web.test_browser import browser, page  # noqa: F401

CONFIG = """
[queues.Mail]
[limits.Crm]
max_running = 3
[schedules.Nightly]
handler = "work"
every = "400d"
[schedules.unrelated]
handler = "work"
every = "400d"
"""


def search(page, text):
    page.get_by_label("Search").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_each_kind_of_name_opens_its_own_page(page, app, client):
    app.run("work\nqueue = 'Mail'\nlimit = 'Crm'", toml=CONFIG)
    client.cancel(client.enqueue("unserved", tenant="Acme", group_key="Report/7"))
    for text, address, words in [
        ("WORK", "/?handler=work", "All handlers / work"),
        ("mail ", "/daemons?queue=Mail", "Queue Mail"),
        ("crm", "/limits?name=Crm", "0 of 3 running"),
        ("nightly", "/schedules?name=Nightly", "every 400d"),
        ("acme", "/tenants?name=Acme", "Tenant Acme"),
        ("report/7", "/groups/progress?group=Report%2F7", "Report/7"),
    ]:
        search(page, text)
        assert page.url.endswith(address)
        expect(page.locator("main")).to_contain_text(words)
        path, _, name = address.partition("=")
        assert page.goto(f"{path}={name.swapcase()}").ok, address
        expect(page.locator("main")).to_contain_text(words)
        expect(page.locator("main")).not_to_contain_text("unrelated")


def test_an_exact_name_wins_and_two_in_other_cases_are_both_offered(page, client):
    for tenant in ("acme", "Acme"):
        client.enqueue("work", tenant=tenant)
    search(page, "Acme")
    expect(page.locator("td a.handler")).to_have_text(["Acme"])
    search(page, "ACME")
    expect(page.locator("td a")).to_have_text(["Acme", "acme"])
    page.goto("/tenants?name=ACME")
    expect(page.locator("td a.handler")).to_have_text(["Acme", "acme"])


def test_no_match_is_cut_off_silently(page, client):
    keys = sorted(f"{start}-{number}" for start in ("Shop", "shop") for number in range(30))
    for key in keys:
        client.enqueue("work", group_key=key)
    page.get_by_label("Search").fill("SHO")
    expect(page.locator("#suggestions option").last).to_have_text("More names match")
    search(page, "SHO")
    page.get_by_role("link", name="List all matching groups").click()
    page.wait_for_url("**kind=group")
    for address in (page.url, "/groups?prefix=SHO"):
        page.goto(address)
        expect(page.locator("td.wide a")).to_have_text(keys[:50])
        page.get_by_role("link", name="Next").click()
        expect(page.locator("td.wide a")).to_have_text(keys[50:])


def test_the_database_and_python_match_the_same_names(client):
    stored = sorted({*map("".join, product("aA", repeat=5)), "ab", "Zoë", "ZOË x", "ß", "İ", "%"})
    for tenant in stored:
        client.enqueue("work", tenant=tenant)
    for text in ("", "a", "AAAAA", " zoë ", "ß", "İ", "%", "_"):
        for after in ("", "AaAaA", "aaaaa"):
            wanted = [name for name in stored if names.matches(text, name) and name > after]
            found = client.session.perform(names.starting_with("tenant", text, 30, after))
            assert found == wanted[:30], (text, after)
        assert client.session.perform(names.spellings("tenant", text)) == names.meant(text, stored)

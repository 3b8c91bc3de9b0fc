"""Every page can be read: its text has contrast, and long names can be told apart."""

# ruff: noqa: F811

import re

from queued.store.queue import pauses
from tests.web.test_browser import browser, page  # noqa: F401

PREFIX = "billing.invoices.tasks.send_monthly_statement_to_"
# Text and placeholders whose contrast, as WCAG defines it, is below 4.5:1.
FAINT = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminance = (layers) => {
        for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
            .map((c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (each) =>
        each ? [...behind(each.parentElement), getComputedStyle(each).backgroundColor] : [];
    const hasText = (each) => [...each.childNodes].some((node) => node.wholeText?.trim());
    return [...document.body.querySelectorAll("*")]
        .filter((each) => !each.closest("svg, option") && (hasText(each) || each.placeholder))
        .filter((each) => {
            const { color } = getComputedStyle(each, each.placeholder ? "::placeholder" : null);
            const ratio = luminance([...behind(each), color]) / luminance(behind(each));
            return Math.max(ratio, 1 / ratio) < 4.5;
        }).map((each) => each.outerHTML);
}"""
# Elements that show such a name cut off, or squeezed into more than four lines.
UNREADABLE = """(prefix) => {
    const found = [];
    const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const text = texts.currentNode, parent = text.parentElement;
        const start = text.data.indexOf(prefix);
        if (start < 0 || parent.closest("svg, pre") || !parent.checkVisibility()) continue;
        const [rest] = text.data.slice(start + prefix.length).match(/^(customers|suppliers)?/);
        const range = new Range();
        range.setStart(text, start);
        range.setEnd(text, start + prefix.length + rest.length);
        const edge = Math.min(innerWidth, parent.closest("td, main").getBoundingClientRect().right);
        const isCut = !rest || range.getBoundingClientRect().right > edge + 1;
        if (isCut || range.getClientRects().length > 4) found.push(parent.outerHTML);
    }
    return found;
}"""


def every_page(page, *starts):
    """Opens one page of each kind that links lead to. Returns their addresses as it goes."""
    waiting, seen = [*starts], set()
    while waiting:
        address = waiting.pop(0)
        kind = re.sub(r"(?<=/)\d+|\?.*", "", address)
        if address in starts or kind not in seen:
            seen.add(kind)
            page.goto(address)
            waiting += page.locator("a[href^='/']").evaluate_all(
                "(links, starts) => links.map((each) => each.getAttribute('href'))"
                ".filter((each) => !starts.includes(each))",
                list(starts),
            )
            yield address


def test_every_page_has_contrast_and_whole_names(page, app, client):
    names = [f"{PREFIX}customers", f"{PREFIX}suppliers"]
    app.write("long.py", "def fail(job):\n    print('sending')\n    raise ValueError('no stock')")
    app.run(
        toml="".join(f'[handlers."{n}"]\ncall = "long:fail"\nmax_attempts = 1\n' for n in names)
    )
    ids = [client.enqueue(name, group_key="may", tenant="acme", owner="ana") for name in names]
    for each in ids:
        client.wait(each)
    client.session.perform(pauses.pause(names[0]))
    pending = client.enqueue(names[0], after=ids, run_if="all_finished")
    client.enqueue(names[0], tenant="acme")
    for name in names:
        client.schedules.put(name[-9:], name, every="400d")
    starts = ["/", f"/jobs/{ids[0]}", f"/jobs/{pending}", "/search?q=bill", "/nowhere", "/login"]
    faults, visited = [], []
    for address in every_page(page, *starts):
        visited.append(address.partition("?")[0])
        for scheme, width in (("light", 1280), ("dark", 1280), ("light", 390)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            found = page.evaluate(FAINT) + page.evaluate(UNREADABLE, PREFIX)
            faults += [(address, scheme, width, each) for each in found]
    assert faults == []
    assert {"/jobs", "/failures", "/groups/progress", "/schedules", "/daemons"} <= set(visited)

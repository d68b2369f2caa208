"""Opening a page in headless Chromium, and the checks that every page must pass.

The fixture `open_page(path, width=1280, scheme="light", fragment="")` gives Playwright's page, and fails the test if
the page logged anything, raised a dialog or asked the network for anything. `check_page(page)` does the rest.
"""

import pytest

SCREENS = [(width, scheme) for width in (1280, 390) for scheme in ("light", "dark")]
PHONE_WIDTH = 600


class Visits:
    def __init__(self, browser):
        self.browser, self.contexts, self.events = browser, [], []

    def open(self, path, width=1280, scheme="light", fragment=""):
        context = self.browser.new_context(
            viewport={"width": width, "height": 800}, color_scheme=scheme, has_touch=width < PHONE_WIDTH, offline=True
        )
        context.set_default_timeout(120_000)
        self.contexts.append(context)
        page = context.new_page()
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: self.events.append(event))
        page.on("request", self._note_request)
        page.goto(path.as_uri() + fragment)
        return page

    def _note_request(self, request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            self.events.append(request)

    def close(self):
        for context in self.contexts:
            context.close()
        assert self.events == []


def sideways_scroll(page):
    """How many pixels the page is wider than the window."""
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


def serious_findings(page):
    """What axe-core rates as serious or critical, each with the first elements that it concerns."""
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    return [
        (violation["id"], [node["html"][:200] for node in violation["nodes"][:3]])
        for violation in axe.run(page).response["violations"]
        if violation["impact"] in ("serious", "critical")
    ]


def check_page(page):
    assert sideways_scroll(page) == 0
    assert serious_findings(page) == []

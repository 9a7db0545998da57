import pytest
from playwright.sync_api import sync_playwright

from tests.support.machine import program

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Not for the whole session: Playwright keeps an event loop running, which other tests must not find.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    """A fresh visitor, whose browser must ask nothing of another machine."""
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        outside = []
        context.route(
            lambda url: not url.startswith(("http://127.0.0.1:", "file:", "data:")),
            lambda route: (outside.append(route.request.url), route.abort()),
        )
        context.set_default_timeout(90_000)
        yield context.new_page()
        assert not outside

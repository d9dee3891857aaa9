import shutil
from urllib.parse import urlencode

import pytest

from sumpick.experiments.runner import steps


@pytest.fixture(scope="module")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    flags = [f"--disable-{feature}" for feature in "gpu quic background-networking component-update sync".split()]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def open_page(chromium):
    """A function that opens a URL at `view` in a new page.

    Teardown asserts that there were no script errors and no network requests.
    """
    pages, errors, requests = [], [], []

    def open_url(url, width=1280, scheme="light", **view):
        page = chromium.new_page(offline=True, viewport={"width": width, "height": 760}, color_scheme=scheme)
        pages.append(page)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url + (f"#{urlencode(view)}" if view else ""))
        return page

    yield open_url
    for page in pages:
        page.close()
    assert not errors and all(url.startswith("file:") and ".html" in url for url in requests)


@pytest.fixture
def executed_steps(monkeypatch):
    names, execute_step = [], steps.execute_step

    def record_step(step):
        names.append(step.run.path.name)
        execute_step(step)

    monkeypatch.setattr(steps, "execute_step", record_step)
    return names

import shutil

import pytest
from playwright.sync_api import sync_playwright
from support.browser import OFFLINE, NotebookPage, jupyter


@pytest.fixture(scope="module")  # Playwright's event loop must not outlive these tests
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def notebook(lab, browser):
    with jupyter(lab) as server, browser.new_page(viewport={"width": 1100, "height": 1600}) as page:
        yield NotebookPage(page, server)

"""Takes docs/images/plan.png: the quickstart in JupyterLab, after its kernel was killed part-way."""

import shutil
import sys
import tempfile
from pathlib import Path

import psutil
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.browser import OFFLINE, NotebookPage, jupyter  # noqa: E402
from support.lab import Lab  # noqa: E402

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    lab = Lab(Path(folder))
    shutil.copy(ROOT / "notebooks/quickstart.ipynb", lab.work)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
    page = browser.new_page(viewport={"width": 1400, "height": 2400}, device_scale_factor=2)
    with jupyter(lab) as server:
        notebook = NotebookPage(page, server)
        notebook.open("quickstart.ipynb")
        page.add_style_tag(content=":root { --jp-ui-font-family: Helvetica, Arial, sans-serif !important }")
        notebook.run_all()
        expect(notebook.output("search: recorded")).to_be_attached(timeout=300_000)
        psutil.Process(lab.runs()[0].owner()).kill()
        notebook.await_restart()
        notebook.run_cell(1)
        notebook.live.get_by_label("Details of the picture").click()
        notebook.evaluate("panel.content.activeCellIndex = 0")
        page.mouse.move(0, 0)
        cell = page.locator(".jp-Cell", has=notebook.plan)
        cell.evaluate(
            "cell => Object.assign(cell.style, { maxWidth: '900px', paddingRight: '24px', paddingBottom: '12px' })"
        )
        cell.screenshot(path=ROOT / "docs/images/plan.png")

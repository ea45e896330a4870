"""A real Jupyter server on loopback, and a notebook page of it in Chromium."""

import json
import re
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import expect

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=60_000)


@contextmanager
def jupyter(lab):
    """Serves JupyterLab and Notebook 7 from the lab's workspace. Gives their address and token."""
    home, token = lab.root / "jupyter", secrets.token_hex(16)
    settings = home / "config/lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps({"fetchNews": "false", "checkForUpdates": False}))
    folders = {f"JUPYTER_{name.upper()}_DIR": home / name for name in ("config", "data", "runtime")}
    argv = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LanguageServerManager.autodetect=False",
        "--KernelRestarter.time_to_dead=0.5",
    ]
    with (home / "log").open("w") as log:
        env = lab.env(JUPYTER_TOKEN=token, **folders)
        server = subprocess.Popen(argv, cwd=lab.work, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        while not (found := re.search(r"http://127\.0\.0\.1:[1-9]\d*", (home / "log").read_text())):
            assert server.poll() is None, (home / "log").read_text()
            time.sleep(0.1)
        yield found[0], token
    finally:
        server.terminate()
        server.wait(30)


class NotebookPage:
    def __init__(self, page, server):
        self.page, (self._address, self._token) = page, server
        self.plan, self.live = page.locator(".nbd:visible"), page.locator(".nbd-live:visible")

    def open(self, name, app="lab/tree"):
        self.page.goto(f"{self._address}/{app}/{name}?token={self._token}")
        self.await_kernel()

    def await_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'", timeout=90_000
        )

    def evaluate(self, script):
        """JavaScript in which `app` is the application and `panel` the notebook's."""
        return self.page.evaluate(
            f"async () => {{ const app = jupyterapp, panel = app.shell.currentWidget; {script} }}"
        )

    def command(self, name, **arguments):
        """What the menu item of that name does."""
        self.evaluate(f"app.commands.execute({json.dumps(name)}, {json.dumps(arguments)})")

    def run_all(self):
        self.command("notebook:run-all-cells")

    def run_cell(self, index):
        self.evaluate(f"panel.content.activeCellIndex = {index}")
        self.command("notebook:run-cell")

    def save(self):
        self.evaluate("await panel.context.save()")

    def await_restart(self):
        """Jupyter finds its kernel dead, says so, and starts another."""
        self.page.locator(".jp-Dialog", has_text="Kernel Restarting").get_by_role("button").last.click(timeout=60_000)
        self.await_kernel()

    def row(self, name):
        return self.plan.locator(".nbd-row").filter(has=self.page.locator(f'b[title="{name}"]'))

    def expect_states(self, **states):
        for name, state in states.items():
            expect(self.row(name).locator(".nbd-mark")).to_have_attribute("title", state)

    def press(self, label, step=None):
        (self.row(step) if step else self.live).get_by_role("button", name=label).click()

    def output(self, text):
        return self.page.locator(".jp-OutputArea-output", has_text=text)

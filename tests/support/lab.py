"""A workspace with a state dir, and real kernels in it that are addressed as JupyterLab addresses them."""

import hashlib
import json
import os
import queue
import re
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import zmq
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.localinterfaces import local_ips
from jupyter_client.manager import KernelManager
from support.forking import ForkingProvisioner

from nb_durable.journal import Store
from nb_durable.plan.planner import make_plan
from nb_durable.runs.archive import inspect
from nb_durable.settings import Settings

LOAD = "import witness, nb_durable as durable\n%load_ext nb_durable"
WINDOWS = os.name == "nt"
DIED = "the kernel died"
_WARM_SEEDS = 4  # each costs a warm process


def split(text):
    """Cells, from text in which lines of `---` part them."""
    return [cell.strip() for cell in re.split(r"^---\n", text, flags=re.M)]


def cell_id(cells, index):
    """An id that survives cells being added above."""
    return f"{hashlib.sha1(cells[index].encode()).hexdigest()[:8]}-{cells[:index].count(cells[index])}"


def _own_loopback():
    """An address for this process's kernels alone, so that tests side by side cannot be given the same ports."""
    address = "127.0.{}.{}".format(*divmod(os.getpid() % 65536, 256))
    local_ips().append(address)
    return address


@dataclass
class Shown:
    """What one cell leaves on the screen. `ours` has nb_durable's own displays."""

    stdout: str = ""
    stderr: str = ""
    displays: list = field(default_factory=list)
    ours: list = field(default_factory=list)
    traceback: str = ""
    error: str = ""

    @property
    def said(self):
        return "\n".join(content["data"].get("text/plain", "") for content in self.ours)

    def add(self, kind, content):
        if "nb_durable" in content.get("metadata", {}):
            self.ours.append(content)
        elif kind == "stream":
            setattr(self, content["name"], getattr(self, content["name"]) + content["text"])
        elif kind == "error":
            self.traceback += re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
        elif kind == "clear_output":
            self.stdout, self.stderr, self.displays = "", "", []
        elif kind in ("display_data", "execute_result", "update_display_data"):
            key, data = (content.get("transient") or {}).get("display_id"), content["data"]
            image = hashlib.sha1(data.get("image/png", "").strip().encode()).hexdigest()[:8]
            role = "result" if kind == "execute_result" else "display"
            text = f"{role} {sorted(data)} {image} {data.get('text/plain')}"
            if kind == "update_display_data":
                self.displays = [(k, text if k == key else t) for k, t in self.displays]
            else:
                self.displays.append((key, text))

    def summary(self, stderr=False):
        parts = [self.stdout, self.stderr if stderr else "", *(text for _, text in self.displays), self.error]
        return re.sub(r"0x[0-9a-f]{6,}", "0x", "\n".join(part.strip() for part in parts if part.strip()))


class Kernel:
    """Leaving its `with` block sends SIGKILL."""

    forked = False  # from a warm process, as opposed to started from nothing; conftest.py chooses

    stops_on_error = True

    def __init__(self, folder, socket, env, headless=False):
        self.headless, self.history = headless, True
        self.manager = KernelManager(ip=_own_loopback()) if WINDOWS else KernelManager(transport="ipc", ip=str(socket))
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=argv)
        if self.forked:
            self.manager.provisioner = ForkingProvisioner(kernel_spec=self.manager.kernel_spec, parent=self.manager)
        self.manager.start_kernel(cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.pid = self.manager.provisioner.pid
        self.client = self.manager.client()
        self.client.context.setsockopt(zmq.RECONNECT_IVL, 10)  # the default of 100 ms slows every start
        self.client.start_channels(hb=False)
        self._await_outputs()

    def _await_outputs(self):
        for _ in range(1200):
            self.client.kernel_info()
            try:
                if self.client.get_iopub_msg(timeout=0.5 if WINDOWS else 0.05)["msg_type"] == "status":
                    return
            except queue.Empty:
                assert self.manager.is_alive(), "the kernel did not start"
        raise TimeoutError("the kernel did not answer")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    def kill(self):
        if self.manager.has_kernel:
            if self.manager.is_alive():
                self.manager.provisioner.process.kill() if WINDOWS else self.manager.signal_kernel(9)
                self.manager.provisioner.process.wait()
            self.manager.shutdown_kernel(now=True)
            self.client.stop_channels()

    def send(self, source, cell_id=None, **metadata):
        content = {"code": source, "silent": False, "store_history": self.history, "allow_stdin": not self.headless}
        content["stop_on_error"] = self.stops_on_error
        metadata |= {"cellId": cell_id} if cell_id and not self.headless else {}
        request = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(request)
        return request["header"]["msg_id"]

    def collect(self, request, until=None):
        """The outputs of a request; with `until`, only up to that text on stdout."""
        shown = Shown()
        while not (until and until in shown.stdout):
            try:
                message = self.client.get_iopub_msg(timeout=0.05)
            except queue.Empty:
                if self.manager.is_alive():
                    continue
                shown.error = DIED
                break
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                shown.error = self._verdict(request)
                break
            shown.add(message["msg_type"], message["content"])
        return shown

    def _verdict(self, request):
        reply = None
        while not reply or reply["parent_header"].get("msg_id") != request:
            try:
                reply = self.client.get_shell_msg(timeout=0.05)
            except queue.Empty:
                if not self.manager.is_alive():
                    return DIED
        if reply["content"]["status"] == "ok":
            return ""
        time.sleep(0.1)  # ipykernel aborts requests that arrive right behind an error
        return f"{reply['content'].get('ename')}: {reply['content'].get('evalue')}"

    def execute(self, source, cell_id=None, **metadata):
        return self.collect(self.send(source, cell_id, **metadata))

    def run_all(self, cells, start=0):
        """Run up to the first error. A cell `@N` executes cell N again."""
        shown = []
        for index in range(start, len(cells)):
            if again := re.fullmatch(r"@(\d+)", cells[index]):
                index = int(again[1])
            shown.append(self.execute(cells[index], cell_id(cells, index)))
            if shown[-1].error:
                break
        return shown


class Lab:
    """`witness.crash()` and `witness.fail()` act only in the first kernel, or until `restarted` is called."""

    def __init__(self, root):
        self.root, self.work, self.state = root, root / "work", root / "state"
        self.notebook = self.work / "notebook.ipynb"
        self.installed = root / "site-packages"  # for small stand-ins of libraries
        self.work.mkdir(parents=True)
        self._log = root / "witness.log"
        self._log.touch()
        self._kernels = []

    def env(self, **more):
        """For any process that should use this lab. A value of None unsets the variable."""
        side = str(Path(__file__).parent / "kernel_side")
        env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "JPY_", "NB_DURABLE_"))},
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            "NB_DURABLE_STATE_DIR": str(self.state),
            "IPYTHONDIR": str(self.root / "ipython"),
            "PYTHONPATH": os.pathsep.join([side, str(self.installed)]) if self.installed.exists() else side,
            "WITNESS_LOG": str(self._log),
            **more,
        }
        return {name: str(value) for name, value in env.items() if value is not None}

    def save(self, cells, path=None):
        blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        saved = [{**blank, "id": cell_id(cells, i), "source": c} for i, c in enumerate(cells) if c[:1] != "@"]
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        path = path or self.notebook
        path.write_text(json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": saved}))
        return path

    def restarted(self):
        with self._log.open("a") as log:
            log.write("#restarted\n")

    def kernel(self, headless=False, **env):
        if self._kernels:
            self.restarted()
        number = len(self._kernels) + 1
        seed = number % _WARM_SEEDS if Kernel.forked else number
        env = {"NB_DURABLE_NOTEBOOK": self.notebook, "PYTHONHASHSEED": seed, "PYTHONDONTWRITEBYTECODE": 1, **env}
        self._kernels.append(Kernel(self.work, self.root / f"k{number}", self.env(**env), headless))
        return self._kernels[-1]

    def run(self, text, **options):
        """Save the notebook, Run All in a new kernel, and kill that. The cell that loads the extension is added."""
        cells = [LOAD, *split(text)]
        self.save(cells)
        with self.kernel(**options) as kernel:
            return kernel.run_all(cells)

    def counts(self):
        """How often each `witness.ran(name)` really executed."""
        return Counter(line for line in self._log.read_text().splitlines() if line != "#restarted")

    def runs(self):
        return Store(Settings(self.state)).runs()

    def plan(self, index=0):
        """Of the newest run, as the journal has it."""
        with inspect(self.runs()[index]) as archive:
            return make_plan(archive)

    def close(self):
        for kernel in self._kernels:
            kernel.kill()

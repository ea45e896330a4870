"""Starts kernels by forking a warm process, which spares each the imports that take most of its start.

Such a kernel is a whole ipykernel in a process of its own, and SIGKILL takes all its state.
"""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from jupyter_client.provisioning import LocalProvisioner

_PROGRAM = Path(__file__).with_name("warm_parent.py")
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "HOME")  # prefixes of variables that a fork is too late to change
_parents = {}


def _fork(argv, cwd, env):
    """Each hash seed has its own parent, so kernels also differ in the order of sets and in addresses."""
    fixed = {name: value for name, value in sorted(env.items()) if name.startswith(_READ_AT_START)}
    fixed.pop("PYTHONPATH", None)  # the child applies it, since it may differ for each lab
    if (key := json.dumps(fixed)) not in _parents:
        pipe, command = subprocess.PIPE, [sys.executable, _PROGRAM]
        _parents[key] = subprocess.Popen(command, env=fixed, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
    parent = _parents[key]
    print(json.dumps({"argv": argv, "cwd": str(cwd), "env": env}), file=parent.stdin, flush=True)
    return int(parent.stdout.readline())


def stop_parents():
    while _parents:
        parent = _parents.popitem()[1]
        parent.stdin.close()
        parent.stdout.close()
        parent.wait()


class ForkedProcess:
    """As much of `Popen` as a provisioner uses. Only the warm parent learns the exit status."""

    stdin = stdout = stderr = None

    def __init__(self, pid):
        self._process = psutil.Process(pid)

    def poll(self):
        return None if self._process.is_running() else 0

    def wait(self):
        self._process.wait()
        return 0

    def send_signal(self, number):
        with suppress(psutil.NoSuchProcess):
            self._process.send_signal(number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkingProvisioner(LocalProvisioner):
    async def launch_kernel(self, cmd, *, cwd, env, **_):
        self.pid = self.pgid = _fork(cmd, cwd, env)
        self.process = ForkedProcess(self.pid)
        return self.connection_info

"""A program that imports what every kernel imports, and then forks a kernel for each line of JSON on its stdin.

It imports no data library and never makes a shell, so a kernel starts with none of the state that a replay restores.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import sys
from contextlib import suppress

PRELOADED = (
    "cryptography.hazmat.primitives.ciphers.aead",
    "ipykernel.kernelapp",
    "ipykernel.debugger",
    "ipywidgets",
    "nb_durable.kernel.extension",
)


def reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def serve():
    """Returns the request in each child. The parent exits when its stdin closes."""
    signal.signal(signal.SIGCHLD, reap)
    while line := sys.stdin.readline():
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return json.loads(line)
    sys.exit()


def become_kernel(argv, cwd, env):
    """Leave the process as `python -m ipykernel_launcher` would find it."""
    os.setsid()
    os.chdir(cwd)
    os.environ.update(env)  # the parent has none that the kernel should lack
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    print(os.getpid(), flush=True)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)
    sys.orig_argv, sys.argv = argv, argv[2:]
    runpy.run_module(argv[2], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    del sys.path[0]  # this folder
    os.environ["JPY_PARENT_PID"] = str(os.getpid())  # ipykernel reads it at import, and exits when that process does
    os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # or the debugger warns at import
    for module in PRELOADED:
        importlib.import_module(module)
    del os.environ["PYDEVD_DISABLE_FILE_VALIDATION"]
    gc.freeze()  # or each child's first collection would copy every page
    become_kernel(**serve())

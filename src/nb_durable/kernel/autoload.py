"""Loading the extension in every kernel, for a user who has asked for that.

The wheel puts a file in the environment's IPython startup folder, which calls `start` in every shell.
So this module imports next to nothing.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_config_dir

from nb_durable.errors import DurableError, Problem

STARTUP = Path("etc", "ipython", "startup", "50-nb-durable.py")
_SHOWS_THE_PLAN = re.compile(r"^\s*%(\w*load_ext\s+nb_durable|durable(\s+plan)?)\s*(#.*)?$", re.MULTILINE)


def _flag() -> Path:
    return Path(jupyter_config_dir(), "nb_durable_autoload")


def switch(on: bool) -> str:
    """Opt in or out, and say what new kernels will do."""
    flag = _flag()
    try:
        if not on:
            flag.unlink(missing_ok=True)
            return "Auto-load is off: a notebook needs `%load_ext nb_durable`."
        flag.parent.mkdir(parents=True, exist_ok=True)
        flag.write_text("While this file exists, new kernels load nb_durable.\n")
    except OSError as error:
        message = f"{flag} cannot be changed: {error.strerror}. Set JUPYTER_CONFIG_DIR to a folder that you can write."
        raise DurableError(Problem.NOT_ALLOWED, message) from None
    if not (sys.prefix / STARTUP).exists():  # as after `pip install --user`
        return (
            f"Auto-load is on, but {sys.prefix / STARTUP} is missing, so kernels of this environment will not load "
            "nb_durable. Install it into a virtual environment."
        )
    return "Auto-load is on: new kernels load nb_durable by themselves."


def start(shell: Any) -> None:
    if not _flag().exists():
        return
    from nb_durable.kernel.extension import load

    if "nb_durable" in shell.extension_manager.loaded:
        return
    load(shell)
    shell.extension_manager.loaded.add("nb_durable")

    def greet(info: Any) -> None:
        """There is nowhere to show the plan until the user's first cell."""
        if info.store_history:
            shell.events.unregister("pre_run_cell", greet)
            if not _SHOWS_THE_PLAN.search(info.raw_cell):
                extension = load(shell)  # a batch command has put its own in place by now
                extension.binding.notebook.identify()
                extension.board.greet()

    shell.events.register("pre_run_cell", greet)

"""`%durable check`: has the command line rehearse this kernel's run."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from nb_durable.errors import DurableError, Problem
from nb_durable.kernel.binding import ShellBinding
from nb_durable.redact import redact


def check(binding: ShellBinding, run: str) -> None:
    """Of the notebook as saved, or else of the cells executed so far."""
    notebook, settings = binding.notebook, binding.session.settings
    executed = [{"cell_type": "code", "source": source, "metadata": {}} for source in dict.fromkeys(notebook.executed)]
    env = binding.environment | {"NB_DURABLE_MIRROR": settings.mirror or "", "NB_DURABLE_KEY": settings.key or ""}
    if not settings.state_dir_is_default:
        env["NB_DURABLE_STATE_DIR"] = str(settings.state_dir)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "notebook.ipynb")
        copy.write_text(json.dumps(notebook.content() or {"cells": executed}), encoding="utf-8")
        words = ["check", str(copy), "--run", run, f"--known-as={binding.request().notebook}", "--json"]
        argv = [sys.executable, "-P", "-m", "nb_durable", *words]
        done = subprocess.run(
            argv, cwd=notebook.folder, env=env, capture_output=True, stdin=subprocess.DEVNULL, check=False
        )
    if not done.stdout.startswith(b"{"):
        why = redact(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        raise DurableError(Problem.USAGE, f"the rehearsal did not start: {why}. Try `nb-durable check` in a terminal.")
    if "code" in (answer := json.loads(done.stdout)):
        raise DurableError.from_envelope(answer)
    text = answer.pop("text")
    binding.screen.own({"text/plain": text}, {"event": "check", **answer})

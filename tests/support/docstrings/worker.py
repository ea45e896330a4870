"""A program that imports one library, and then forks an IPython shell for each line of JSON on its stdin.

It runs inside the sandbox that `sweep.py` makes. A shell has the real extension and journal, but no ZeroMQ.
"""

import gc
import importlib
import io
import json
import os
import signal
import sys
import traceback
from contextlib import suppress

from IPython.core.interactiveshell import InteractiveShell
from support.docstrings import examples
from support.docstrings.looking import look, without_addresses
from traitlets.config import Config

from nb_durable.kernel import extension


class Screen(io.StringIO):
    def take(self):
        text = self.getvalue()
        self.seek(0)
        self.truncate()
        return without_addresses(text)


def make_shell():
    config = Config()
    config.HistoryManager.enabled = False
    config.DisplayFormatter.active_types = ["text/plain"]
    config.InteractiveShell.xmode = "Minimal"
    shell = InteractiveShell.instance(config=config)
    shell.displayhook.write_output_prompt = lambda: None
    return shell


def execute(shell, cells, steps, finish):
    """The first `steps` cells after the imports are steps. With `finish`, the variables are looked at in the end."""
    sys.stdout = screen = Screen()
    report, given = {"outputs": [], "lines": {}, "values": {}}, set(shell.user_ns)

    def note_line(bundle, facts, **where):
        if "step" in facts:
            report["lines"][facts["step"]] = facts["event"], bundle["text/plain"]

    if steps:
        extension.load(shell).binding.screen.own = note_line
    for number, cell in enumerate(cells):
        result = shell.run_cell(f"%%step s{number}\n{cell}" if 0 < number <= steps else cell, store_history=True)
        report["outputs"].append(screen.take())
        if not result.success:
            return report | {"error": f"cell {number}: {result.error_before_exec or result.error_in_exec!r}"}
    for name in sorted(shell.user_ns.keys() - given) if finish else ():
        if not name.startswith("_"):
            report["values"].update(look(shell.user_ns[name], name))
    return report


def become_notebook(shell, answers, folder, seconds, **notebook):
    """Never returns: like a crashed kernel, it ends by SIGKILL."""
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)  # processor time, which a busy machine does not stretch
        signal.alarm(round(10 * seconds))
        os.chdir(folder)
        shell.starting_dir = folder
        loaded = set(sys.modules)
        try:
            report = execute(shell, **notebook)
        except BaseException:
            report = {"error": traceback.format_exc()}
        json.dump(report | {"imported": [name for name in sys.modules if name not in loaded]}, answers)
        answers.flush()
    finally:
        os.kill(os.getpid(), signal.SIGKILL)


def run_forked(shell, request):
    gc.freeze()  # or the child's first collection would copy every page
    with open(os.memfd_create("answer"), "w+") as answers:
        if not (child := os.fork()):
            become_notebook(shell, answers, **request)
        os.waitpid(child, 0)
        answers.seek(0)
        return answers.read() or json.dumps({"error": "it ran out of time, or crashed", "imported": []})


def serve(library):
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    shell = make_shell()
    print(json.dumps(examples.find(library)), file=replies, flush=True)
    os.dup2(1, 2)
    for request in map(json.loads, requests):
        for module in request.pop("preload"):  # what one child had to import, the next need not
            with suppress(Exception):
                importlib.import_module(module)
        print(run_forked(shell, request), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])

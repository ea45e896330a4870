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

# Processor time for an example in a plain run. With steps it gets twenty times as much.
SECONDS = 1.0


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


class Notebook:
    """Examples, one after another. Each begins with no variables, but with the libraries as the last one left them."""

    def __init__(self, shell, durable):
        self._shell, self._given = shell, set(shell.user_ns)
        sys.stdout = self._screen = Screen()
        if durable:
            extension.load(shell).binding.screen.own = self._note_line

    def _note_line(self, bundle, facts, **where):
        if "step" in facts:
            self._report["lines"][facts["step"].partition("_")[2]] = facts["event"], bundle["text/plain"]

    def run(self, position, cells, steps=0, finish=True):
        """The first `steps` cells after the imports are steps. With `finish`, the variables are looked at last."""
        shell = self._shell
        self._report = report = {"outputs": [], "lines": {}, "values": {}}
        for number, cell in enumerate(cells):
            header = f"%%step e{position}_s{number}\n" * (0 < number <= steps)
            result = shell.run_cell(header + cell, store_history=True)
            report["outputs"].append(self._screen.take())
            if not result.success:
                report["error"] = f"cell {number}: {result.error_before_exec or result.error_in_exec!r}"
                break
        if names := sorted(name for name in shell.user_ns.keys() - self._given if not name.startswith("_")):
            for name in names * finish:
                report["values"].update(look(shell.user_ns[name], name))
            shell.run_cell(f"del {', '.join(names)}", store_history=True)
        self._screen.take()
        return report


def become_notebook(shell, answers, folder, durable, examples):
    """Never returns: like a crashed kernel, it ends by SIGKILL. So does an example that is out of time."""
    try:
        os.chdir(folder)
        shell.starting_dir = folder
        loaded, notebook = set(sys.modules), Notebook(shell, durable)
        for position, example in enumerate(examples):
            seconds = SECONDS * (20 if durable else 1)
            signal.setitimer(signal.ITIMER_PROF, seconds)  # processor time, which a busy machine does not stretch
            signal.alarm(round(10 * seconds))
            try:
                report = notebook.run(position, **example)
            except BaseException:
                report = {"error": traceback.format_exc()}
            report["imported"] = [name for name in sys.modules if name not in loaded]
            loaded.update(report["imported"])
            print(json.dumps(report), file=answers, flush=True)
    finally:
        os.kill(os.getpid(), signal.SIGKILL)


def run_forked(shell, request):
    """A report for each example that came to an end."""
    gc.freeze()  # or the child's first collection would copy every page
    with open(os.memfd_create("answers"), "w+") as answers:
        if not (child := os.fork()):
            become_notebook(shell, answers, **request)
        os.waitpid(child, 0)
        answers.seek(0)
        return [json.loads(line) for line in answers if line.endswith("\n")]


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
        print(json.dumps(run_forked(shell, request)), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])

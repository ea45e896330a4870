"""The whole engine in a forked IPython shell, with no sockets, and on a clock that only `witness.work` moves.

Such a shell starts many times sooner than a kernel, and SIGKILL takes all its state too.
"""

import io
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from IPython.core.interactiveshell import InteractiveShell
from support.lab import split
from traitlets.config import Config

from nb_durable.kernel.outputs.screen import IPythonScreen
from nb_durable.session import clock

WORK = 1.1  # seconds, for each `witness.work`


class Shown(NamedTuple):
    stdout: str
    stderr: str
    said: str
    error: str


def make_shell():
    """In a process that is about to fork many, this spares each child the time."""
    config = Config(HistoryManager={"enabled": False}, InteractiveShell={"xmode": "Plain"})
    return InteractiveShell.instance(config=config)


class Shell:
    """Without `durable`, it is a plain one."""

    def __init__(self, *, durable):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
        self._shell, self._said = make_shell(), []
        self._shell.display_pub.clear_output = lambda wait=False: self._out.truncate(self._out.seek(0))
        sys.stdout, sys.stderr = self._out, self._err = io.StringIO(), io.StringIO()
        self.names = self._shell.user_ns
        IPythonScreen.say = lambda screen, text, **facts: self._said.append(text)
        IPythonScreen.own = lambda *args, **kwargs: None
        self.execute("import witness, nb_durable as durable" + "\n%load_ext nb_durable" * durable)

    def execute(self, source):
        self._out.truncate(self._out.seek(0))
        self._err.truncate(self._err.seek(0))
        self._said.clear()
        result = self._shell.run_cell(source, store_history=True)
        error = result.error_before_exec or result.error_in_exec
        text = f"{type(error).__name__}: {error}" if error else ""
        return Shown(self._out.getvalue(), self._err.getvalue(), "\n".join(self._said), text)

    def run_all(self, cells):
        """Up to the first error."""
        shown = []
        for cell in cells:
            shown.append(self.execute(cell))
            if shown[-1].error:
                break
        return shown


class Bench:
    """A workspace and a state dir for such shells."""

    def __init__(self, root):
        self.root, self.work, self._log = root, root / "work", root / "witness.log"
        self.work.mkdir(parents=True)
        self._log.touch()

    def done(self):
        """How often each `witness.work(name)` has begun."""
        return Counter(line for line in self._log.read_text().splitlines() if line[0] != "#")

    def plan_fault(self, kind, after):
        """`witness.work` will "kill", "interrupt" or "fail", once it has gone well so many more times."""
        lines = len(self._log.read_text().splitlines())
        with self._log.open("a") as log:
            log.write(f"#{kind} at {lines + after + 2}\n")

    def run(self, text, **options):
        """Run All in a new shell. Gives what the last cell to execute has shown, or None if the shell was killed."""
        return self.in_shell(lambda shell: shell.run_all(split(text))[-1], **options)

    def in_shell(self, program, *, durable=True):
        """Gives `program(shell)`, or None if the shell was killed."""
        source, sink = os.pipe()
        with warnings.catch_warnings(action="ignore"):  # about the parent's threads, which the child has no use for
            child = os.fork()
        if not child:
            try:
                answer = pickle.dumps((self._serve(program, durable), None))
            except BaseException:
                answer = pickle.dumps((None, traceback.format_exc()))
            with open(sink, "wb") as pipe:
                pipe.write(answer)
            os._exit(0)
        os.close(sink)
        with open(source, "rb") as pipe:
            answer = pipe.read()
        os.waitpid(child, 0)
        result, failure = pickle.loads(answer) if answer else (None, None)
        assert not failure, failure
        return result

    def _serve(self, program, durable):
        os.chdir(self.work)
        sys.path.insert(0, str(Path(__file__).parent / "kernel_side"))
        sys.modules.pop("witness", None)
        os.environ.update(
            WITNESS_LOG=str(self._log),
            IPYTHONDIR=str(self.root / "ipython"),
            NB_DURABLE_STATE_DIR=str(self.root / "state"),
            NB_DURABLE_NOTEBOOK=str(self.work / "notebook.ipynb"),
            NB_DURABLE_DEBUG="1",
        )
        log = os.open(self._log, os.O_RDONLY)
        clock.now = lambda: WORK * os.pread(log, 1 << 24, 0).count(b"\n")
        return program(Shell(durable=durable))

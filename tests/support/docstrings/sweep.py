"""Runs docstring examples as notebooks: twice plainly, and once killed and resumed under another hash seed."""

import ast
import json
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

ROOT = Path(__file__).parents[3]
# Processor time for a plain run. One with steps gets five times as much.
SECONDS = 1.5


class Outcome(StrEnum):
    SAME = "same"
    ANNOUNCED = "ran again, as it had said"
    FAILS = "left out: fails"
    VARIES = "left out: varies"
    DIFFERS = "DIFFERS"
    UNANNOUNCED = "RAN AGAIN"


LEFT_OUT = (Outcome.FAILS, Outcome.VARIES)
FAULTS = (Outcome.DIFFERS, Outcome.UNANNOUNCED)


@dataclass
class Finding:
    name: str
    cells: list[str]
    outcome: Outcome
    detail: str = ""


def sandbox(folder):
    """The examples are strangers' code. They get no network, see no other process, and can write only in `folder`."""
    readable = {"/usr", "/bin", "/lib", "/lib64", "/etc", "/sys", sys.base_prefix, sys.prefix, str(ROOT)}
    mounts = [word for path in sorted(readable) for word in ("--ro-bind-try", path, path)]
    private = ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    isolated = ["--unshare-all", "--die-with-parent", "--new-session"]
    return [shutil.which("bwrap") or "bwrap", *isolated, *private, *mounts, "--bind", folder, folder, "--chdir", folder]


class Worker:
    """A warm process with one library and one hash seed."""

    def __init__(self, library, hash_seed, folder):
        threads = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")
        environment = dict.fromkeys(threads, "1") | {
            "HOME": str(folder / "home"),
            "PYTHONHASHSEED": str(hash_seed),
            "PYTHONPATH": str(ROOT / "tests"),
            "MPLBACKEND": "agg",
            "NB_DURABLE_NOTEBOOK": "example",
            "NB_DURABLE_STATE_DIR": str(folder / "run" / "state"),
        }
        command = [*sandbox(str(folder)), sys.executable, "-P", "-m", "support.docstrings.worker", library]
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.preload = []

    def reply(self):
        if not (line := self.process.stdout.readline()):
            raise RuntimeError("a worker has ended; its own error is above")
        return json.loads(line)

    def ask(self, **request):
        print(json.dumps(request | {"preload": self.preload}), file=self.process.stdin, flush=True)
        self.preload = []
        return self.reply()


class Library(ExitStack):
    """The examples of one library, and the means of checking them."""

    def __init__(self, name):
        super().__init__()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))  # syncs are free
        (self._folder / "home").mkdir()
        self._workers = [Worker(name, hash_seed, self._folder) for hash_seed in (1, 2)]
        for worker in self._workers:
            self.enter_context(worker.process)
        self.examples, _ = (worker.reply() for worker in self._workers)

    def check(self, name, cells, seed):
        first, second = self._workers
        steps = len(cells) - 1
        # A replayed step only shows what it showed before, so its expression is also tried on the restored values.
        notebook = [*cells, *filter(_only_looks, cells[1:])]
        plain = []
        for worker in (first, second):
            plain.append(self._run(worker, notebook))
            if error := plain[-1].get("error"):
                return Finding(name, cells, Outcome.FAILS, error)
        if detail := _difference(*plain):
            return Finding(name, cells, Outcome.VARIES, detail)
        settled = random.Random(f"{seed} {name}").randint((steps + 1) // 2, steps)
        killed = self._run(first, cells[: settled + 1], steps=steps, finish=False)
        resumed = self._run(second, notebook, steps=steps, afresh=False)
        if detail := killed.get("error") or resumed.get("error") or _difference(plain[1], resumed):
            return Finding(name, cells, Outcome.DIFFERS, f"killed after cell {settled}: {detail}")
        return Finding(name, cells, *_reruns(killed["lines"], resumed["lines"], settled))

    def _run(self, worker, cells, *, steps=0, finish=True, afresh=True):
        folder = self._folder / "run" / "notebook"
        if afresh:
            shutil.rmtree(folder.parent, ignore_errors=True)
            folder.mkdir(parents=True)
        seconds = SECONDS * (5 if steps else 1)
        report = worker.ask(folder=str(folder), seconds=seconds, cells=cells, steps=steps, finish=finish)
        for each in self._workers:
            each.preload += report["imported"]
        return report


def _only_looks(cell):
    """An expression, unless it draws, which is slow."""
    return all(isinstance(each, ast.Expr) for each in ast.parse(cell).body) and not cell.startswith(("plt.", "ax"))


def _difference(expected, found):
    for number, (wanted, shown) in enumerate(zip(expected["outputs"], found["outputs"], strict=True)):
        if wanted != shown:
            return f"cell {number} shows {_contrast(wanted, shown)}"
    placeholders = tuple(path for path, text in found["values"].items() if text is None)
    for path in {**expected["values"], **found["values"]}:
        wanted, shown = (report["values"].get(path, "missing") for report in (expected, found))
        if wanted != shown and not any(
            path == each or path.startswith((f"{each}.", f"{each}[")) for each in placeholders
        ):
            return f"`{path}` is {_contrast(wanted, shown)}"
    return None


def _contrast(wanted, shown):
    same = next((n for n, pair in enumerate(zip(wanted, shown, strict=False)) if pair[0] != pair[1]), 0)
    part = slice(max(0, same - 60), same + 100)
    return f"{shown[part]!r}, not {wanted[part]!r}"


def _reruns(recorded, resumed, settled):
    outcome = Outcome.SAME, ""
    for step in (f"s{number}" for number in range(1, settled + 1)):
        (event, said), (again, why) = (
            lines.get(step, ("none", f"{step} has no line")) for lines in (recorded, resumed)
        )
        if again != "replayed":
            if event != "unrecorded" and "it will run again" not in said:
                return Outcome.UNANNOUNCED, why
            outcome = Outcome.ANNOUNCED, outcome[1] or said
    return outcome


def sample(library, seed, count):
    """Yields findings until `count` examples have been compared, or there are no more."""
    names = sorted(library.examples)
    random.Random(seed).shuffle(names)
    while count and names:
        name = names.pop()
        yield (finding := library.check(name, library.examples[name], seed))
        count -= finding.outcome not in LEFT_OUT

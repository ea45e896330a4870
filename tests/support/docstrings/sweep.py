"""Runs docstring examples as notebooks: twice plainly, and once killed and resumed under another hash seed."""

import ast
import json
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import chain, repeat
from pathlib import Path

ROOT = Path(__file__).parents[3]
# Starting a kernel costs more than most examples, so this many share a notebook.
TOGETHER = 12
_CUT_SHORT = {"error": "it ran out of time, or crashed"}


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
    outcome: Outcome = Outcome.SAME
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

    def check(self, examples, seed):
        """Findings for these examples, by name, in one notebook. Those after one that ends a plain run have none."""
        # A replayed step only shows what it showed before, so its expression is also tried on the restored values.
        whole = [{"cells": [*cells, *filter(_only_looks, cells[1:])]} for cells in examples.values()]
        first = self._run(0, whole)
        second = self._run(1, whole[: len(first)])
        findings = [Finding(name, cells) for name, cells in examples.items()][: len(second) + 1]
        before, after = [], []
        for finding, notebook, one, other in zip(findings, whole, first, second, strict=False):
            if error := one.get("error") or other.get("error"):
                finding.outcome, finding.detail = Outcome.FAILS, error
            elif detail := _difference(one, other):
                finding.outcome, finding.detail = Outcome.VARIES, detail
            # What is left out stays in the notebook as plain cells, since it may have changed a library.
            steps = 0 if finding.outcome in LEFT_OUT else len(finding.cells) - 1
            settled = random.Random(f"{seed} {finding.name}").randint((steps + 1) // 2, steps)
            cells = finding.cells[: settled + 1] if steps else notebook["cells"]
            before.append({"cells": cells, "steps": settled, "finish": False})
            after.append(notebook | {"steps": steps})
        for finding in findings[len(second) :]:
            finding.outcome, finding.detail = Outcome.FAILS, _CUT_SHORT["error"]
        if any(each["steps"] for each in after):
            killed = chain(self._run(0, before, durable=True), repeat(_CUT_SHORT))
            resumed = chain(self._run(1, after, durable=True, afresh=False), repeat(_CUT_SHORT))
            for finding, part, *reports in zip(findings, before, second, killed, resumed, strict=False):
                if part["steps"]:
                    finding.outcome, finding.detail = _judge(part["steps"], *reports)
        return [self._confirm(each, seed) for each in findings] if len(examples) > 1 else findings

    def _confirm(self, finding, seed):
        """The rest of an earlier example is new to the resumed run. That may cost a step, but never a value."""
        if finding.outcome not in FAULTS:
            return finding
        (alone,) = self.check({finding.name: finding.cells}, seed)
        if alone.outcome in FAULTS or finding.outcome is Outcome.UNANNOUNCED or _CUT_SHORT["error"] in finding.detail:
            return alone
        return replace(finding, detail=f"only after other examples: {finding.detail}")

    def _run(self, worker, examples, *, durable=False, afresh=True):
        folder = self._folder / "run" / "notebook"
        if afresh:
            shutil.rmtree(folder.parent, ignore_errors=True)
            folder.mkdir(parents=True)
        reports = self._workers[worker].ask(folder=str(folder), durable=durable, examples=examples)
        for each in self._workers:
            each.preload += [module for report in reports for module in report["imported"]]
        return reports


def _judge(settled, plain, killed, resumed):
    if detail := killed.get("error") or resumed.get("error") or _difference(plain, resumed):
        return Outcome.DIFFERS, f"killed after cell {settled}: {detail}"
    return _reruns(killed["lines"], resumed["lines"], settled)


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
        findings = library.check({name: library.examples[name] for name in names[: min(count, TOGETHER)]}, seed)
        del names[: len(findings)]
        count -= sum(finding.outcome not in LEFT_OUT for finding in findings)
        yield from findings

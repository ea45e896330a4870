"""A case is a notebook that is killed and resumed, and must end as it does in a plain kernel. See cases/README.md."""

import re
import subprocess
import sys
import tomllib
from collections import Counter
from dataclasses import dataclass, field

import pytest
from support.lab import DIED, Lab, split

HEADER = re.compile(r"^%%step(?: +(\w[\w-]*))?.*\n(%%\w.*\n)?", re.M)
WENT_ON = re.compile(r"^● ([\w-]+): .*went on", re.M)
SLOW_TO_IMPORT = {"openai", "seaborn", "sklearn", "torch", "transformers"}


@dataclass
class Case:
    cells: str
    files: dict = field(default_factory=dict)
    installed: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    env_after: dict = field(default_factory=dict)
    edit: list = field(default_factory=list)
    between: str = ""
    reruns: list = field(default_factory=list)
    either: list = field(default_factory=list)
    counts: dict = field(default_factory=dict)
    at_most: dict = field(default_factory=dict)
    prints: str | None = None
    refuses: str = ""
    then: str = ""
    counts_when_refused: dict = field(default_factory=dict)
    first_error: str = ""
    never_stored: str = ""
    auto: bool = False
    stderr: bool = False
    needs: list = field(default_factory=list)
    about: str = ""

    def marks(self):
        return [pytest.mark.slow] if SLOW_TO_IMPORT.intersection(self.needs) else []

    def sources(self, *, edited, steps=True):
        """The cells, each step noting that it executed; without `steps`, as plain cells."""
        text = self.cells
        for old, new in self.edit if edited else []:
            assert old in text
            text = text.replace(old, new)

        def noted(header):
            return f"{header[0] if steps else header[2] or ''}witness.ran({header[1] or 'unnamed'!r})\n"

        first = "import witness" + "\n%load_ext nb_durable" * steps + "\n%durable auto" * (steps and self.auto)
        return [first, *(HEADER.sub(noted, cell + "\n").strip() for cell in split(text))]

    def furnish(self, lab):
        for folder, files in ((lab.work, self.files), (lab.installed, self.installed)):
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text)

    def meddle(self, lab):
        if self.between:
            code = f"import os\nfrom pathlib import Path\n{self.between}"
            subprocess.run([sys.executable, "-c", code], cwd=lab.work, check=True)

    def uninterrupted(self, lab):
        self.furnish(lab)
        self.meddle(lab)
        lab.restarted()
        with lab.kernel(**self.env | self.env_after, PYTHONHASHSEED=99) as kernel:
            shown = kernel.run_all(self.sources(edited=True, steps=False))
        assert not shown[-1].error
        return [cell.summary(self.stderr) for cell in shown[1:]]

    def totals(self):
        wanted = Counter(header[1] or "unnamed" for header in HEADER.finditer("\n".join(self.sources(edited=True))))
        wanted.update(self.reruns)
        return {name: count for name, count in {**wanted, **self.counts}.items() if name not in self.either}


def cases_in(folder):
    """As parameters for pytest."""
    return [
        pytest.param(case, id=f"{path.stem}:{name}", marks=case.marks())
        for path in sorted(folder.glob("*.toml"))
        for name, fields in tomllib.loads(path.read_text()).items()
        for case in [Case(**fields)]
    ]


def assert_counts(lab, wanted, shown, went_on=()):
    """A step that went on from a checkpoint may have skipped its first line, which counts its executions."""
    counts = {name: lab.counts()[name] for name in wanted}
    counts |= {name: wanted[name] for name in went_on if name in wanted and counts[name] == wanted[name] - 1}
    assert counts == wanted, "\n".join(cell.said for cell in shown)


def check(case, lab):
    expected = case.uninterrupted(Lab(lab.root / "plain")) if case.prints is None else None
    case.furnish(lab)
    lab.save(cells := case.sources(edited=False))
    with lab.kernel(**case.env) as kernel:
        shown = kernel.run_all(cells[:-1])
    ending = case.first_error or (DIED if "witness.crash()" in case.cells else "")
    assert (ending in shown[-1].error) if ending else not shown[-1].error, shown[-1]
    undisturbed = not (ending or case.edit or case.between or case.env_after or "witness.interrupt()" in case.cells)
    if expected and undisturbed:
        assert [cell.summary(case.stderr) for cell in shown[1:]] == expected[:-1]
    case.meddle(lab)
    lab.save(cells := case.sources(edited=True))
    # Where something executes in the second kernel, a third shows that it has settled.
    settled, went_on = undisturbed and not case.either, []
    for refuses in [case.refuses] if settled else [case.refuses, ""]:
        with lab.kernel(**case.env | case.env_after) as kernel:
            shown = kernel.run_all(cells)
            if refuses:
                assert refuses in shown[-1].error
                assert_counts(lab, case.counts_when_refused, shown)
                assert not kernel.execute(case.then, "then").error
                shown[-1:] = kernel.run_all(cells, len(shown) - 1)
        assert not shown[-1].error, shown[-1].traceback
        got = [cell.summary(case.stderr) for cell in shown[1:]]
        assert (got if expected else got[-1]) == (expected or case.prints)
        went_on += (name for cell in shown for name in WENT_ON.findall(cell.said))
        assert_counts(lab, case.totals(), shown, went_on)
        assert not {name: lab.counts()[name] for name, limit in case.at_most.items() if lab.counts()[name] > limit}
    if case.never_stored:
        files = [path for path in lab.state.rglob("*") if path.is_file()]
        assert not [path for path in files if case.never_stored.encode() in path.read_bytes()]

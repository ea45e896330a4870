"""Over random notebooks, edits and crashes, the plan says nothing that the next Run All belies.

Set TRUTH_SEEDS=200 for a long run.
"""

import itertools
import json
import os
import random
import re
from collections import Counter

import pytest
from support.lab import LOAD

SEEDS = range(int(os.environ.get("TRUTH_SEEDS", "4")))
ROW = re.compile(r"^ +\d+ (\S) (\w+)  +(?:~?[\d.]+ \w+  )?(.*)$", re.M)

# In each cell, {v} is its own variable and {k} a number that edits change. {n} is a number from above, {c} a dict.
PLAIN = {
    "{v} = {k}": "n",
    "{v} = {k}\n{v}_unused = 0": "n",
    "{v} = {n} + {k}": "n",
    "{v} = {{'rate': {k}}}": "c",
    "{v} = {c}": "c",
    "{c}['rate'] = {k}": "",
    "{c}.update(more={k})": "",
    "def {v}_set(): {c}['set'] = {k}\n{v}_set()": "",
    "{v} = {c}['rate'] * {k}": "n",
    "{v} = len(open('data.txt').read()) + {k}": "n",
    "with open('plain.txt', 'w') as out: out.write('x' * {k})": "",
    "os.environ['LEVEL'] = '{k}'": "",
    "random.seed({k})": "",
    "print({n}, {k})": "",
    "{v} = random.randrange(99) + {k}": "n",
    "decimal.getcontext().prec = {k}": "",
}
STEPS = {
    "{v} = {n} * {k}": "n",
    "{v} = {n} % 2 + {m} * {k}": "n",
    "{v} = sum({c}.values()) + {k}": "n",
    "{v} = dict({c}, own={k})": "c",
    "{c}['{v}'] = {n} + {k}": "",
    "{v} = len(open('data.txt').read()) + {k}": "n",
    "{v} = len(open('plain.txt').read()) + {k}": "n",
    "{v} = int(os.environ['LEVEL']) + {k}": "n",
    "{v} = random.randrange(99) + {k}": "n",
    "{v} = twice({k})": "n",
    "{v} = len(str(decimal.Decimal(1) / 3)) + {k}": "n",
}
PRELUDE = [
    "import decimal, os, random\nrandom.seed(0)\nos.environ['LEVEL'] = '0'\n"
    "with open('plain.txt', 'w') as out: out.write('')",
    "base = 1",
    "cfg = {'rate': 1}",
    "def twice(x): return 2 * x + base",
]


class Cell:
    def __init__(self, key, template, fields, name=None):
        self.id, self.template, self.fields, self.name = key, template, fields, name

    @property
    def source(self):
        code = self.template.format(**self.fields) if self.fields else self.template
        if not self.name:
            return code
        # It says what it was given, so that a named cause can be checked.
        given = "".join(f" {name}={{{name}}}" for name in self.numbers_read())
        note = f"assert not witness.ran(f'{self.id}{given}')"
        return f"%%step {self.name}\n{note}\nassert not (witness.count('doom {self.id}') and witness.crash())\n{code}"

    def numbers_read(self):
        return sorted({self.fields[each] for each in "nm" if f"{{{each}}}" in self.template})


class Story:
    """One user at one notebook."""

    def __init__(self, lab, seed):
        self.lab, self.random, self.ids = lab, random.Random(seed), itertools.count()
        self.cells = [Cell(f"top{index}", source, {}) for index, source in enumerate([LOAD, *PRELUDE])]
        self.cells[2] = Cell("base", "{v} = {k}", {"v": "base", "k": 1})
        self.kernel, self.deleted, self.told, self.last_given = None, [], [], {}
        self.last_met = {}  # by step: the code and the data with which it last ended
        for _ in range(9):
            self.insert(len(self.cells))
        (lab.work / "data.txt").write_text("data")
        self.save()

    def insert(self, index, kinds=None):
        kinds = kinds or self.random.choice([PLAIN, STEPS])
        made = [(cell.fields["v"], (PLAIN | STEPS).get(cell.template)) for cell in self.cells[:index] if cell.fields]
        numbers, dicts = ([name for name, kind in [*made, ("cfg", "c")] if kind == each] for each in "nc")
        number, pick = next(self.ids), self.random.choice
        fields = {"v": f"v{number}x", "k": pick([1, 2]), "n": pick(numbers), "m": pick(numbers), "c": pick(dicts)}
        self.cells.insert(
            index, Cell(f"c{number}", pick(list(kinds)), fields, f"s{number}" if kinds is STEPS else None)
        )
        return self.cells[index]

    def save(self):
        self.lab.save([cell.source for cell in self.cells])
        content = json.loads(self.lab.notebook.read_text())
        for saved, cell in zip(content["cells"], self.cells, strict=True):
            saved["id"] = cell.id
        self.lab.notebook.write_text(json.dumps(content))

    def execute(self, cell):
        deleted, self.deleted = self.deleted, []
        return self.kernel.execute(cell.source, cell.id, deletedCells=deleted)

    def restart(self):
        if self.kernel:
            self.kernel.kill()
        self.kernel = self.lab.kernel()
        self.told.append("restart")
        self.execute(self.cells[0])
        self.has_run = False

    def run_all(self, crash_at=None):
        """Gives what became of each step that was reached: whether it executed, and the numbers it was given."""
        self.told.append(f"run all, crashing at {crash_at}")
        (self.lab.root / "witness.log").write_text(f"doom {crash_at}\n")
        fates = {}
        for cell in self.cells:
            before = self.lab.counts()
            shown = self.execute(cell)
            if cell.name:
                noted = [line for line in self.lab.counts() - before if line.split()[0] == cell.id]
                fates[cell.name] = noted and dict(each.split("=") for each in noted[0].split()[1:]), bool(noted)
            if shown.error:
                assert cell.id == crash_at, self.explain(shown.error)
                self.restart()
                break
            self.last_met[cell.id] = self.met(cell)
        return fates

    def met(self, cell):
        """By the words in which a plan names each as a cause."""
        return {"its code": cell.source.partition("\n")[2], "data.txt": (self.lab.work / "data.txt").read_text()}

    def plan(self):
        """The last: an update that was under way may come first."""
        shown = self.kernel.execute("%durable plan", "asking").ours
        text = [each for each in shown if each["metadata"]["nb_durable"]["event"] == "plan"][-1]["data"]["text/plain"]
        return text, {name: (mark, reason) for mark, name, reason in ROW.findall(text)}

    def edit(self):
        """An edit that is not saved is at least executed: nothing else could tell the kernel of it."""
        kind = self.random.choice(["number"] * 5 + ["insert", "insert", "delete", "rename", "file"])
        cells = [cell for cell in self.cells if cell.fields]
        cell = self.random.choice(cells)
        if kind == "number":
            cell.fields["k"] = self.random.choice([k for k in (1, 2, 3) if k != cell.fields["k"]])
        elif kind == "insert":
            cell = self.insert(self.random.randrange(len(PRELUDE) + 1, len(self.cells)), PLAIN)
        elif kind == "rename" and cell.name:
            cell.name += "x"
        elif kind == "delete" and not any(
            cell.fields["v"] in other.source for other in self.cells if other is not cell
        ):
            self.cells.remove(cell)
            self.deleted.append(cell.id)
            cell = self.cells[0]
        else:
            kind = "file"
            (self.lab.work / "data.txt").write_text("data" * self.random.randrange(1, 4))
        saved = kind in ("file", "rename") or not self.has_run or self.random.random() < 0.6
        (self.lab.root / "witness.log").write_text("")
        self.told.append(f"{kind} {cell.id}, {saved=}")
        if saved or self.execute(cell).error:
            self.save()
        else:
            self.last_met[cell.id] = self.met(cell)
            self.last_given.pop(cell.id, None)

    def explain(self, *more):
        return "\n".join([*(f"[{cell.id}] {cell.source}" for cell in self.cells), *self.told, *more])

    def check(self, *, edited):
        text, rows = self.plan()
        steps = [cell for cell in self.cells if cell.name]
        names = {cell.name for cell in steps}
        # After a restart nobody can tell whether a deletion that was not saved still stands.
        assert names == {name for name in rows if name in names or "not saved" not in rows[name][1]}, self.explain(text)
        crash_at = self.random.choice([None, None, self.random.choice(steps).id if steps else None])
        met_before, self.has_run = dict(self.last_met), True
        fates = self.run_all(crash_at)
        tally = Counter()
        for cell in (cell for cell in steps if cell.name in fates):
            (mark, reason), (given, executed) = rows[cell.name], fates[cell.name]
            hedges = " if " in reason
            tally["hedged" if hedges else mark] += 1
            assert edited or not hedges, self.explain(text, f"{cell.name} is hedged")
            assert hedges or executed == (mark != "✓"), self.explain(text, f"{cell.name}: {executed=}")
            for name in re.findall(r"`(\w+)`", reason.partition(" changed")[0]) if mark == "▶" else ():
                before = self.last_given.get(cell.id, {})
                assert name not in before or before[name] != given[name], self.explain(text, f"{name} is the same")
            for cause, before in met_before.get(cell.id, {}).items() if mark == "▶" else ():
                is_named = cause in reason.partition(" changed")[0] and " changed" in reason
                assert not is_named or before != self.met(cell)[cause], self.explain(text, f"{cause} is the same")
            if not executed:  # what the result that it used was given is not known here
                self.last_given.pop(cell.id, None)
            elif cell.id != crash_at:
                self.last_given[cell.id] = given
        if "no step left to run" in text:
            assert not any(executed for _, executed in fates.values()), self.explain(text)
        return tally


@pytest.mark.parametrize("seed", SEEDS)
def test_the_next_run_all_does_what_the_plan_was_certain_of(lab, seed):
    story = Story(lab, seed)
    story.insert(len(story.cells), STEPS)
    story.save()
    story.restart()
    story.run_all()
    story.restart()
    tally = story.check(edited=False)
    for _ in range(5):
        for _ in range(story.random.choice([1, 1, 2])):
            story.edit()
        if story.random.random() < 0.4:
            story.restart()
        tally += story.check(edited=True)
    story.save()
    story.restart()
    story.run_all()
    story.restart()
    tally += story.check(edited=False)
    assert tally["✓"] > tally["hedged"] / 2

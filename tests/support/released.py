"""The notebook behind the runs in tests/released/. Add to it only together with a new run."""

from support.lab import split

SECRET = "a secret that guards only a test's fixture"
CELLS = split('''
%load_ext nb_durable
import nb_durable as durable
import os, random
random.seed(7)
shared = [1]
def fresh():
    """Differs each time that it really executes."""
    return os.urandom(4).hex()
---
%%step values
from dataclasses import dataclass
@dataclass
class Row:
    name: str
    tags: list
rows = [Row(fresh(), shared), Row("b", shared)]
table = [{"n": n, "half": n / 2} for n in range(5000)]
drawn, big = random.random(), b"0123456789" * 200_000
shared.append(len(open("input.txt").read()))
print(rows[0].name)
{"a", "b"} == {"b", "a"}
---
%%step libraries
import numpy as np, pandas as pd
grid = np.arange(6.0).reshape(2, 3)
column, frame = grid[:, 1], pd.DataFrame({"n": [1, 2], "s": ["x", fresh()]})
---
@durable.step
def ask(n):
    return fresh()
@durable.write
def send(text):
    return fresh()
---
%%step wrapped
@durable.step(retries=1)
def twice(n, mark=fresh()):
    return mark * n
print(twice(2))
---
%%step inside
answers, receipt, seen = [ask(1), ask(1)], send("hello"), []
for n in durable.loop(range(3), every=1):
    seen.append(fresh())
print(answers, receipt, seen)
assert os.path.exists("go"), "not yet"
---
column[:] = 0
print(rows, rows[1].tags is shared, table[-1], drawn, random.random(), len(big), grid.sum(), frame.to_dict("list"))
print(twice(1), twice.__name__)
''')


def run(lab, mirror, before=None):
    """A mirror is what lets a run be resumed from any folder."""
    (lab.work / "input.txt").write_text("abc")
    lab.save(CELLS)
    with lab.kernel(NB_DURABLE_MIRROR=mirror, NB_DURABLE_KEY=SECRET) as kernel:
        if before:
            error = kernel.execute(f"%load_ext nb_durable\n{before}").error
            assert not error or "nothing to keep" in error
        shown = kernel.run_all(CELLS)
        if shown[-1].error:
            shown.append(kernel.execute(CELLS[-1]))
        kernel.execute("%unload_ext nb_durable")  # gives the lease back
    return shown

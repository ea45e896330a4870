"""The notebooks behind the runs in tests/released/. A format's cells never change once its run is recorded."""

from contextlib import contextmanager

from support.lab import split

SECRET = "a secret that guards only a test's fixture"
TOKEN = "k7Qm2xV9pL4tR8wZ3nB6"
FIRST = split('''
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
# A secret in a value, an error that stays out of the chain, a file that two steps change, and a `keep`.
SINCE_FORMAT_2 = split("""
%%step secret
header = "Bearer " + os.environ["SERVICE_TOKEN"]
print(fresh())
---
%%step tolerated --allow-fail
print(fresh())
raise ValueError("a private error")
---
%%step creates
with open("shared.txt", "w") as file:
    file.write("first")
print(fresh())
---
%%step extends
with open("shared.txt", "r+") as file:
    file.write(file.read().upper())
print(fresh())
---
%%step kept
flavour = os.environ["FLAVOUR"]
print(fresh())
---
print(header == "Bearer " + os.environ["SERVICE_TOKEN"], open("shared.txt").read(), flavour)
""")
# Set-up of a library, a loop with no annotation, and an answer that is shared.
SINCE_FORMAT_3 = split("""
%%step set_up
import calendar, socket
calendar.setfirstweekday(6)
socket.setdefaulttimeout(70)
print(fresh())
---
%%step remade
import time
marks = []
rest = (n for n in range(3))
for n in range(2):
    time.sleep(1.1)
    marks.append(fresh())
print(marks)
---
once = durable.step(shared=True)(lambda n: fresh())
print(once(1), once(1), calendar.firstweekday(), socket.getdefaulttimeout(), next(rest))
""")
CELLS = {
    1: FIRST,
    2: [*FIRST[:-2], *SINCE_FORMAT_2, *FIRST[-2:]],
    3: [*FIRST[:-2], *SINCE_FORMAT_2, *SINCE_FORMAT_3, *FIRST[-2:]],
}


def record(lab, mirror, version):
    """Run up to the step that fails. Then change an input, and keep the step that read it."""
    keep = 'os.environ["FLAVOUR"] = "new"\n%durable keep kept'
    with _kernel(lab, mirror, version, flavour="old") as kernel:
        shown = kernel.run_all(CELLS[version])
        assert "not yet" in shown[-1].error, shown[-1]
        shown.append(kernel.execute(CELLS[version][-1]))
        assert not kernel.execute(keep).error
    return shown


def replay(lab, mirror, version, keep):
    (lab.work / "go").touch()
    (lab.work / "shared.txt").write_text("firstFIRST")
    with _kernel(lab, mirror, version, flavour="new") as kernel:
        error = kernel.execute(f"%load_ext nb_durable\n%durable keep {keep}").error
        assert not error or "nothing to keep" in error
        return kernel.run_all(CELLS[version])


@contextmanager
def _kernel(lab, mirror, version, flavour):
    """A mirror is what lets a run be resumed from any folder."""
    (lab.work / "input.txt").write_text("abc")
    lab.save(CELLS[version])
    with lab.kernel(NB_DURABLE_MIRROR=mirror, NB_DURABLE_KEY=SECRET, SERVICE_TOKEN=TOKEN, FLAVOUR=flavour) as kernel:
        yield kernel
        kernel.execute("%unload_ext nb_durable")  # gives the lease back

"""Random notebooks with slow statements and loops, which are killed, interrupted, failed and edited inside them."""
# ruff: noqa: E501

import gc
import importlib
import random
import re
import sys
import tempfile
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from support import random_notebooks
from support.shells import Bench, make_shell

PRELUDE = (
    random_notebooks.PRELUDE
    + """
import asyncio, contextlib, csv, io, itertools, json, os, sqlite3, sys, warnings
from tqdm import tqdm, trange
from witness import work
out = []
def items(x):
    return x if isinstance(x, list | dict | tuple | np.ndarray) else [x, 1, 2]
def squares(n):
    for k in range(n): yield k * k
def popped(stack):
    while stack: yield stack.pop()
def noisy(n):
    for k in range(n): yield random.random()
def loud(n):
    for k in range(n):
        print("giving", k)
        yield k
def noting(n):
    for k in range(n):
        out.append(-k)
        yield k
class Shuffled:
    def __iter__(self): return iter(random.sample(range(9), 4))
class Unseeded:
    def __iter__(self): return (os.urandom(8) for _ in range(3))
@contextlib.contextmanager
def bracket():
    out.append("in")
    yield
    out.append("out")
async def later(x):
    await asyncio.sleep(0)
    return x
"""
)

# WORK is slow, and ANY is a random statement. In these, a fault costs only the WORK that it came in.
KEEPING = {
    "statements": "{x} = [WORK, {y}]\nANY\nprint(WORK)\nANY\nput({z}, WORK, {n})",
    "range": "for i in range(4):\n    ANY\n    print(i, WORK)\n    ANY",
    "list": "for i, row in enumerate([[1], [2], [3]], 1):\n    row.append(WORK)\n    put({x}, row, i)",
    "variable": "for i, g in zip(range(4), items({y})):\n    WORK\n    put(g, i, i)\n    ANY",
    "array": "grid = np.zeros((4, 2))\nfor i, row in enumerate(grid):\n    row += i + WORK\n    grid[-1] += 1\nout.append(grid)",
    "extended": "todo = [1]\nfor i in todo:\n    todo += [i + WORK] * (i < 4)\n    ANY",
    "shrinking": "todo = list(range(7))\nfor i in todo:\n    WORK\n    out.append(todo.pop(0) + i)",
    "replaced": "todo = [1, 2, 3, 4]\nfor i in todo:\n    todo = [WORK]\n    out.append(i)",
    "items": "table = dict(p=[1], q=[2], r=[3])\nfor key, row in table.items():\n    row.append(WORK)\n    table[key] = (row, {y})",
    "set": "total = 0\nfor word in set('pqrs'):\n    total += ord(word) * WORK\nout.append(total)",
    "reversed": "todo = [[1], [2], [3]]\nfor row in reversed(todo):\n    row.append(WORK)\nout.append(todo)",
    "break": "for i in range(9):\n    WORK\n    if i == 1: continue\n    ANY\n    if i == 3: break\nelse:\n    out.append(0)\nprint(WORK)",
    "else": "for i in range(3):\n    WORK\n    ANY\nelse:\n    out.append(i + WORK)",
    "while": "k = 0\nwhile (k := k + 1) < 5:\n    WORK\n    if k == 2: continue\n    ANY\nelse:\n    out.append(k)",
    "endless": "todo = [1, 2, 3, 4]\nwhile True:\n    out.append(todo.pop() * WORK)\n    if not todo: break",
    "nested": "for i in range(2):\n    ANY\n    for k in range(3):\n        out.append((i, k, WORK))\n    print(i)",
    "while inside": "for i in range(2):\n    k = 0\n    while k < 2:\n        k += WORK\n        out.append((i, k))",
    "for inside": "i = 0\nwhile (i := i + 1) < 3:\n    for k in 'pq':\n        out.append((i, k, WORK))",
    "comprehension": "i = 'own'\n{x} = [(i, WORK, {y}, random.random()) for i in range(4)]\nout.append(i)",
    "walrus": "total = 0\n{x} = [total := total + i * WORK for i in range(5) if i != 2]\nout.append(total)",
    "peeked": "feed = iter(range(8))\nfor i in feed:\n    out.append((i, WORK, next(feed)))\ndel feed",
    "shared iterator": "box = Box(iter(range(7)))\nfor i in box.item:\n    if WORK + i > 3: break\nout.append(list(box.item))",
    "batches": "todo = [[k] for k in range(6)]\nfor batch in (todo[k : k + 2] for k in range(0, 6, 2)):\n    out.append(batch[WORK])\nout.append(todo)",
    "dict": "{x} = {{i % 3: [WORK, k] for i in range(4) for k in [i]}}",
    "set made": "{x} = {{i % 3 + WORK for i in range(4)}}",
    "if": "if {n} % 2:\n    for i in range(3):\n        out.append(WORK)\nelse:\n    ANY\n    for i in 'pq':\n        WORK",
    "try": "try:\n    for i in range(4):\n        out.append(WORK / (3 - i))\nexcept ZeroDivisionError:\n    out.append('caught')",
    "finally": "try:\n    ANY\n    for i in range(3):\n        out.append(WORK)\nfinally:\n    k = 7",
    "quiet": "with warnings.catch_warnings(), np.errstate(all='ignore'):\n    for i in range(3):\n        WORK\n        ANY",
    "suppress": "with contextlib.suppress(ZeroDivisionError):\n    for i in range(4):\n        out.append(WORK / (3 - i))\n    k = 5",
    "await": "for i in range(3):\n    out.append(await later(i + WORK))",
    "awaited": "{x} = [await later(WORK) for i in range(3)]",
    "generator": "for i in squares(4):\n    out.append(i + WORK)",
    "named generator": "feed = squares(4)\nfor i in feed:\n    out.append(i + WORK)\ndel feed",
    "product": "for i, k in itertools.product(range(2), 'pq'):\n    out.append((i, k, WORK))",
    "shuffled": "for i in range(2):\n    for k in Shuffled():\n        out.append((k, WORK, random.random()))",
    "rows": "frame = pd.DataFrame({{'u': [1, 2, 1]}})\nfor i, row in frame.iterrows():\n    frame.loc[i, 'v'] = row.u + WORK\nout.append(frame)",
    "texts": "frame = pd.DataFrame({{'u': list('pqr')}})\nfor row in frame.itertuples():\n    frame.at[row.Index, 'v'] = row.u * WORK\nout.append(frame)",
    "columns": "frame = pd.DataFrame({{'u': [1, 2, 1]}})\nfor i, k in zip(frame.index, frame['u']):\n    frame.loc[i, 'v'] = k + WORK\nout.append(frame)",
    "sampled": "frame = pd.DataFrame({{'u': [1, 2, 3, 4]}})\nfor i, row in frame.sample(frac=1).iterrows():\n    out.append((i, WORK, np.random.rand()))",
    "committed": "con = sqlite3.connect('../NAME.db')\nfor i in range(3):\n    out.append(con.execute('select ? where 1 or 0 is not null', [i + WORK]).fetchall())\ncon.close(); del con",
    "groups": "frame = pd.DataFrame({{'u': [1, 2, 1, 3]}})\nfor i, group in frame.groupby('u'):\n    frame.loc[group.index, 'v'] = group.size + WORK\nout.append(frame)",
    "chunks": "open('NAME.csv', 'w').write('u\\n1\\n2\\n3\\n')\nfor frame in pd.read_csv('NAME.csv', chunksize=1):\n    out.append(int(frame.u.sum()) + WORK)",
    "lines": "open('NAME', 'w').write('p\\nq\\nr\\n')\nwith open('NAME') as source:\n    for line in source:\n        out.append((line, WORK))",
    "bar": "for i in tqdm(range(4), desc='bar'):\n    out.append(i + WORK)",
    "named bar": "for i in (bar := trange(3)):\n    bar.set_postfix(i=WORK)\n    out.append(i)",
    "manual bar": "with tqdm(total=3) as bar:\n    for i in range(3):\n        bar.update(WORK)\n    out.append(bar.n)",
    "explicit": "for i in durable.loop(range(4)):\n    out.append(i + WORK)\n    ANY",
    "appended": "for i in range(4):\n    with open('NAME', 'a') as file:\n        file.write(f'{{i}}\\n')\n    WORK",
    "flushed": "with open('NAME', 'a') as file:\n    for i in range(4):\n        print(i, file=file, flush=True)\n        WORK",
    "buffered": "with open('NAME', 'a') as file:\n    for i in range(4):\n        file.write(str(i) * 5000)\n        WORK",
    "written": "with open('NAME', 'w', newline='') as file:\n    writer = csv.DictWriter(file, ['i'])\n    writer.writeheader()\n    for i in range(4):\n        writer.writerow(dict(i=i)); file.flush()\n        WORK",
    "held open": "file = open('NAME', 'w')\nfor i in range(3):\n    print(i, WORK, file=file)\nfile.close()",
    "to_csv": "for i in range(4):\n    pd.DataFrame({{'u': [i]}}).to_csv('NAME', mode='a', header=not i)\n    WORK",
    "dumped": "todo = []\nfor i in range(4):\n    todo.append(WORK)\n    with open('NAME', 'w') as file: json.dump(todo, file)",
    "connection": "con = sqlite3.connect(':memory:')\n{x} = [WORK, con.execute('select 2').fetchall()]\nprint(WORK)\ncon.close(); del con",
}
# Going on could be wrong in these, so they may start over.
OTHERS = {
    "popped": "todo = [1, 2, 3, 4]\nfor i in popped(todo):\n    out.append((i, WORK, len(todo)))",
    "noisy": "for i in noisy(4):\n    out.append((i, WORK, random.random()))",
    "loud": "for i in loud(4):\n    print(i, WORK)",
    "noting": "for i in noting(4):\n    out.append(i + WORK)",
    "bracket": "with bracket():\n    for i in range(3):\n        out.append(WORK)",
    "closures": "made = [(WORK, lambda: i) for i in range(3)]\nout.append([each() for _, each in made]); del made",
    "unseeded": "with open('NAME', 'w') as file:\n    for i in range(2):\n        for k in Unseeded():\n            print(i, WORK, file=file, flush=True)",
    "changed rows": "todo = [[k] for k in range(4)]\nfor row in (row for row in todo):\n    if WORK + row[0] > 3: row.append(0)\nout.append(todo)",
    "text": "with io.StringIO() as file:\n    for i in range(3):\n        print(WORK, file=file)\n    out.append(file.getvalue())",
    "memory": "con = sqlite3.connect(':memory:', isolation_level=None)\ncon.execute('create table t (i)')\nfor i in range(3):\n    con.execute('insert into t values (?)', [i + WORK])\nout.append(con.execute('select * from t').fetchall())\ncon.close(); del con",
    "late": "total = 0\nfor i in (k + total for k in range(4)):\n    total += i + WORK\nout.append(total)",
    "redirected": "old, sys.stdout = sys.stdout, io.StringIO()\nfor i in range(3):\n    print(WORK)\nout.append(sys.stdout.getvalue()); sys.stdout = old; del old",
    "row ahead": "frame = pd.DataFrame({{'u': range(6)}})\nfor row in frame.itertuples():\n    out.append(row.u * WORK)\n    frame.loc[5, 'u'] += 1\ndel row",
    "head pops": "todo = [[1, 2, 3, 4], [5, 6, 7, 8]]\nfor i in (k for k in todo.pop()):\n    out.append(i * WORK)\nout.append(todo)",
    "mapped": "for i in map(lambda k: k + WORK, range(4)):\n    out.append(i)",
}
FORMS = KEEPING | OTHERS
QUICK = [text for text in random_notebooks.STATEMENTS if "\n" not in text and not text.startswith("for ")]


def statements(rng, form, name):
    def quick(found):
        return random_notebooks.statement(rng, QUICK, random_notebooks.NAMES)

    text = random_notebooks.statement(rng, [FORMS[form]], random_notebooks.NAMES)
    return re.sub("ANY", quick, text).replace("WORK", f"work({name!r})").replace("NAME", name)


def outcome(shell, cells, shown=None):
    """What a notebook has printed, holds and has written. None if it failed."""
    shown = shown or shell.run_all(cells)
    said = "\n".join(each.said for each in shown)
    if shown[-1].error:
        return None, f"{said}\n{shown[-1].stdout}"
    names = {name: shell.names[name] for name in (*random_notebooks.NAMES, "out")}
    files = sorted((path.name, path.read_text()) for path in Path().iterdir())
    picture = random_notebooks.picture(names, shell.names)
    return {"printed": [each.stdout for each in shown], "files": files, "values": picture}, said


def check_notebook(cells, edited, fault, after, *, auto=False, again="restart", lost=None):
    """The fault comes after that share of the work. `again`: "restart", "run all" or "cell". `lost`: at most."""

    def as_steps(cells):
        return (
            ["%durable auto"] * auto + cells[:1] + [f"%%step s{n}\n" * (not auto) + c for n, c in enumerate(cells[1:])]
        )

    def carry_on(shell):
        shown = shell.run_all(as_steps(cells))
        if again == "restart":
            return None
        if again == "cell" and shown[-1].error:
            rest = shell.run_all(as_steps(edited)[len(shown) - 1 :])
            if "went on" in rest[0].said:  # otherwise it has executed twice, as a plain cell would
                return outcome(shell, None, shown[auto:-1] + rest)
            return expected, ""
        return outcome(shell, None, shell.run_all(as_steps(edited))[auto:])

    with tempfile.TemporaryDirectory() as folder:
        plain, bench = Bench(Path(folder, "plain")), Bench(Path(folder, "durable"))
        expected, why = plain.in_shell(lambda shell: outcome(shell, edited), durable=False)
        if not expected:
            return why
        bench.plan_fault(fault, int(after * (total := plain.done().total())))
        found = bench.in_shell(carry_on)
        found, said = found or bench.in_shell(
            lambda shell: outcome(shell, None, shell.run_all(as_steps(edited))[auto:])
        )
        changed = [new for old, new in zip(cells, edited, strict=True) if old != new]
        story = "\n---\n".join(
            [f"{fault} at {after:.2f} of {total}, {again}, {auto=}", *cells[1:], "edited:", *changed, said]
        )
        assert "nb_durable failed" not in said and found, story
        for part in expected:
            differing = [pair for pair in zip_longest(found[part], expected[part]) if pair[0] != pair[1]]
            assert not differing, f"{story}\n{part}, as found and as expected: {str(differing)[:600]}"
        assert lost is None or bench.done().total() <= total + lost, f"{story}\n{bench.done()} for {plain.done()}"
        return None


def warm_up():
    """Do in this process what each of its shells would otherwise do first."""
    cells = [PRELUDE.format(n=0), f"%%step\n{statements(random.Random(0), 'bar', 'n')}"]
    make_shell()
    with tempfile.TemporaryDirectory() as folder:
        modules = Bench(Path(folder)).in_shell(lambda shell: shell.run_all(cells) and list(sys.modules))
    for name in set(modules) - {"witness"}:
        with suppress(ImportError):
            importlib.import_module(name)
    gc.freeze()


def check(seed):
    """Returns whether the notebook could run at all."""
    rng = random.Random(seed)
    forms = [rng.choices(list(FORMS), k=rng.randint(1, 2)) for _ in range(rng.randint(1, 2))]
    parts = [[statements(rng, form, f"n{i}{k}") for k, form in enumerate(each)] for i, each in enumerate(forms)]
    cells = [PRELUDE.format(n=seed % 5), *map("\n".join, parts)]
    fault, auto = rng.choice(["kill", "kill", "interrupt", "fail"]), rng.random() < 0.25
    again = "restart" if fault == "kill" else rng.choice(["restart", "run all", "cell"])
    appends = any("'a'" in cell for cell in cells[1:])  # starting over would have to ask, and would append twice
    edit = rng.choice(["none", "none", "below"] + ["anywhere"] * (not appends))
    edited, extra = list(cells), random_notebooks.statement(rng, QUICK, random_notebooks.NAMES)
    if edit == "below":
        edited[-1] += f"\n{extra}"
    elif edit == "anywhere":
        again = "run all" if again == "cell" else again
        lines = edited[index := rng.randrange(1, len(cells))].splitlines()
        at = rng.choice([n for n, line in enumerate(lines) if not line.startswith(("else", "except", "finally"))])
        lines.insert(at, re.match(" *", lines[at])[0] + extra)
        edited[index] = "\n".join(lines)
    keeps = edit != "anywhere" and all(form in KEEPING for each in forms for form in each)
    if appends and (not keeps or (auto and again == "run all")):
        return False
    lost = 1 if keeps and not (auto and again == "run all") and again != "cell" else None
    try:
        return not check_notebook(cells, edited, fault, rng.random(), auto=auto, again=again, lost=lost)
    except AssertionError as error:
        raise AssertionError(f"seed {seed}: {error}") from None

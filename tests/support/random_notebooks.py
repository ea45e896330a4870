"""Random notebooks, crashed and edited at random, held against plain execution."""

import enum
import random
import types

import numpy as np
import pandas as pd
from support.bare import Disk, Session, code_of

NAMES = "abcdef"
PRELUDE = """
import collections, random, numpy as np, pandas as pd
Pair = collections.namedtuple("Pair", "left right")
random.seed({n}); np.random.seed({n})
class Box:
    made = 0
    def __init__(self, item):
        Box.made += 1
        self.item = item
def part(x, n):
    if isinstance(x, np.ndarray): return x[n % 2 :: 1 + n % 2] if x.size > 1 else x
    if isinstance(x, pd.DataFrame): return x.iloc[n % 2 :] if len(x) > 1 else x
    if isinstance(x, list): return x[n * 37 % len(x)] if x else x
    if isinstance(x, dict): return list(x.values())[n % len(x)] if x else x
    if isinstance(x, tuple): return x[n % len(x)]
    return getattr(x, "item", x) if isinstance(x, Box) else x
def put(x, y, n):
    if isinstance(x, np.ndarray): x[n % len(x)] += n + 1
    elif isinstance(x, pd.DataFrame): x.iloc[0, 0] += n + 1; x[f"c{{n % 3}}"] = n
    elif isinstance(x, list): x.insert(n % 2 * len(x), y)
    elif isinstance(x, dict): x[n % 3] = y
    elif isinstance(x, set): x.add(f"m{{n}}")
    elif isinstance(x, Box) or callable(x): x.item = y
def take(x, n):
    if isinstance(x, list) and x: return x.pop(n * 41 % len(x))
    if isinstance(x, dict) and x: return x.pop(next(iter(x)))
    return n
def counter(held):
    def tick():
        nonlocal held
        held = [held]
        return held
    return tick
a, b, c, d, e, f = [0], {{1: []}}, np.arange(6), 3, [[i] for i in range(130)], pd.DataFrame({{'u': [1, 2]}})
"""
STATEMENTS = [
    *("{x} = {n}", "{x} = [{n}, {y}]", "{x} = {{{n}: {y}, 'k': []}}", "{x} = ({y}, {z})", "{x} = {{'p', 'q', {n}}}"),
    *("{x} = np.arange({n} + 2.0)", "{x} = pd.DataFrame({{'u': [1, {n}, 3], 'v': 0.5}})", "{x} = Box({y})"),
    *(
        "{x} = [{{'i': i, 'l': [{n}]}} for i in range(140)]",
        "{x} = [{y}] * 130",
        "{x} = [np.arange(3) + i for i in range(130)]",
        "{x} = np.arange(99.0) * {n}",
        "{x} = [(i, (0, 1), {{0: ([i],)}}) for i in range(135)]",
        "{x} = [Box([i]) for i in range(135)]",
        "{x} = [Pair(i, [i]) for i in range(135)]",
        "{x} = {y}[::2] if isinstance({y}, list) else {y}",
    ),
    *(
        "{x} = {y}",
        "{x}, {y} = {y}, {x}",
        "{x} = part({y}, {n})",
        "{x} = part(part({y}, {n}), 1)",
        "{x} = take({y}, {n})",
    ),
    *("put({x}, {y}, {n})", "put({x}, {n}, {n})", "put(part({x}, {n}), {y}, {n})", "put({x}, take({y}, {n}), {n})"),
    *("put(take({x}, {n}), {n}, 1)", "del {x}; {x} = {n}", "g = {y}; del g", "g = {y}", "if {n} % 2: {x} = {y}"),
    *("def {x}(seen=[]):\n    seen.append({n})\n    return {y}", "{x} = counter({y})", "{x} = lambda: [{y}]"),
    *("def {x}():\n    global {z}\n    {z} = {n}", "{x} = {y}() if callable({y}) else {y}", "Box.made += {n}"),
    *(
        "{x} = {y}.reset_index(drop=True) if isinstance({y}, pd.DataFrame) else {y}",
        "put({y}, {n}, {n}); {x} = {y}.copy(deep=False) if isinstance({y}, pd.DataFrame) else {y}",
        "{x} = random.random()",
        "{x} = np.random.rand(3)",
        "for i in range({n} % 3): {x} = [i, {x}]",
    ),
]


def statement(rng):
    x, y, z = rng.sample(NAMES, 3)
    return rng.choice(STATEMENTS).format(x=x, y=y, z=z, n=rng.randrange(6))


def cell(rng, number):
    body = "\n".join(statement(rng) for _ in range(rng.randint(1, 3)))
    return f"#step s{number}\n{body}" if rng.random() < 0.7 else body


def picture(names):
    """The object graph, written out with no help from the code under test."""
    numbers, lines, pending = {}, [], []

    def show(obj):
        if isinstance(obj, int | float | str | enum.Enum | types.ModuleType | np.generic | None):
            return repr(obj)
        if isinstance(obj, tuple):
            return f"({', '.join(map(show, obj))})"
        if id(obj) not in numbers:
            numbers[id(obj)] = len(pending)
            pending.append(obj)
        return f"#{numbers[id(obj)]}"

    lines += (f"{name} = {show(names[name])}" for name in sorted(names) if not name.startswith("__"))
    for obj in pending:
        if isinstance(obj, np.ndarray):
            content = obj.tolist(), show(obj.base)
        elif isinstance(obj, pd.DataFrame):
            content = obj.to_dict()
        elif isinstance(obj, set):
            content = sorted(map(repr, obj))
        elif isinstance(obj, list | dict):
            content = [show(each) for each in (obj.items() if isinstance(obj, dict) else obj)]
        elif isinstance(obj, type):
            content = getattr(obj, "made", None)
        elif isinstance(obj, types.FunctionType):
            cells = tuple(each.cell_contents for each in obj.__closure__ or ())
            content = (
                obj.__code__.co_code,
                obj.__globals__ is names,
                show((obj.__defaults__, cells, *vars(obj).items())),
            )
        else:
            content = show((type(obj), *vars(obj).items()))
        lines.append(f"{type(obj).__name__} {content}")
    return [*lines, random.random(), np.random.rand()]


def run(cells, disk=None, *, steps=True):
    with Session(disk) as session:
        session.run(cells, steps=steps)
        return session, picture(session.names)


def untouched(cells, first_edit):
    """The steps that an edit cannot have reached: those above it, and those that read nothing at all."""
    for index, source in enumerate(cells):
        if source.startswith("#step"):
            code = code_of(source)
            reads_nothing = not code.reads and code.binds == code.always_binds and not code.words & set(NAMES)
            if index < first_edit or (index > first_edit and reads_nothing):
                yield source.split()[1]


def check(seed):
    """Returns how many steps replayed."""
    rng = random.Random(seed)
    cells = [PRELUDE.format(n=seed % 5), *(cell(rng, number) for number in range(rng.randint(3, 9)))]
    if rng.random() < 0.3:
        cells[0] = f"#step prelude{cells[0]}"
    disk, crash = Disk(), rng.randint(2, len(cells))
    settled = set(run(cells[:crash], disk)[0].executed)
    edited = len(cells)
    if rng.random() < 0.6:
        edited = rng.randrange(1, len(cells))
        cells[edited : edited + rng.randint(0, 1)] = [cell(rng, 99)] * (rng.random() < 0.8)
    story = f"seed {seed}, crashed after {crash}, edited at {edited}:\n" + "\n---\n".join(cells[1:])

    expected = run(cells, steps=False)[1]
    resumed, found = run(cells, disk)
    assert found == expected, story
    assert not settled & set(untouched(cells, edited)) & set(resumed.executed), (resumed.why, story)
    again, found = run(cells, disk)
    assert found == expected, story
    assert again.executed == [], (again.why, story)
    return 2 * sum(each.startswith("#step") for each in cells) - len(resumed.executed)

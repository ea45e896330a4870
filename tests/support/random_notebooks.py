"""Random notebooks, crashed and edited at random, held against plain execution."""

import collections
import enum
import random
import types

import numpy as np
import pandas as pd
from support.bare import Disk, Session, code_of

from nb_durable.state.values.chunks import CHUNK, MANY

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

# Long containers are stored a chunk at a time. These notebooks have little else, at the lengths where that shows.
LENGTHS = 3 * [3, MANY // 2, MANY - 1, MANY, MANY + 1, MANY + 72]
LENGTHS += [CHUNK // 2, CHUNK - 1, CHUNK, CHUNK + 1, CHUNK + MANY]
LONG_PRELUDE = """
import collections, dataclasses, random, numpy as np, pydantic
random.seed({n}); np.random.seed({n})
Pair = collections.namedtuple("Pair", "left right")
@dataclasses.dataclass(eq=False)
class Row:
    item: object
class Other(Row): pass
@dataclasses.dataclass(frozen=True)
class Frozen:
    item: object
@dataclasses.dataclass(slots=True, eq=False)
class Slotted:
    item: object
class Model(pydantic.BaseModel):
    item: object
def nested(x, depth):
    return nested([x] if depth % 3 else (x,), depth - 1) if depth else x
def items(x):
    if isinstance(x, dict): return list(x.values())
    if isinstance(x, list | tuple | collections.deque | np.ndarray): return list(x)
    return [x.item] if hasattr(x, "item") and not isinstance(x, np.generic) else []
def at(x, n):
    found = items(x)
    return found[[0, -1, 1, len(found) // 2, 127, 4095][n] % len(found)] if found else n
def put(x, y):
    if isinstance(x, np.ndarray): x[-1] = y if x.dtype == object else x[-1] + 1
    elif isinstance(x, list | collections.deque): x.append(y)
    elif isinstance(x, dict): x["item"] = y
    elif isinstance(x, Row | Frozen | Slotted | Model): object.__setattr__(x, "item", y)
def take(x, n):
    if isinstance(x, list) and x: return x.pop([0, -1, len(x) // 2][n % 3])
    if isinstance(x, dict) and x: return x.pop(list(x)[-(n % 2)])
    if isinstance(x, collections.deque) and x: return x.popleft()
    if isinstance(x, Row | Slotted) and hasattr(x, "item"): return (x.item, delattr(x, "item"))[0]
    return n
def reorder(x, n):
    if isinstance(x, list) and x:
        if n % 2: x.reverse()
        else: x[0], x[-1] = x[-1], x[0]
    elif isinstance(x, dict) and x: x[key] = x.pop(key := next(iter(x)))
    elif isinstance(x, collections.deque): x.rotate(n)
def recast(x, n):
    if isinstance(x, Row) and n % 2: x.__class__ = Other
    elif isinstance(x, Row): x.__dict__ = dict(vars(x))
    elif isinstance(x, np.ndarray): x.flags.writeable = x.flags.writeable
a = b = c = d = e = f = 0
"""
ITEMS = [
    *("Row(i)", "Row(i)", "Row([i])", "Row({{'k': (i, [])}})", "Frozen(i)", "Slotted([i])", "Model(item=[i])"),
    *("Row(Row(i))", "Pair(i, 'x')", "Pair(i, [i])", "{{'item': i}}", "{{'item': [i], 'k': (0, 1)}}", "[i, [[i]]]"),
    *("(i, [i])", "i", "np.arange(3) + i", "np.zeros(512 + {n} % 2) if i < 130 else i", "Row(i) if i % 100 else [i]"),
    *("Row({y})", "[{y}]", "nested([i], 4 * {n} if i % 50 == 0 else 0)", "nested([i], 24 - {n} % 3 if i == 0 else 1)"),
    "'x' * (2**16 * (i == 1))",
]
CONTAINERS = [
    *["[{item} for i in range({length})]"] * 5,
    *("tuple({item} for i in range({length}))", "{{i: {item} for i in range({length})}}"),
    *("collections.deque({item} for i in range({length}))", "Row([{item} for i in range({length})])"),
    *("[{item} for i in range({length})] * 2", "np.fromiter(({item} for i in range({length})), object)"),
    "[[{item} for i in range({length})], 0]",
]
LONG_STATEMENTS = [
    *("{x} = {long}", "{x} = {y}", "{x} = at({y}, {n})", "{x} = at(at({y}, {n}), 0)", "{x} = len(items({y}))"),
    *("{x} = items({y})", "{x} = items({y})[1:] + [{n}]", "{x} = items({y})[::-2]"),
    *("{x} = [at(g, 0) for g in items({y})]", "put({x}, {n})", "put({x}, {y})", "put({x}, at({y}, {n}))"),
    *("put({x}, at({x}, {n}))", "put({x}, take({y}, {n}))", "put(at({x}, {n}), {n})", "put(at({x}, {n}), {y})"),
    *("put(at(at({x}, {n}), 0), {n})", "put(at({x}, 0), at({x}, 1))", "for g in items({x}): put(g, {n})"),
    *("for g in items({x}): put(g, [{n}])", "for g in items({x}): put(at(g, 0), {n})", "{x} = take({y}, {n})"),
    *("{x} = take(at({y}, {n}), {n})", "put(at({x}, 0), take(at({x}, 1), {n}))", "take({x}, {n});"),
    *("reorder({x}, {n})", "reorder(at({x}, {n}), {n})", "recast(at({x}, {n}), {n})", "del {x}; {x} = {n}"),
    "{x} = vars(g) if isinstance(g := at({y}, {n}), Row) else {n}",
]


def statement(rng, choices, names):
    x, y, z = rng.sample(names, 3)
    text = rng.choice(choices)
    if "{long}" in text:
        made = rng.choice(CONTAINERS).replace("{item}", rng.choice(ITEMS)).replace("{length}", str(rng.choice(LENGTHS)))
        text = text.replace("{long}", made)
    return text.format(x=x, y=y, z=z, n=rng.randrange(6))


def cell(rng, number, choices, names):
    body = "\n".join(statement(rng, choices, names) for _ in range(rng.randint(1, 3)))
    return f"#step s{number}\n{body}" if rng.random() < 0.7 else body


def picture(names, namespace=None):
    """The object graph, written out with no help from the code under test."""
    numbers, lines, pending = {}, [], []

    def show(obj):
        if isinstance(obj, int | float | str | enum.Enum | types.ModuleType | np.generic | None):
            return repr(obj)
        if isinstance(obj, tuple):
            return f"{type(obj).__name__}({', '.join(map(show, obj))})"
        if id(obj) not in numbers:
            numbers[id(obj)] = len(pending)
            pending.append(obj)
        return f"#{numbers[id(obj)]}"

    lines += (f"{name} = {show(names[name])}" for name in sorted(names) if not name.startswith("__"))
    for obj in pending:
        if isinstance(obj, np.ndarray):
            content = list(map(show, obj)) if obj.dtype == object else obj.tolist(), show(obj.base)
        elif isinstance(obj, pd.DataFrame):
            content = obj.to_dict()
        elif isinstance(obj, set):
            content = sorted(map(repr, obj))
        elif isinstance(obj, list | dict | collections.deque):
            content = [show(each) for each in (obj.items() if isinstance(obj, dict) else obj)]
        elif isinstance(obj, type):
            content = getattr(obj, "made", None)
        elif isinstance(obj, types.FunctionType):
            cells = tuple(each.cell_contents for each in obj.__closure__ or ())
            content = (
                obj.__code__.co_code,
                obj.__globals__ is (namespace or names),
                show((obj.__defaults__, cells, *vars(obj).items())),
            )
        else:
            content = show((type(obj), getattr(obj, "__dict__", None), getattr(obj, "item", "no item")))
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


def needlessly_executed(session):
    """A step that gives an object in a long list another class always executes, and says so."""
    return {name for name in session.executed if "changed the class" not in (session.obstacle[name] or "")}


def check(seed, *, long=False):
    """Returns how many steps replayed."""
    rng = random.Random(seed)
    prelude, choices, names = (LONG_PRELUDE, LONG_STATEMENTS, NAMES[:3]) if long else (PRELUDE, STATEMENTS, NAMES)
    cells = [prelude.format(n=seed % 5), *(cell(rng, f"m{n}", ["{x} = {long}"], names) for n in range(2 * long))]
    cells += (cell(rng, number, choices, names) for number in range(rng.randint(3, 9)))
    if rng.random() < 0.3:
        cells[0] = f"#step prelude{cells[0]}"
    disk, crash = Disk(), rng.randint(2, len(cells))
    settled = set(run(cells[:crash], disk)[0].executed)
    edited = len(cells)
    if rng.random() < 0.6:
        edited = rng.randrange(1, len(cells))
        cells[edited : edited + rng.randint(0, 1)] = [cell(rng, 99, choices, names)] * (rng.random() < 0.8)
    story = f"seed {seed}, crashed after {crash}, edited at {edited}:\n" + "\n---\n".join(cells[1:])

    expected = run(cells, steps=False)[1]
    resumed, found = run(cells, disk)
    assert found == expected, story
    assert not settled & set(untouched(cells, edited)) & needlessly_executed(resumed), (resumed.why, story)
    again, found = run(cells, disk)
    assert found == expected, story
    assert not needlessly_executed(again), (again.why, story)
    return 2 * sum(each.startswith("#step") for each in cells) - len(resumed.executed)

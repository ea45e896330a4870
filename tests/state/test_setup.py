"""What the notebook sets in a library that no list names is an input, and comes back with a replay."""

import sys

import pytest
from support.bare import Disk, Session, assert_resumes

from nb_durable.state.setup import calls
from nb_durable.state.setup.finder import Finder

KNOBS = """
import contextlib, contextvars, functools, itertools, os, random, struct, threading, time, types

_level, _ready, _fast, _lazy, _loaded, _made, _cache = 0, False, False, None, None, 0, {}
_native, _local, _context = bytearray(4), threading.local(), contextvars.ContextVar("knobs", default=0)
options, _registry, _hooks, _ids, _names = {"x": 0}, {}, [], itertools.count(), {}

class Config:
    shared = 0
    def __init__(self): self.x = self._scale = 0
    def update(self, **given):
        for name, value in given.items(): setattr(self, name, value)
    @classmethod
    def share(cls, value): cls.shared = value
    @property
    def scale(self): return self._scale
    @scale.setter
    def scale(self, value): self._scale = value * 2

config = Config()
_plain = {"x": 0}

def get_config(): return config
def get_plain(): return _plain
def get_lazy():
    global _lazy
    if _lazy is None: _lazy = types.SimpleNamespace(x=0)
    return _lazy
def set_level(level):
    global _level
    _level = level
def swap_level(level):
    global _level
    old, _level = _level, abs(level)
    return old
def set_loudly(level):
    print("level", level)
    set_level(int(level))
def go_fast(on=True):
    global _fast
    if _fast != bool(on): _fast = not _fast
def set_native(value): struct.pack_into("i", _native, 0, value)
def register_native(cls, scale=1):
    set_native(cls.n * scale)
    return cls
def extend(cls):
    cls.n += 1
    return cls
def seed_native(value): set_native(value)
def set_local(value): _local.x = value
def set_context(value): _context.set(value)
def set_option(name, value): options[name] = value
def register(name, function):
    if name in _registry: raise KeyError(name)
    _registry[name] = function
def hook(function):
    _hooks.append(function)
    return function
def named(name):
    def add(function):
        _registry[name] = function
        return function
    return add
def load(path):
    global _loaded
    if not _loaded: _loaded = open(path).read()
def send(text):
    with open("sent", "a") as file: file.write(text)
def wait(): time.sleep(0.001)
@contextlib.contextmanager
def at_level(level):
    old = swap_level(level)
    yield
    set_level(old)
def _start():
    global _ready
    _ready = True
def square(x):
    if not _ready: _start()
    if x not in _cache: _cache[x] = x * x
    return _cache[x]
def show(x): print(square(x))
def _name(kind):
    _names.setdefault(kind, 0)
    _names[kind] += 1
    return _names[kind]
class Ids:
    def __init__(self): self.last = 0
    def take(self):
        self.last += 1
        return self.last
def _counter():
    n = 0
    def take():
        nonlocal n
        n += 1
        return n
    return take
_source, _box, _next, _take = Ids(), [0], itertools.count().__next__, _counter()
class Other:
    ids, n, m = itertools.count(), 0, 0
    def __init__(self):
        type(self).n = type(self).n + 1
        self.__class__.m += 1
        _box[0] += 1
        self.numbers = next(self.ids), self.n, self.m, _source.take(), _box[0], _next(), _take()
class Listed:
    all = []
    def __init__(self):
        self.all.append(self)
        self.numbers = len(self.all)
class Thing:
    count = 0
    def __init__(self):
        global _made
        _made += 1
        Thing.count += 1
        self.numbers = _made, Thing.count, next(_ids), _name("thing")
_shared, _own = random.Random(), None
def seed(n): _shared.seed(n)
def reseed(n):
    global _own
    _own = random.Random(n)
def draw(): return (_own or _shared).random()
class Theme:
    def __init__(self, level): self.level = level
    def __repr__(self): return f"Theme({self.level})"
    def __enter__(self): set_level(self.level)
    def __exit__(self, *error): set_level(0)
    def activate(self): set_level(self.level)
def start(level):
    global _loaded
    _loaded = Theme(level)
    return _loaded
def use(theme):
    global _loaded
    _loaded = theme
def set_of(n): return {n}
def swap_native(value):
    old = _native[0]
    set_native(value)
    return old
def exchange(value): return swap_native(value)
def apply(options): set_native(options.level)
_labels = []
def _label():
    _labels.append(f"label {len(_labels)}")
    return _labels[-1]
class Labelled:
    def __init__(self): self.numbers = _label()
def set_zone(zone): set_native(zone.utcoffset(None).days + zone.utcoffset(None).seconds)
class Single:
    _only, x = None, 0
    def __new__(cls):
        if cls._only is None: cls._only = super().__new__(cls)
        return cls._only
class OneEach(type):
    made = {}
    def __call__(cls):
        if cls not in cls.made: cls.made[cls] = super().__call__()
        return cls.made[cls]
class Only(metaclass=OneEach):
    x = 0
@functools.cache
def settings(): return Config()
class Plugin:
    def __init_subclass__(cls): _registry[cls.__name__] = lambda: cls.n
class Reader:
    def state(self): return state()
def state():
    called = [each() for each in (*_registry.values(), *_hooks)]
    values = _level, _fast, vars(config), Config.shared, options, _plain, getattr(_lazy, "x", 0), _loaded
    values += Single().x, Only().x, settings().x
    return repr((values, list(_native), getattr(_local, "x", 0), _context.get(), called))
"""
MODULES = {
    "site-packages/knobs.py": KNOBS,
    "site-packages/over.py": "def state():\n    import knobs\n    return knobs.state()\n",
    "site-packages/apart.py": "def one(): return 1\n",
    "site-packages/plugin.py": "import knobs\nprint('plugged in')\nknobs.set_level(knobs._level + 5)\n",
    "site-packages/addon7.py": "from knobs import named\n@named('f')\ndef f(): return 7\n",
    "site-packages/addon8.py": "import knobs\nknobs.options['x'] = 8\n",
    "site-packages/user.py": "import knobs\nnine = knobs.square(3)\nclass Mine(knobs.Theme): pass\n",
    "own.py": "import knobs\ndef prepare(n): knobs.set_level(n)\ndef prepare_native(n): knobs.set_native(n)\n"
    "def wrap(f):\n    def wrapper(n): f(n)\n    return wrapper\n@wrap\ndef decorated(n): knobs.set_native(n)\n",
    "at_import7.py": "import knobs\nknobs.set_level(7)\n",
    "native7.py": "import knobs\nknobs.set_native(7)\n",
    "native8.py": "import knobs\nknobs.set_native(8)\n",
    "at_import8.py": "import knobs\nknobs.set_level(8)\n",
}
# Each has a 7, which an edit turns into an 8.
FORMS = [
    "knobs.set_level(7)",
    "old = knobs.swap_level(7)",
    "knobs.set_loudly(7)",
    "knobs.go_fast(7 < 8)",
    "knobs.set_native(7)",
    "knobs.set_local(7)",
    "knobs.set_context(7)",
    "knobs.set_option('x', 7)",
    "knobs.config.x = 7",
    "knobs.config.scale = 7",
    "knobs.config.update(x=7)",
    "knobs.options['x'] = 7",
    "knobs.options.update(y=7)",
    "from knobs import config\nconfig.x = 7",
    "from knobs import options\noptions['x'] = 7",
    "from knobs import set_native as put\nput(7)",
    "cfg = knobs.get_config(); cfg.x = 7",
    "cfg = knobs.get_plain(); cfg['x'] = 7",
    "knobs.get_config().x = 7",
    "knobs.get_lazy().x = 7",
    "knobs.Config.shared = 7",
    "knobs.Config.share(7)",
    "n = 7; knobs.set_native(n + 1); del n",
    "def f(): return 7\nknobs.register('f', f)",
    "@knobs.hook\ndef f(): return 7",
    "@knobs.register_native\nclass A: n = 7",
    "from functools import partial\n@partial(knobs.register_native, scale=7)\nclass A: n = 1",
    "@knobs.named('f')\ndef f(): return 7",
    "for name, n in [('x', 1), ('y', 7)]: knobs.set_option(name, n)",
    "for n in (1, 7): knobs.set_native(n)",
    "if 7 < 8: knobs.set_level(1)",
    "if 7 < 8: knobs.set_native(1)",
    "def setup(n): knobs.set_level(n)\nsetup(7)",
    "def setup(n): knobs.set_native(n)\ndef main(): setup(7)\nresult = main()",
    "def setup():\n    import knobs as k\n    k.config.x = 7\nsetup()",
    "class Job:\n    def setup(self): knobs.set_level(7)\nJob().setup()",
    "import own\nown.prepare(7)",
    "from own import prepare_native\nprepare_native(7)",
    "class Job:\n    def setup(self): knobs.set_native(7)\nJob().setup()",
    "knobs.use(knobs.Theme(7))",
    "theme = knobs.start(7)",
    "knobs.Theme(7).activate()",
    "theme = knobs.Theme(7)\n---\ntheme.activate()",
    "knobs.Theme(7).__enter__()",
    "import contextlib\ncontextlib.ExitStack().enter_context(knobs.Theme(7))",
    "knobs.Single().x = 7",
    "knobs.Only().x = 7",
    "knobs.settings().x = 7",
    "single = knobs.Single()\n---\nsingle.x = 7",
    "options = knobs.options; options |= {'x': 7}",
    "put = lambda n: knobs.set_level(n)\n---\nput(7)",
    "list(map(knobs.set_level, [7]))",
    "import functools\nfunctools.partial(knobs.set_level, 7)()",
    "def setup(config): config.x = 7\nsetup(knobs.config)",
    "exec('knobs.set_level(7)')",
    "old = knobs.swap_native(7)",
    "[knobs.set_native(n) for n in [7]]",
    "import datetime as dt\nknobs.set_zone(dt.timezone(dt.timedelta(0, 7)))",
    "def setup():\n    return knobs.set_native(7)\nassert not setup()",
    "import own\nown.decorated(7)",
    "def make(n):\n    def setup(): knobs.set_native(n)\n    return setup\nmake(7)()",
    "getattr(knobs, 'set_' + 'native')(7)",
    "old = knobs.exchange(7)",
    "knobs.apply(knobs.Theme(7))",
    "import functools\nput = functools.partial(knobs.set_native, 7)\nput()",
    "import functools\nput = functools.partial(knobs.set_native, 7)\n---\nput()",
    "class Job: knobs.set_native(7)",
    "class Job:\n    def __init__(self): knobs.set_native(7)\njob = Job()",
    "class Job:\n    def __init__(self): self.go()\n    def go(self): knobs.set_native(7)\n---\njob = Job()",
    "put = lambda n: knobs.set_native(n)\nput(7)",
    "put, other = lambda n: knobs.set_native(n), lambda n: knobs.set_native(-n)\n---\nother(7)",
    "list(map(knobs.set_native, [7]))",
    "def setup(library): library.set_native(7)\nsetup(knobs)",
    "def setup(put): put(7)\nsetup(knobs.set_native)",
    "class Job:\n    def __init__(self): self.c = knobs.config\n    def go(self): self.c.x = 7\nJob().go()",
    "class Job:\n    def __init__(self): self.c = knobs.options\n    def go(self): self.c['x'] = 7\n---\nJob().go()",
    "from unittest import mock\nmock.patch('knobs._level', 7).start()",
    "from unittest import mock\nmock.patch.object(knobs.config, 'x', 7).start()",
    "from unittest import mock\nmock.patch.dict(knobs.options, x=7).start()",
    "import addon7",
    "import at_import7",
    "import native7",
]


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Forgets the libraries, as a new process would."""
    (tmp_path / "site-packages").mkdir()
    for name, text in MODULES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")

    def forget():
        for name in MODULES:
            sys.modules.pop(name.rpartition("/")[2].removesuffix(".py"), None)

    yield forget
    forget()


def using(setup, step="seen = knobs.state()"):
    return f"import knobs\n{setup}\n---\n#step use\n{step}\n---\nprint(seen)"


@pytest.mark.parametrize("form", FORMS)
def test_set_up_in_a_plain_cell_is_an_input(fresh, form):
    assert_resumes(using(form), edit=("7", "8"), reruns=["use"], between=fresh)


@pytest.mark.parametrize("first", ["import knobs\n---\n#step set\n", "#step set\nimport knobs\n"])
@pytest.mark.parametrize("form", FORMS)
def test_set_up_in_a_step_is_restored(fresh, first, form):
    cells = f"{first}{form}\n---\n#step use\nseen = knobs.state()\n---\nprint(seen, knobs.state())"
    session = assert_resumes(cells, between=fresh)
    assert not session.obstacle["set"]


@pytest.mark.parametrize("form", ["knobs.set_level(7)", "knobs.set_native(7)"])
def test_deleting_set_up_is_a_change(fresh, form):
    assert_resumes(using(form), edit=(form, ""), reruns=["use"], between=fresh)


@pytest.mark.parametrize("step", ["import over; seen = over.state()", "seen = reader.state()"])
def test_set_up_bears_on_a_step_that_does_not_name_the_library(fresh, step):
    cells = using("knobs.set_level(7); reader = knobs.Reader()", step)
    assert_resumes(cells, edit=("7", "8"), reruns=["use"], between=fresh)


def test_set_up_does_not_bear_on_a_step_that_uses_another_library(fresh):
    assert_resumes(using("knobs.set_level(7)", "import apart; seen = apart.one()"), edit=("7", "8"), between=fresh)


def test_a_subclass_that_a_library_registers_is_an_input(fresh):
    assert_resumes(using("class Mine(knobs.Plugin): n = 7"), edit=("7", "8"), reruns=["use"], between=fresh)


def test_a_context_that_a_later_cell_enters_and_leaves_open_is_an_input(fresh):
    cells = using("manager = knobs.at_level(7)\n---\nmanager.__enter__()")
    assert_resumes(cells, edit=("7", "8"), reruns=["use"], between=fresh)


def test_what_a_registered_function_reads_is_an_input(fresh):
    cells = using("n = 7\nknobs.register('f', lambda: n)")
    assert_resumes(cells, edit=("7", "8"), reruns=["use"], between=fresh)


@pytest.mark.parametrize(
    "look",
    [
        "knobs.square(3)",
        "y = knobs.square(3)",
        "knobs.show(3)",
        "knobs.wait()",
        "knobs.Thing()",
        "knobs.Theme(3)",
        "knobs.Other()",
        "list(map(knobs.square, [3]))",
        "y = knobs.set_of(3)",
        "y = knobs.state()",
        "import user",
        "from unittest import mock\nwith mock.patch('knobs._level', 3): pass",
        "knobs.send('a')",
        "knobs.set_level(1); knobs.set_level(7)",
        "knobs.config.x = 1; knobs.config.x = 0",
        "with knobs.at_level(3): pass",
        "import apart, math; math.sqrt(2)",
    ],
)
def test_what_leaves_the_set_up_as_it_was_costs_nothing(fresh, look):
    assert_resumes(using("knobs.set_level(7)\npass"), edit=("pass", look), between=fresh)


def test_a_cache_is_not_copied_back(fresh):
    disk = Disk()
    for _ in range(2):
        fresh()
        with Session(disk) as session:
            session.run(["import knobs", "#step a\ny = knobs.square(3)"])
    assert (session.executed, session.names["knobs"]._ready, session.names["knobs"]._cache) == ([], False, {})


def test_a_call_that_touched_a_file_is_not_repeated(fresh, tmp_path):
    disk = Disk()
    for _ in range(2):
        with Session(disk) as session:
            session.run(["import knobs", "#step a\nknobs.send('x')"])
    assert (tmp_path / "sent").read_text() == "x"


def test_set_up_that_reads_a_file_runs_again_and_says_why(fresh):
    cells = "import knobs\n---\n#step a\nknobs.load('own.py')\n---\nprint(knobs.state())"
    assert "`knobs.load`" in assert_resumes(cells, reruns=["a"], between=fresh).obstacle["a"]


def test_more_set_up_calls_than_are_kept_run_again(fresh):
    cells = "import knobs\n---\n#step a\nfor n in range(300): knobs.set_native(n)\n---\nprint(knobs.state())"
    assert "too many" in assert_resumes(cells, reruns=["a"], between=fresh).obstacle["a"]


def test_a_native_function_that_answers_for_many_values_is_no_set_up(fresh):
    cells = "import knobs\n---\n#step a\nanswers = [knobs.exchange(n) for n in range(300)]\n---\nprint(answers)"
    assert_resumes(cells, between=fresh)


def test_a_value_that_a_long_loop_sets_is_restored(fresh):
    cells = "import knobs\n---\n#step a\nfor n in range(300): knobs.set_level(n)\n---\nprint(knobs.state())"
    assert_resumes(cells, between=fresh)


@pytest.mark.parametrize("seed", ["seed", "reseed"])
def test_a_librarys_seeded_generator_goes_on_after_a_replay(fresh, seed):
    cells = f"import knobs\nknobs.{seed}(1)\n---\n#step a\nx = knobs.draw()\n---\nprint(x, knobs.draw())"
    assert_resumes(cells, between=fresh)


@pytest.mark.parametrize("make", ["knobs.Thing()", "knobs.Other()", "knobs.Listed()", "knobs.Labelled()"])
def test_numbering_goes_on_after_a_replay(fresh, make):
    cells = f"import knobs\n---\n#step a\nmade = [{make}, {make}]\n---\nprint({make}.numbers)"
    assert_resumes(cells, between=fresh)


def test_a_name_for_a_librarys_own_table_still_is_one_after_a_replay(fresh):
    cells = using("---\n#step a\ncfg = knobs.get_plain()\n---\ncfg['x'] = 7")
    assert_resumes(cells, edit=("7", "8"), reruns=["use"], between=fresh)


@pytest.mark.parametrize("setter", ["set_level", "set_native"])
def test_a_live_kernel_follows_an_edit_and_replays_the_rest(fresh, setter):
    step = "#step use\nseen = knobs.state()"
    with Session() as session:
        for value in (7, 7, 8, 8):
            session.run([f"import knobs; knobs.{setter}({value})", step])
        assert session.executed == ["use", "use"]


@pytest.mark.parametrize("setter", ["set_level", "set_native"])
def test_a_step_that_sets_up_replays_in_a_live_kernel(fresh, setter):
    with Session() as session:
        session.run(["import knobs", f"#step a\nknobs.{setter}(7); seen = knobs.state()"] * 3)
        assert session.executed == ["a"]


def test_a_step_runs_again_if_a_cell_above_now_sets_what_the_step_had_left(fresh):
    step = "#step a\nseen = knobs.state(); knobs.set_level(7)"
    with Session() as session:
        session.run(["import knobs", step, "knobs.set_level(7)", step])
        assert session.executed == ["a", "a"]


def test_a_watched_call_comes_from_the_users_own_line(fresh):
    cell = "import warnings, calendar\ndef setup():\n    calendar.setfirstweekday(9)\nsetup()"
    with Session() as session, pytest.raises(ValueError, match="bad weekday") as raised:
        session.plain(cell)
    assert [(each.name, each.lineno + 1) for each in raised.traceback[-3:-1]] == [("<module>", 4), ("setup", 3)]
    assert sys.getprofile() is None


def test_a_function_whose_file_was_edited_executes_as_it_was_loaded(fresh, tmp_path):
    with Session() as session:
        session.plain("import own, knobs")
        (tmp_path / "own.py").write_text(MODULES["own.py"].replace("set_native(n)", "set_native(9)"))
        session.plain("own.prepare_native(7)")
        assert session.names["knobs"]._native[0] == 7


@pytest.mark.parametrize("route", ["__import__('plug' + 'in')", "def f():\n    import plugin\nf()", "import plugin"])
def test_a_module_that_the_step_loaded_is_loaded_again_in_silence(fresh, capsys, route):
    disk = Disk()
    for _ in range(2):
        fresh()
        with Session(disk) as session:
            session.plain("import knobs")
            session.step("a", route)
    assert (session.executed, session.names["knobs"]._level) == ([], 5)
    assert capsys.readouterr().out == "plugged in\n"


def test_a_module_that_is_executed_by_hand_is_an_input_and_is_executed_again(fresh):
    load = "import importlib.util as u\nspec = u.find_spec('addon7'); spec.loader.exec_module(u.module_from_spec(spec))"
    assert_resumes(using(load), edit=("7", "8"), reruns=["use"], between=fresh)
    fresh()
    cells = f"import knobs\n---\n#step a\n{load}\n---\nprint(knobs.state())"
    assert "`exec_module` of `addon7`" in assert_resumes(cells, reruns=["a"], between=fresh).obstacle["a"]


def test_a_patch_that_a_later_step_starts_is_restored(fresh):
    cells = (
        "import knobs\nfrom unittest import mock\npatch = mock.patch('knobs._level', 7)\n---\n#step a\npatch.start()"
    )
    assert_resumes(f"{cells}\n---\nprint(knobs.state())", between=fresh)


def test_a_native_call_is_not_repeated_where_nothing_tells_what_it_touched(fresh, monkeypatch):
    monkeypatch.setattr(calls, "_system_counts", tuple)
    cells = "import socket\n---\n#step a\nsocket.setdefaulttimeout(None)\n---\nprint(socket.getdefaulttimeout())"
    assert "`socket.setdefaulttimeout`" in assert_resumes(cells, reruns=["a"], between=fresh).obstacle["a"]


@pytest.mark.parametrize(("step", "reruns"), [("", ["a"]), ("knobs.seed_native(3); ", [])])
def test_a_step_runs_again_if_it_may_draw_from_a_hidden_stream_that_it_did_not_seed(fresh, step, reruns):
    cells = f"import knobs\nknobs.seed_native(3)\n---\n#step a\n{step}x = knobs.state()\n---\nprint(x)"
    said = assert_resumes(cells, reruns=reruns, between=fresh).obstacle["a"]
    assert bool(reruns) == ("`knobs.seed_native` seeded" in (said or ""))


def test_filling_a_functions_own_container_does_not_have_the_cell_read_again_at_each_look(monkeypatch):
    readings, read = [], Finder.read_users
    monkeypatch.setattr(Finder, "read_users", lambda *args: readings.append(args) or read(*args))
    with Session() as session:
        session.names["look"] = lambda: session.scope.setup_of({"json"})
        session.plain("def make(n):\n    row = {}\n    row['n'] = n\n    look()\n    return row")
        counts = []
        for laps in (2, 50):
            readings.clear()
            session.plain(f"rows = [make(n) for n in range({laps})]")
            counts.append(len(readings))
    assert counts[0] >= counts[1] > 0


def test_a_decorator_that_alters_its_class_is_not_repeated(fresh):
    assert_resumes("import knobs\n---\n#step a\n@knobs.extend\nclass A: n = 1\n---\nprint(A.n)", between=fresh)

"""Libraries whose own pickling loses something."""

import copyreg
import importlib
import sys

import pytest
from support.bare import Session, assert_resumes, code_of

from nb_durable.state import Unsaveable

LIBRARY = """
import io, itertools, os, sys, time, weakref

class Forgetful:
    def __init__(self): self.rate, self._hooks, self._cache = 1, [], {}
    def __getstate__(self): return {"rate": self.rate}
    def __setstate__(self, state): self.__init__(); self.rate = state["rate"]

class Rounding:
    def __init__(self, points): self.points = list(points)
    def __reduce__(self): return Rounding, ([round(each, 2) for each in self.points],)

class Addressed(Forgetful):
    def __init__(self): super().__init__(); self._address = id(self)

class Counting(Forgetful):
    def __init__(self): super().__init__(); self._numbers = itertools.count()

class Descriptor(Forgetful):
    def __init__(self): super().__init__(); self._number = os.open(os.devnull, os.O_RDONLY)
    def __del__(self): os.close(self._number)

class Engine(io.BytesIO):
    def __reduce_ex__(self, protocol): return Engine, ()

class Model:
    def __init__(self): self._engine = Engine()
    def __getstate__(self): return {"weights": self._engine.getvalue()}
    def __setstate__(self, state): self._engine = Engine(state["weights"])

def redraw(): return "drawn"

class Artist:
    def __init__(self): self.callback = redraw
    def __getstate__(self): return {**vars(self), "callback": None}

def parse(text): return Grid(float(text))

class Grid:
    def __init__(self, step): self.step, self.made_at = step, os.urandom(8)
    def __reduce__(self): return parse, (f"{self.step:.3f}",)

class Sum:
    def __init__(self, *terms, evaluate=True): self.terms = (sum(terms),) if evaluate else terms
    def __eq__(self, other): return self.terms == other.terms
    def __hash__(self): return hash(self.terms)
    def __reduce__(self): return Sum, self.terms

class Base:
    def __init_subclass__(cls): cls.wrapped = True

class Careless:
    def __init__(self): self.rate, self._formats = 1, {}
    def __getstate__(self): return {"rate": self.rate}

class Stamped:
    def __init__(self): self.rate, self.timestamp = 1, time.time()
    def __getstate__(self): return {**vars(self), "timestamp": None}

def parse_angle(text): return Angle(float(text))

class Angle:
    def __init__(self, radians): self._radians = radians
    def __reduce__(self): return parse_angle, (f"{self._radians:.9f}",)

def look_up(module, name): return getattr(sys.modules[module], name)

class Doubled:
    def __init__(self, function): self.function = function
    def __call__(self): return 2 * self.function()
    def __reduce__(self): return look_up, ("__main__", self.function.__name__)

seed = []

class Key:
    _hash = None
    def __hash__(self):
        self._hash = self._hash or 1 + len(seed)
        return self._hash

class SlottedKey:
    __slots__ = ("_hash",)
    def __init__(self): self._hash = None
    def __hash__(self):
        if self._hash is None: self._hash = len(seed)
        return self._hash

class HashedKey:
    def __init__(self): self.name, self._hash = "a", 2**40 + len(seed)
    def __eq__(self, other): return self.name == other.name
    def __hash__(self): return self._hash

class Task:
    def __init__(self, name): self.name, self._token = name, None
    def __reduce__(self): return Task, (self.name,)
    def __hash__(self): return 1
    def __eq__(self, other):
        self._token = self.name
        return self._token == other.name

def make_header(attributes):
    vars(header := Header.__new__(Header)).update(sorted(attributes.items()))
    return header

class Header:
    def __init__(self): self.width, self.height = 1, 2
    def __reduce__(self): return make_header, (dict(vars(self)),)

class Number:
    def __init__(self, n): self.n, self.known = n, len(seed) * n
    def __getnewargs__(self): return (self.n,)
    def __reduce__(self): return Number, (self.n,)
    def __eq__(self, other): return self.n == other.n
    def __hash__(self): return self.n

class Styled:
    DEFAULT = {"width": 1}
    def __init__(self): self.style = self.DEFAULT

class Measured:
    def __init__(self): self.rate, self.unit = 1, [Sum(1)]
    def __getstate__(self): return {"rate": self.rate}

_UNSET = object()

class Context:
    ABSENT = object()
    def __init__(self): self.matrix = type("matrix", (), {})

context = Context()
first = lambda pair: pair[0]
def order(): return [first]
"""


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "pickler.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("pickler")
    del sys.modules["pickler"]


def replays(body, shown, before="pass"):
    session = assert_resumes(f"import pickler; {before}\n---\n#step a\n{body}\n---\nprint({shown})")
    assert not session.live["a"]


def live_after(body):
    with Session() as session:
        session.step("a", f"import pickler; {body}")
    return session.live["a"]


def test_attributes_that_a_class_does_not_pickle_come_back():
    replays("o = pickler.Forgetful(); o._hooks.append(lambda: 7)", "o._hooks[0]()")


def test_a_change_in_place_to_such_an_attribute_comes_back():
    replays("o._hooks.append(7)", "held[0]._hooks", before="o = pickler.Forgetful(); held = [o]")


def test_an_edit_to_such_an_attribute_runs_the_step_again():
    cells = "import pickler; o = pickler.Forgetful(); o._hooks += [1]\n---\n#step a\nn = sum(o._hooks)\n---\nprint(n)"
    assert_resumes(cells, edit=("[1]", "[2]"), reruns=["a"])


def test_a_cache_that_a_class_does_not_pickle_is_no_input():
    cells = "import pickler; o = pickler.Forgetful(); o._cache[0] = 1\n---\n#step a\nn = o.rate\n---\nprint(n)"
    assert_resumes(cells, edit=("[0] = 1", "[0] = 2"))


def test_numbers_that_a_class_rounds_come_back_exact_and_shared():
    replays("o = pickler.Rounding([1 / 3]); points = o.points", "o.points, points is o.points")


def test_a_callback_that_a_class_blanks_out_comes_back():
    replays("o = pickler.Artist()", "o.callback()")


def test_an_address_is_left_for_the_class_to_work_out_again():
    replays("o = pickler.Addressed()", "o._address == id(o)")


def test_a_counter_that_a_class_does_not_pickle_costs_no_rerun():
    replays("next(o._numbers); o.rate = 2", "o.rate", before="o = pickler.Counting()")


def test_a_native_part_that_pickles_as_a_blank_is_left_for_its_owner_to_save():
    replays("o = pickler.Model(); o._engine.write(b'trained')", "o._engine.getvalue()")


@pytest.mark.parametrize("table", ["{}", "pickler.weakref.WeakValueDictionary()"])
@pytest.mark.parametrize("count", [1, 300])
def test_a_table_keyed_by_the_ids_of_its_values_gets_their_new_ids(table, count):
    body = f"held = [pickler.Artist() for _ in range({count})]; table.update((id(each), each) for each in held)"
    replays(body, "list(table) == list(map(id, held))", before=f"table = {table}")


def test_the_owner_of_a_resource_acquires_its_own():
    with Session() as session:
        session.plain("import pickler; o = pickler.Descriptor()")
        copy = session.scope.loads(session.scope.dumps(session.names["o"]))
        assert copy._number != session.names["o"]._number


@pytest.mark.parametrize("value", ["Grid(1 / 3)", "Sum(1, 2, evaluate=False)"])
def test_a_value_that_does_not_survive_its_own_pickling_is_live(value):
    assert "pickles with loss" in live_after(f"o = [pickler.{value}]")["o"]


@pytest.mark.parametrize("value", ["Grid(0.5)", "Sum(1, 2)"])
def test_one_of_the_same_class_that_survives_is_saved(value):
    assert not live_after(f"o = pickler.{value}")


def test_such_a_value_is_no_result_of_a_recorded_call(library):
    with Session() as session, pytest.raises(Unsaveable, match="Grid"):
        session.scope.dumps(library.Grid(1 / 3))


def test_a_librarys_lambda_keeps_its_identity():
    replays("order = pickler.order()", "order == pickler.order()")


def test_a_class_that_a_librarys_hook_adds_to_keeps_its_fingerprint():
    define = "#step a\nclass Mine(pickler.Base): rate = 2"
    assert_resumes(f"import pickler\n---\n{define}\n---\n#step b\nn = Mine.rate\n---\nprint(n, Mine.wrapped)")


def test_a_library_that_has_loaded_itself_again_is_still_no_state(library):
    with Session() as session:
        session.plain("import pickler")
        tokens = [session.scope.read(code_of("pickler")).token("var:pickler")]
        del sys.modules["pickler"]
        assert importlib.import_module("pickler") is not library
        assert session.scope.read(code_of("pickler")).token("var:pickler") in tokens


def test_a_reducer_that_is_registered_for_exceptions_changes_no_fingerprint(monkeypatch):
    def with_traceback(error):
        return type(error), error.args, {"trace": error.__traceback__}

    with Session() as session:
        session.plain("Failure = type('Failure', (Exception,), {}); kept = Failure(1)")
        before = session.scope.fingerprint(session.names["kept"])
    with Session() as session:
        session.plain("Failure = type('Failure', (Exception,), {}); kept = Failure(1)")
        monkeypatch.setitem(copyreg.dispatch_table, session.names["Failure"], with_traceback)
        assert session.scope.fingerprint(session.names["kept"]) == before


def test_an_empty_attribute_that_unpickling_does_not_make_comes_back():
    replays("o = pickler.Careless()", "o._formats, o.rate")


def test_a_time_that_a_class_blanks_out_is_no_input():
    replays("n = o.rate", "n", before="o = pickler.Stamped()")


def test_private_numbers_that_a_class_nearly_keeps_are_a_loss():
    assert "pickles with loss" in live_after("o = pickler.Angle(1 / 3)")["o"]
    assert not live_after("o = pickler.Angle(0.5)")


def test_a_wrapper_that_pickles_as_its_name_in_the_notebook_comes_back():
    replays("f = pickler.Doubled(f)", "f()", before="f = lambda: 2; f.__name__ = 'f'")


@pytest.mark.parametrize("cls", ["Key", "SlottedKey"])
@pytest.mark.parametrize("count", [1, 300])
def test_a_cached_hash_is_worked_out_again(library, cls, count):
    body = f"keys = [pickler.{cls}() for _ in range({count})]; hash(keys[0])"
    cells = f"import pickler\n---\n#step a\n{body}\n---\nprint(hash(keys[0]) == hash(pickler.{cls}()))"
    assert_resumes(cells, between=lambda: library.seed.append(0))


def test_an_object_that_is_made_with_its_hash_is_live_but_a_steady_input(library):
    assert "keeps its hash" in live_after("o = pickler.HashedKey()")["o"]
    cells = "import pickler; o = pickler.HashedKey()\n---\n#step a\nn = o.name\n---\nprint(n)"
    assert_resumes(cells, between=lambda: library.seed.append(0))


@pytest.mark.parametrize("marker", ["pickler._UNSET", "pickler.Context.ABSENT"])
def test_a_librarys_marker_keeps_its_identity(marker):
    replays(f"held = [{marker}, object()]", f"held[0] is {marker}, held[1] is {marker}")


def test_a_class_that_a_librarys_object_has_made_keeps_its_identity():
    replays("o = pickler.context.matrix()", "isinstance(o, pickler.context.matrix)")


def test_an_iterator_that_a_step_exhausts_stays_exhausted():
    cells = "import itertools; rest = itertools.chain([1], [2])\n---\n#step a\nn = sum(rest)\n---\nprint(n, list(rest))"
    assert_resumes(cells, reruns=["a"])


def test_a_caught_exception_comes_back_with_its_traceback():
    body = "def f(text):\n    return 1 + int(text)\ntry: f('[')\nexcept ValueError as error: kept = error"
    shown = "traceback.format_tb(kept.__traceback__)"
    replays(body, shown, before="import traceback")


def test_trying_a_values_pickling_fills_none_of_its_caches():
    replays("o = pickler.Task('a')", "o._token")


def test_attributes_that_unpickling_shuffles_come_back_in_their_order():
    replays("o = pickler.Header()", "vars(o)")


def test_what_the_values_in_a_set_have_cached_does_not_order_them(library):
    cells = "import pickler; held = set(map(pickler.Number, range(9)))\n---\n#step a\nn = len(held)\n---\nprint(n)"
    assert_resumes(cells, between=lambda: library.seed.append(0))


def test_a_default_that_a_class_holds_is_shared_again():
    replays("o = pickler.Styled()", "o.style is pickler.Styled.DEFAULT")


def test_a_default_that_the_step_changed_keeps_its_content(library):
    cells = "import pickler\n---\n#step a\no = pickler.Styled(); o.style['width'] = 2\n---\nprint(o.style)"
    assert_resumes(cells, between=lambda: library.Styled.DEFAULT.update(width=1))


def test_an_attribute_that_is_not_pickled_comes_back_with_the_values_in_it():
    replays("o = pickler.Measured()", "o.unit[0].terms")

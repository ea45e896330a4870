"""Objects and modules that raise, or lie, when they are asked anything."""

import importlib
import sys
import types
from importlib.machinery import ModuleSpec
from pathlib import Path

import pytest
from support.bare import Session, assert_resumes

from nb_durable.state.process.libraries import Libraries, Workspace

ODD = """
import weakref
def refuse(*args): raise RuntimeError
class Plain: pass
class NoAttributes: __getattr__ = refuse
class NothingAtAll: __getattribute__ = refuse
class NoEquality: __eq__ = refuse
class NoTruth: __bool__ = __len__ = refuse
class NoClass: __class__ = property(refuse)
class NoDict: __dict__ = property(refuse)
class Liar: __class__ = property(lambda self: dict)
class Meta(type): __getattr__ = refuse
class NoClassAttributes(metaclass=Meta): pass
class Borg:
    state = {}
    def __init__(self): self.__dict__ = self.state
"""


def refuse(*args):
    raise RuntimeError


@pytest.fixture
def odd(tmp_path, monkeypatch):
    """An installed library."""
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "odd.py").write_text(ODD)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("odd")
    del sys.modules["odd"]


VALUES = [f"odd.{name}()" for name in ("NoAttributes", "NothingAtAll", "NoEquality", "NoTruth", "NoClass", "Liar")]
VALUES += ["odd.weakref.proxy(odd.Plain())"]


@pytest.mark.parametrize("value", [*VALUES, "odd.NoClassAttributes()"])
@pytest.mark.parametrize("made", ["[{}]", "[{} for _ in range(200)]"])
def test_an_object_that_answers_nothing_replays(odd, value, made):
    cells = f"import odd\n---\n#step make\nv = {made.format(value)}\n---\n#step read\nw = v[0]\n---\n"
    assert_resumes(cells + "print(type(w), w is v[0] or 'proxy' in repr(w))")


@pytest.mark.parametrize("value", VALUES)
def test_a_set_whose_members_hold_such_an_object_replays(odd, value):
    made = f"member = odd.Plain(); member.part = {value}; members = {{member, odd.Plain()}}"
    assert_resumes(f"import odd\n---\n#step make\n{made}\n---\nprint(member in members)")


def test_many_objects_that_hide_their_dict_cost_no_other_value(odd):
    with Session() as session:
        session.run(["import odd", "#step make\nn, many = 1, [odd.NoDict() for _ in range(200)]"])
    assert list(session.live["make"]) == ["many"]


@pytest.mark.parametrize("target", ["odd.Plain()", "odd.NothingAtAll()", "lambda: 1"])
def test_a_weak_proxy_still_leads_to_its_target(odd, target):
    made = f"import odd, weakref\n---\n#step make\ntarget = {target}; proxy = weakref.proxy(target)"
    assert_resumes(f"{made}\n---\nprint(proxy is weakref.proxy(target))")


def test_a_dead_weak_proxy_stays_dead(odd):
    made = "import odd, weakref\n---\n#step make\nproxy = weakref.proxy(odd.Plain())"
    assert_resumes(f"{made}\n---\ntry: proxy.a\nexcept Exception as error: print(type(error))")


def test_instances_that_share_the_dict_of_a_librarys_class_still_do(odd):
    made = "import odd\n---\n#step make\none = odd.Borg(); one.a = [1]\n---\n#step change\none.b = 2"
    assert_resumes(f"{made}\n---\nodd.Borg().c = 3; print(vars(one))", between=odd.Borg.state.clear)


def spec_of(origin, locations):
    spec = ModuleSpec("strange", None, origin=origin)
    spec.submodule_search_locations = locations
    return spec


@pytest.mark.parametrize(
    ("methods", "attributes"),
    [
        ({}, {"__spec__": spec_of(None, [Path("/site-packages/strange")])}),
        ({}, {"__spec__": spec_of(Path("/site-packages/strange.py"), None)}),
        ({}, {"__spec__": type("Spec", (), {"__getattr__": refuse})()}),
        ({}, {"__file__": 3, "__path__": 3}),
        ({}, {"__path__": type("Locations", (), {"__iter__": refuse})()}),
        ({"__getattr__": refuse}, {}),
        ({"__getattribute__": refuse}, {}),
        ({"__bool__": refuse}, {}),
    ],
)
def test_a_step_that_holds_a_strange_module_replays(methods, attributes):
    module = type("Module", (types.ModuleType,), methods)("strange")
    object.__getattribute__(module, "__dict__").update(attributes)
    sys.modules["strange"] = module
    try:
        step = "held = [strange]\nif not held: strange.option = 1" if "__getattr__" in methods else "held = [strange]"
        assert_resumes(
            f"import sys; strange = sys.modules['strange']\n---\n#step a\n{step}\n---\nprint(held[0] is strange)"
        )
    finally:
        del sys.modules["strange"]


def test_a_library_that_replaces_its_module_keeps_its_version(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytest", types.ModuleType("pytest"))
    assert Libraries(Workspace()).version("pytest") == pytest.__version__


def test_weights_that_are_mapped_from_a_file_come_back_aligned_as_they_were():
    made = "weights = torch.frombuffer(mmap.mmap(-1, 4096), dtype=torch.float32, offset=24)"
    assert_resumes(f"import mmap, torch\n---\n#step load\n{made}\n---\nprint(weights.data_ptr() % 64, weights.sum())")

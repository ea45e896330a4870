"""Records name our own functions and classes by ids that must never change. `stable_ids.txt` lists them.

The source is read and not imported, since an adapter imports its library.
"""

import ast
import re
from functools import cache
from pathlib import Path

import pytest
from support.bare import Session

import nb_durable
from nb_durable.analysis.expressions import is_call_of
from nb_durable.state.adapters import registry
from nb_durable.state.adapters.setting import GONE
from nb_durable.state.values import forms, library, stable_ids

IDS = Path(__file__).with_name("stable_ids.txt").read_text().split()
SOURCE = Path(nb_durable.__file__).parents[1]

may_store = re.compile(r"Shape\(|\.fill = |nb_durable_recipe = |\(InstanceForm\)").search


@cache
def statements(module):
    file = SOURCE.joinpath(*module.split(".")).with_suffix(".py")
    return ast.parse(file.read_text()).body if file.exists() else []


def definitions(module):
    return {each.name: each for each in statements(module) if isinstance(each, ast.FunctionDef | ast.ClassDef)}


def assigned(module):
    return {ast.unparse(each.targets[0]) for each in statements(module) if isinstance(each, ast.Assign)}


def stored_parts(module):
    """What it passes to `Shape`, makes a shape's `fill`, or keeps as a wrapper's recipe."""
    for node in (node for statement in statements(module) for node in ast.walk(statement)):
        if is_call_of(node, "Shape"):
            yield from node.args
        elif isinstance(node, ast.Assign) and getattr(node.targets[0], "attr", "") in ("fill", "nb_durable_recipe"):
            yield from getattr(node.value, "elts", [node.value])


def storable_in(module):
    """The full names of the things that this module may put in a record."""
    imports = (each for each in statements(module) if isinstance(each, ast.ImportFrom))
    names = {alias.name: f"{each.module}.{alias.name}" for each in imports for alias in each.names}
    for name, node in definitions(module).items():
        names[name] = f"{module}.{name}"
        is_form = "InstanceForm" in map(ast.unparse, getattr(node, "bases", ()))
        if is_form or (name.startswith(("make_", "fill_")) and ".state." in module):
            yield names[name]
    for part in stored_parts(module):
        for each in getattr(part, "elts", [part]):
            first, dot, rest = ast.unparse(each).partition(".")
            yield names.get(first, "") + dot + rest


def storable():
    """As (module, name): what the package exports, and what its modules put in records."""
    files = [file for file in SOURCE.glob("nb_durable/**/*.py") if may_store(file.read_text())]
    modules = [".".join(file.relative_to(SOURCE).with_suffix("").parts) for file in files]
    mentioned = {name.rpartition(".")[::2] for module in modules for name in storable_in(module)}
    public = [getattr(nb_durable, name) for name in nb_durable.__all__]
    ours = {(module, name) for module, name in mentioned if name in definitions(module)}
    return ours | {(each.__module__, each.__qualname__) for each in public}


def test_every_id_leads_to_the_thing_that_has_that_id():
    for stable in IDS:
        module, name = stable_ids.present_name(*stable.split(":"))
        assert name in {*definitions(module), *assigned(module)}, stable
        assert ":".join(stable_ids.stable_id(module, name)) == stable


def test_all_that_can_be_stored_has_a_listed_id():
    """After a move or a rename, add a line to `stable_ids.py`. Only a new thing gets a new line in the list."""
    assert {":".join(stable_ids.stable_id(*each)) for each in storable()} - set(IDS) == set()


def test_no_module_takes_the_id_of_one_that_has_moved():
    assert not any(map(statements, stable_ids._MODULES))


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (GONE, b"nb_durable.state.setting:GONE:Gone"),
        (forms.TupleForm, b"nb_durable.state.records:Tuples:"),
        (library, b"nb_durable.state.library::"),
        ([], b"nb_durable.state.kinds.containers:fill_list"),
        (nb_durable.step, b"nb_durable.engine.calls.step:step:"),
    ],
)
def test_a_value_is_stored_under_its_id_and_comes_back(value, stored):
    with Session() as session:
        data = session.scope.dumps(value)
        assert stored in data
        assert session.scope.loads(data) == value


def test_adapters_are_met_in_one_order_whatever_their_folders():
    sharing = ["duckdb", "logging", "matplotlib", "sys"]
    assert [name for name in registry.MODULES if name in sharing] == sharing

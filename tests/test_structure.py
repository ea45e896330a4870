"""The shape of the source, where import-linter's layers do not reach."""

import ast
import gc
import graphlib
import importlib
from collections import Counter
from pathlib import Path

from nb_durable.patterns import regex

SOURCE = Path(__file__).parents[1] / "src"
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in SOURCE.rglob("*.py")
}


def imported_by(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (member if member in MODULES else node.module for member in members)


def test_no_files_import_each_other_even_for_types():
    graph = {name: set(imported_by(tree)) - {name} for name, tree in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_no_class_name_means_two_things():
    names = Counter(node.name for tree in MODULES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_every_regular_expression_that_waits_for_its_first_use_compiles():
    for name, tree in MODULES.items():
        if "nb_durable.patterns" in imported_by(tree):
            importlib.import_module(name)
    waiting = [each for each in gc.get_objects() if type(each) is type(regex(""))]
    assert waiting
    assert all(each.search for each in waiting)

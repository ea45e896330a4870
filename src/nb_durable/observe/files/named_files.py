"""Files that a cell hands to a library by name: the fallback for native readers and writers that have no hook."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from nb_durable.locality import attributes_of, is_a, is_local
from nb_durable.observe.places import LONGEST_PATH, absolute

_FULLY_HOOKED = ("__main__", "IPython", "nb_durable")


def named_files(source: str, namespace: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """For each literal or variable argument that may name a file: the name its call starts from, and the path."""
    for call in ast.walk(ast.parse(source)) if "(" in source else ():
        if not isinstance(call, ast.Call):
            continue
        root = call.func
        while isinstance(root, ast.Attribute | ast.Call):
            root = root.value if isinstance(root, ast.Attribute) else root.func
        if not isinstance(root, ast.Name):
            continue
        for node in (*call.args, *(keyword.value for keyword in call.keywords)):
            value = namespace.get(node.id) if isinstance(node, ast.Name) else getattr(node, "value", None)
            name = str(value) if is_a(value, str | PurePath) else ""
            if len(name) < LONGEST_PATH and os.path.splitext(name)[1] and (path := absolute(name)):
                yield root.id, path


def may_reach_native_code(value: object) -> bool:
    """Is this module, function or object a library's or a local module's? Hooks see what the standard library does."""
    try:
        module = attributes_of(value).get("__name__") or value.__module__
        package = module.partition(".")[0]
    except Exception:  # a proxy with no target, or a built-in value
        return False
    return is_local(package) or not (package in sys.stdlib_module_names or package in _FULLY_HOOKED)

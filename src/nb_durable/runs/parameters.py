"""The values in a cell of parameters."""

from __future__ import annotations

import ast
import json
from typing import Any


def statements(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError):
        return []  # the kernel will say what is wrong with it


def values_in(source: str) -> dict[str, Any]:
    """As JSON data. What JSON cannot hold, such as infinity, stands as its Python text."""
    values = {}
    for statement in statements(source):
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                try:
                    values[name] = json.loads(json.dumps(ast.literal_eval(value), allow_nan=False))
                except (ValueError, TypeError):
                    values[name] = ast.unparse(value)
    return values

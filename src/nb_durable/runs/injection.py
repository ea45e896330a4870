"""The cell that holds a notebook's parameters, by papermill's convention."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping
from typing import Any

from nb_durable.errors import bad_input
from nb_durable.redact import without_secret_parameters
from nb_durable.runs.parameters import statements, values_in

Notebook = dict[str, Any]

INJECTED = "injected-parameters"
_DEEPEST = 100  # Python's parser gives up at 200 brackets


def tagged(notebook: Notebook, tag: str) -> int | None:
    cells = enumerate(notebook["cells"])
    return next((index for index, cell in cells if tag in cell.get("metadata", {}).get("tags", ())), None)


def text_of(notebook: Notebook) -> str:
    index = tagged(notebook, INJECTED)
    return "" if index is None else "".join(notebook["cells"][index]["source"])


def values_of(notebook: Notebook) -> dict[str, Any]:
    return values_in(text_of(notebook))


def without_secrets(notebook: Notebook) -> Notebook:
    """A copy that may be stored or shown. It shares the cells that hold no parameter."""
    values, cells, metadata = values_of(notebook), list(notebook["cells"]), dict(notebook.get("metadata", {}))
    pairs = zip(values.items(), without_secret_parameters(values).values(), strict=False)
    changed = {name: safe for (name, value), safe in pairs if safe != value}
    if changed and (index := tagged(notebook, INJECTED)) is not None:
        cells[index] = {**cells[index], "source": with_values(text_of(notebook), changed)}
    if isinstance(metadata.get("papermill"), dict):
        metadata["papermill"] = without_secret_parameters(metadata["papermill"])
    return {**notebook, "cells": cells, "metadata": metadata}


def with_values(source: str, values: Mapping[str, Any]) -> str:
    lines = {}
    for number, statement in enumerate(statements(source)):
        name = ast.unparse(statement.targets[0]) if isinstance(statement, ast.Assign) else str(number)
        lines[name] = ast.unparse(statement)
    lines.update({name: f"{name} = {_python(value)}" for name, value in values.items()})
    return "\n".join(["# Parameters", *lines.values(), ""])


def _python(value: Any, depth: int = 0) -> str:
    if depth > _DEEPEST:
        raise bad_input("parameters", f"a parameter is nested more than {_DEEPEST} deep. Pass it in a file.")
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_python(item, depth + 1)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_python(item, depth + 1) for item in value) + "]"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)

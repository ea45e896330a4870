"""Parameters, by papermill's convention: one injected cell after the cell tagged `parameters`."""

from __future__ import annotations

import ast
import json
import keyword
import math
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from nb_durable.batch.files import Notebook
from nb_durable.engine.parameters import statements, values_in
from nb_durable.errors import bad_input
from nb_durable.redact import REDACTED, redact_data

INJECTED = "injected-parameters"
_DEEPEST = 100  # Python's parser gives up at 200 brackets


def typed(text: str) -> object:
    """The value of `-p NAME TEXT`, as papermill reads it."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"True": True, "False": False, "None": None}.get(text, text)


def from_json(data: str | bytes) -> dict[str, Any]:
    try:
        values = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise bad_input("input", f"""--input is not JSON ({error}). Write it like '{{"rate": 0.1}}'.""") from None
    if not isinstance(values, dict):
        raise bad_input("input", """--input must be a JSON object of parameters, like '{"rate": 0.1}'.""")
    return values


def tagged(notebook: Notebook, tag: str) -> int | None:
    cells = enumerate(notebook["cells"])
    return next((index for index, cell in cells if tag in cell.get("metadata", {}).get("tags", ())), None)


def text_of(notebook: Notebook) -> str:
    index = tagged(notebook, INJECTED)
    return "" if index is None else "".join(notebook["cells"][index]["source"])


def inject(notebook: Notebook, values: Mapping[str, Any], *, keep: bool = False) -> None:
    """`keep`: parameters that were injected before stay, unless they are given again."""
    for name in values:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise bad_input("parameters", f"{name!r} cannot be a parameter, as it is not a Python name. Rename it.")
    if values:
        place(notebook, _with(text_of(notebook) if keep else "", values))


def place(notebook: Notebook, source: str) -> None:
    """Make this the notebook's injected cell."""
    from nbformat import from_dict

    if (index := tagged(notebook, INJECTED)) is not None:
        notebook["cells"][index]["source"] = source
        return
    cell = {"cell_type": "code", "id": uuid.uuid4().hex[:8], "source": source, "metadata": {"tags": [INJECTED]}}
    after = tagged(notebook, "parameters")
    notebook["cells"].insert(
        0 if after is None else after + 1, from_dict({**cell, "outputs": [], "execution_count": None})
    )


def values_of(notebook: Notebook) -> dict[str, Any]:
    return values_in(text_of(notebook))


def secret_names(values: Mapping[str, Any]) -> list[str]:
    shown = redact_data(dict(values)).values()
    return [name for (name, value), safe in zip(values.items(), shown, strict=False) if safe != value]


def redacted_names(values: Mapping[str, Any]) -> list[str]:
    return [name for name, value in values.items() if REDACTED in json.dumps(value)]


def secrets_in(value: Any, safe: Any) -> Iterator[str]:
    """The texts that stand in `value` where its redacted copy has none."""
    if isinstance(value, dict | list) and value != safe:
        items, others = (list(each.values()) if isinstance(each, dict) else each for each in (value, safe))
        for item, other in zip(items, [REDACTED] * len(items) if safe == REDACTED else others, strict=False):
            yield from secrets_in(item, other)
    elif safe == REDACTED != value:
        yield str(value)


def without_secrets(notebook: Notebook) -> Notebook:
    """A copy that may be stored or shown. It shares the cells that hold no parameter."""
    values, cells, metadata = values_of(notebook), list(notebook["cells"]), dict(notebook["metadata"])
    if (names := secret_names(values)) and (index := tagged(notebook, INJECTED)) is not None:
        safe = redact_data({name: values[name] for name in names})
        cells[index] = {
            **cells[index],
            "source": _with(text_of(notebook), dict(zip(names, safe.values(), strict=False))),
        }
    if "papermill" in metadata:
        metadata["papermill"] = redact_data(metadata["papermill"])
    return {**notebook, "cells": cells, "metadata": metadata}


def undeclared(notebook: Notebook, names: Mapping[str, Any]) -> list[str]:
    """Those that the `parameters` cell does not mention, which are often mistyped."""
    index = tagged(notebook, "parameters")
    source = "" if index is None else notebook["cells"][index]["source"]
    words = "".join(letter if f"_{letter}".isidentifier() else " " for letter in source).split()
    return [name for name in names if name not in words]


def _with(source: str, values: Mapping[str, Any]) -> str:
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

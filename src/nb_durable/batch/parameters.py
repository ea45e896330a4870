"""Parameters, by papermill's convention: one injected cell after the cell tagged `parameters`."""

from __future__ import annotations

import json
import keyword
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from nb_durable.batch.files import Notebook
from nb_durable.errors import bad_input
from nb_durable.runs.injection import INJECTED, tagged, text_of, with_values
from nb_durable.secrets.recognise import REDACTED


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


def inject(notebook: Notebook, values: Mapping[str, Any], *, keep: bool = False) -> None:
    """`keep`: parameters that were injected before stay, unless they are given again."""
    for name in values:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise bad_input("parameters", f"{name!r} cannot be a parameter, as it is not a Python name. Rename it.")
    if values:
        place(notebook, with_values(text_of(notebook) if keep else "", values))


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


def redacted_names(values: Mapping[str, Any]) -> list[str]:
    return [name for name, value in values.items() if REDACTED in json.dumps(value)]


def undeclared(notebook: Notebook, names: Mapping[str, Any]) -> list[str]:
    """Those that the `parameters` cell does not mention, which are often mistyped."""
    index = tagged(notebook, "parameters")
    source = "" if index is None else notebook["cells"][index]["source"]
    words = "".join(letter if f"_{letter}".isidentifier() else " " for letter in source).split()
    return [name for name in names if name not in words]

"""Finds and loads adapters.

A file in one of the folders here is named for the module that it adapts (`numpy__random.py` for `numpy.random`) and
defines `ADAPTER`. It is loaded only once the user has imported that module. A file whose name starts with `_` is part
of such an adapter.
"""

from __future__ import annotations

import importlib
import sys
import warnings
from functools import cache
from pathlib import Path

from nb_durable.state.adapters.interface import Adapter

_FILES = {
    file.stem.replace("__", "."): f"{__package__}.{file.parent.name}.{file.stem}"
    for file in Path(__file__).parent.glob("*/[A-Za-z]*.py")
}
# Shared objects are walked in this order, so fingerprints depend on it.
MODULES = tuple(sorted(_FILES))


@cache
def adapter_for(module: str) -> Adapter:
    """The adapter of one of MODULES. This imports that module."""
    try:
        adapter: Adapter = importlib.import_module(_FILES[module]).ADAPTER
    except Exception as error:  # this runs inside the user's own import, which must not fail for it
        warnings.warn(f"nb_durable cannot follow the settings of this version of {module}: {error}", stacklevel=1)
        return Adapter()
    return adapter


def loaded() -> dict[str, Adapter]:
    """The adapters of the modules that have been imported."""
    return {module: adapter_for(module) for module in MODULES if sys.modules.get(module) is not None}

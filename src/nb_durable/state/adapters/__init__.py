"""Each library's special handling, in one file behind one interface.

A file here is named for the module that it adapts (`numpy__random.py` for `numpy.random`) and defines `ADAPTER`. It is
loaded only once the user has imported that module. A file whose name starts with `_` is part of such an adapter.
"""

from __future__ import annotations

import importlib
import pkgutil
import warnings
from functools import cache
from sys import modules  # here `sys` is the adapter of that name

from nb_durable.state.adapters.interface import Adapter

_FILES = {
    file.name.replace("__", "."): file.name
    for file in pkgutil.iter_modules(__path__)
    if file.name != "interface" and not file.name.startswith("_")
}
MODULES = tuple(_FILES)


@cache
def adapter_for(module: str) -> Adapter:
    """The adapter of one of MODULES. This imports that module."""
    try:
        adapter: Adapter = importlib.import_module(f"{__name__}.{_FILES[module]}").ADAPTER
    except Exception as error:  # this runs inside the user's own import, which must not fail for it
        warnings.warn(f"nb_durable cannot follow the settings of this version of {module}: {error}", stacklevel=1)
        return Adapter()
    return adapter


def loaded() -> dict[str, Adapter]:
    """The adapters of the modules that have been imported."""
    return {module: adapter_for(module) for module in MODULES if modules.get(module) is not None}

"""Hooks the methods of any class, also of a native one that refuses to have attributes set."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import Any

from nb_durable.patching import Patcher

_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def wrap_method(patcher: Patcher, kind: type, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
    """Only for an ordinary method: Python does not look up a native class's special methods by name."""
    real = getattr(kind, name)
    wrapper = functools.wraps(real)(wrap(real))
    if kind.__flags__ & _IMMUTABLE:
        _assign(kind, name, wrapper)
        patcher.on_undo(lambda: _assign(kind, name, real))
    else:
        patcher.put(kind, name, wrapper)


def _assign(kind: type, name: str, method: object) -> None:
    import ctypes

    (attributes,) = gc.get_referents(vars(kind))  # the dict behind the read-only view
    attributes[name] = method
    # The C API asks for this after any change to that dict, since look-ups are cached.
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))(kind)

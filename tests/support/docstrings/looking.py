"""What a user could see of a notebook's variables, as text. It shares no code with the fingerprints that it checks."""

import hashlib
import re
import sys
import types

_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")
_DEPTH, _ITEMS = 3, 50


def without_addresses(text):
    return _ADDRESS.sub("0x", text)


def look(value, path, depth=_DEPTH):
    """Yields a path and a text for the value, for its items and for its public attributes."""
    cls, numpy = type(value), sys.modules.get("numpy")
    if cls.__name__ == "NotRecorded":  # it raises a clear error when used, which is no silent difference
        yield path, None
    elif isinstance(value, set | frozenset):
        yield path, f"{cls.__name__} {sorted(map(_shown, value))}"
    elif cls in (list, tuple, dict) and depth:
        yield path, f"{cls.__name__} of {len(value)}"
        for position, item in enumerate([*(value.items() if cls is dict else value)][:_ITEMS]):
            yield from look(item, f"{path}[{position}]", depth - 1)
    elif numpy and cls is numpy.ndarray and not value.dtype.hasobject and not value.dtype.names:
        yield path, f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:8]} {_shown(value)}"
    else:
        yield path, f"{cls.__name__} {_shown(value)}"
        if depth and not (isinstance(value, type | types.ModuleType) or _is_a_librarys_own(value)):
            for name, item in sorted(getattr(value, "__dict__", {}).items(), key=lambda pair: str(pair[0])):
                if not (str(name).startswith("_") or hasattr(cls, str(name))):  # the latter is a property's cache
                    yield from look(item, f"{path}.{name}", depth - 1)


def _is_a_librarys_own(value):
    """Such as `mpmath.mp`, which keeps caches in public attributes. Its settings show in the outputs."""
    package = sys.modules.get(str(type(value).__module__).partition(".")[0])
    return package is not sys.modules["__main__"] and id(value) in map(id, getattr(package, "__dict__", {}).values())


def _shown(value):
    try:
        return without_addresses(repr(value))
    except Exception as error:
        return f"repr raises {type(error).__name__}"

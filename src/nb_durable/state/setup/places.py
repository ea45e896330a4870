"""A place in a library: the way from a module to a value, by which another process finds it too."""

from __future__ import annotations

import inspect
import re
import threading
from contextlib import suppress
from types import MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any

from nb_durable.locality import attributes_of, is_a
from nb_durable.state.adapters.setting import GONE, same
from nb_durable.state.values import library

Place = tuple[Any, ...]
"""A module's name, and then a pair for each move, such as `(ATTRIBUTE, "config")`. Records hold these."""

ATTRIBUTE, ITEM = "attribute", "item"
RESULT = ("result", None)  # of a getter that takes no arguments
CONTEXT = ("context", None)  # the value of a context variable
STATE = ("state", None)  # of a random generator
CONTENT = ("content", None)  # of a list or a set

# What these set is followed by other means, or they only look, wait or act outside. Leaving one out costs a re-run.
# Their registries and hooks have no other means, so they are not spared.
_SPARED = (
    r"(?!shutil\.\w*register_|asyncio\.(events\.)?set_event_loop_policy|decimal\.DefaultContext"
    r"|logging\.(addLevelName|setLog|captureWarnings)"
    r"|matplotlib\.(dates\.set_epoch|units|(scale|projections)\.register|colors\.get_named|style\.(core\.)?library))"
    r"(nb_durable|builtins|IPython|ipykernel|ipywidgets|tqdm|os|posix|nt|shutil|pathlib|subprocess|time|asyncio|typing"
    r"|dataclasses|warnings|random|locale|decimal|duckdb|matplotlib|seaborn|gc\.collect|logging"
    r"|sys\.(path|argv|modules|std\w+|exit|setrecursionlimit)|csv\.(field_size_limit|\w*register_dialect)"
    r"|numpy\.(random|(\w+\.)*(set_printoptions|seterr))|pandas\.(options|_config|\w*set_option|(\w+\.)*\w+_accessor)"
    r"|(\w+\.)+(testing|assert\w*)|polars\.[Cc]onfig|sklearn\.(set|_)_?config|dask\.config"
    r"|torch\.(\w+\.)*(\w*seed\w*|\w*(no_grad|grad_enabled|inference_mode|autocast)|empty_cache|synchronize))(\.|$)"
)


def is_spared(place: Place) -> bool:
    return bool(re.match(_SPARED, dotted(place)))


def dotted(place: Place) -> str:
    return ".".join([place[0], *(key for move, key in place[1:] if move == ATTRIBUTE)])


def library_of(place: Place) -> str:
    return str(place[0]).partition(".")[0].lstrip("_") or place[0]  # `_socket` is the native part of `socket`


def peek(owner: Any, name: str) -> Any:
    """An attribute, without running a property or waking a lazy module."""
    if is_a(owner, ModuleType):
        return attributes_of(owner).get(name, GONE)
    found = inspect.getattr_static(owner, name, GONE)
    if name == "__dict__" or type(found) is MemberDescriptorType or (found is GONE and is_a(owner, threading.local)):
        with suppress(Exception):
            return getattr(owner, name)
        return GONE
    return found


def fetch(place: Place) -> Any:
    found = library.find(place[0])
    for move in place[1:]:
        if move == CONTENT:
            found = found.copy()
        elif move == CONTEXT:
            found = found.get()
        elif move == STATE:
            found = found.getstate()
        elif move == RESULT:
            found = found()
        elif move[0] == ATTRIBUTE:
            found = getattr(found, move[1])
        elif is_a(found, dict) and move[1] not in found:  # a defaultdict would add it
            raise KeyError(move[1])
        else:
            found = found[move[1]]
    return found


def read(place: Place) -> Any:
    try:
        return fetch(place)
    except Exception:
        return GONE


def write(place: Place, value: Any) -> None:
    if is_same(read(place), value):
        return
    owner, (move, key) = fetch(place[:-1]), place[-1]
    if type(owner) is MappingProxyType and place[-2] == (ATTRIBUTE, "__dict__"):  # of a class
        owner, move = fetch(place[:-2]), ATTRIBUTE
    if place[-1] == CONTENT:
        owner.clear()
        (owner.update if is_a(owner, set) else owner.extend)(value)
    elif place[-1] == STATE:
        owner.setstate(value)
    elif place[-1] == CONTEXT:
        if value is not GONE:  # only the token of its first `set` could unset it
            owner.set(value)
    elif value is GONE:
        delattr(owner, key) if move == ATTRIBUTE else owner.pop(key)
    elif move == ATTRIBUTE:
        setattr(owner, key, value)
    else:
        owner[key] = value


def is_property(place: Place) -> bool:
    return place[-1][0] == ATTRIBUTE and type(peek(read(place[:-1]), place[-1][1])) is property


def is_same(one: object, other: object) -> bool:
    return type(one) is type(other) and same(one, other)

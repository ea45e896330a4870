"""What Python evaluates on demand: `type` aliases from 3.12, and from 3.14 annotations, which are then a function."""

from __future__ import annotations

import types
from typing import Any

from nb_durable.state.describers.containers import flatten, pairs
from nb_durable.state.values.shape import Describer, Shape

# The cell by which such a function sees the live namespace of its class, with all the interpreter's own entries.
CLASS_SCOPE = "__classdict__"
FUNCTION, CACHE = "__annotate_func__", "__annotations_cache__"


def of_function(function: Any) -> Any:
    """A dict, or the function that will give one when a name that is still undefined has been defined."""
    try:
        return function.__annotations__ or None
    except Exception:
        return function.__annotate__


def cells_of(function: Any) -> dict[str, types.CellType]:
    """Its closure, less the namespace of its class."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells.pop(CLASS_SCOPE, None)
    return cells


def class_names(function: Any) -> dict[str, Any]:
    """What it names in the namespace of its class."""
    scope = _class_scope(function)
    return {name: scope[name] for name in function.__code__.co_names if name in scope} if scope else {}


def set_class_names(function: Any, names: dict[str, Any]) -> None:
    """A function that was not made anew still sees its class."""
    if not (scope := _class_scope(function)):
        scope.update(names)


def _class_scope(function: Any) -> dict[str, Any]:
    free = function.__code__.co_freevars
    return function.__closure__[free.index(CLASS_SCOPE)].cell_contents if CLASS_SCOPE in free else {}


def is_mere_cache(cls: type) -> bool:
    """Whether the class's cached annotations, which merely asking for them adds, say nothing of their own."""
    attributes = vars(cls)
    try:
        return bool(attributes[CACHE] == (annotate(1) if (annotate := attributes.get(FUNCTION)) else {}))
    except Exception:
        return False


def fill_reference(reference: Any, owner: Any, scope: Any, names: Any, *cells: Any) -> None:
    reference.__owner__, reference.__globals__, reference.__extra_names__ = owner, scope, names
    reference.__cell__ = cells[0] if len(cells) == 1 else dict(pairs(cells)) or None


def make_reference(cls: Any, text: str, module: str | None, is_argument: bool, is_class: bool) -> Any:
    return cls(text, module=module, is_argument=is_argument, is_class=is_class)


def _describe_reference(reference: Any) -> Shape:
    """Without its caches, and its copy of all the globals: an owner leads to the live ones."""
    flags = (reference.__forward_module__, reference.__forward_is_argument__, reference.__forward_is_class__)
    owner, cell = reference.__owner__, reference.__cell__ or {}
    cells = flatten(item for item in cell.items() if item[0] != CLASS_SCOPE) if isinstance(cell, dict) else [cell]
    state = (owner, reference.__globals__ if owner is None else None, reference.__extra_names__, *cells)
    return Shape(make_reference, (type(reference), reference.__forward_arg__, *flags), fill_reference, state)


def make_alias(cls: Any, module: str, name: str, value: Any, *parameters: Any) -> Any:
    """It takes its module from the function that makes it."""
    make = eval("lambda cls, *args, **more: cls(*args, **more)", {"__name__": module})
    return make(cls, name, value, type_params=parameters)


def _describe_alias(alias: Any) -> Shape:
    return Shape(make_alias, (type(alias), alias.__module__, alias.__name__, alias.__value__, *alias.__type_params__))


BY_NAME: dict[str, Describer] = {
    "annotationlib.ForwardRef": _describe_reference,
    "typing.TypeAliasType": _describe_alias,
}

"""Finds a class's describer by the names of its bases, so that no library has to be imported for the comparison."""

from __future__ import annotations

from collections.abc import Mapping

from nb_durable import locality
from nb_durable.state.adapters import registry
from nb_durable.state.values.atoms import ATOMS
from nb_durable.state.values.shape import Describer, atom

_STANDARD_ATOMS = dict.fromkeys(("pathlib.PurePath", "uuid.UUID", "fractions.Fraction", "zoneinfo.ZoneInfo"), atom)
NOT_ATOMS: set[type] = set()


def describer_by_name(cls: type, table: Mapping[str, Describer]) -> Describer | None:
    """From an adapter, or from `table`, whose keys are a top-level module and a class: `threading.Thread`."""
    for each in cls.__mro__:
        top = str(each.__module__).partition(".")[0]
        if found := table.get(f"{top}.{each.__name__}"):
            return found
        top = top.removeprefix("_")  # a native core, such as _duckdb
        if top in registry.MODULES and (found := registry.adapter_for(top).values.get(each.__name__)):
            return found
    return None


def is_atom(cls: type) -> bool:
    """A user's subclass of an atom is not one: it may have attributes."""
    if cls in NOT_ATOMS:
        return False
    found = cls in ATOMS or (describer_by_name(cls, _STANDARD_ATOMS) is atom and not locality.is_users(cls))
    (ATOMS if found else NOT_ATOMS).add(cls)
    return found

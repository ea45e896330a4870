"""What an adapter may say about its library."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from nb_durable.state.adapters.setting import Setting
from nb_durable.state.adapters.stream import Stream
from nb_durable.state.values.shape import Describer


@dataclass(frozen=True)
class Shared:
    """Objects that a library keeps for the notebook, and hands out with no variable to show for it."""

    read: Callable[[], tuple[Any, ...]]
    write: Callable[[tuple[Any, ...]], None] | None = None
    reached_by: frozenset[str] = frozenset()
    """Other libraries, and attribute names, through which code is expected to get at them, or words in such names."""
    handed_out: Callable[[Any], int] | None = None
    """How often one has been asked for, by any code."""


@dataclass(frozen=True)
class Adapter:
    setting: type[Setting] | None = None
    """Its options."""
    streams: Mapping[str, type[Stream]] = field(default_factory=dict)
    """Its global random generators, each by the name of the module that has its functions."""
    brings: tuple[str, ...] = ()
    """Other libraries whose options bear on code that uses this one."""
    shared: Shared | None = None
    added: Callable[[], list[tuple[type, str]]] | None = None
    """The attributes that its extensible classes have gained since its import."""
    unshare: Callable[[list[Any], Callable[[object], bool]], None] | None = None
    """For copy-on-write. It is given the values that a step read, and a test for what a restore will write to."""
    numbered: tuple[type, ...] = ()
    """Classes that number their instances, and of which it makes many in passing."""
    values: Mapping[str, Describer] = field(default_factory=dict)
    """How to describe instances of its classes, and of their subclasses, by the name of the class."""

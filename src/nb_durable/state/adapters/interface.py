"""What an adapter may say about its library."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from nb_durable.state.setting import Setting
from nb_durable.state.shape import Describer
from nb_durable.state.stream import Stream


@dataclass(frozen=True)
class Adapter:
    setting: type[Setting] | None = None
    """Its options."""
    stream: type[Stream] | None = None
    """Its global random generator."""
    brings: tuple[str, ...] = ()
    """Other libraries whose options bear on code that uses this one."""
    values: Mapping[str, Describer] = field(default_factory=dict)
    """How to describe instances of its classes, and of their subclasses, by the name of the class."""

"""How one object is taken apart. Fingerprints, change detection, saving and restoring all rest on this."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any, NamedTuple

from nb_durable.analysis import Code


class Unsaveable(Exception):
    """A value cannot be saved. The message says what it holds."""


class Unrestorable(Exception):
    """A record does not fit this process. Nothing was changed."""


@dataclass(slots=True, eq=False, repr=False)
class Shape:
    """`make(*args)` builds the object, and `fill(obj, *state)` gives it its contents, replacing any that it had.

    Both are stored by name, so they must be module-level callables with stable ids (`stable_ids.py`). An older object
    can be restored in place for as long as its `args` stay the same.
    """

    make: Callable[..., Any] | None
    args: Sequence[Any] = ()
    fill: Callable[..., None] | None = None
    state: Sequence[Any] = ()
    _: KW_ONLY
    key: Sequence[Any] | None = None
    """What the fingerprint covers in place of `args` and `state`, when equal objects can be laid out differently."""
    hints: Sequence[Any] = ()
    """More arguments for `make`, which are saved but never compared."""
    holds: bool = False
    """The object itself holds one reference to each of its parts."""
    frozen: bool = False
    """It cannot change, though its parts may."""
    value: bool = False
    """It cannot change, and its identity means nothing."""
    lasting: bool = False
    """Native code holds its parts, so they are no temporaries, whatever their reference counts suggest."""
    code: Code | None = None
    """It is a function whose globals are the notebook's."""
    lacks: Mapping[str, str] | None = None
    """Attributes that will not work once it is restored, each with what it would need."""
    saved_as: Callable[[], Shape] | None = None
    """Gives the shape that a record holds in its place, with details that no fingerprint may cover."""
    alike: Hashable = None
    """Objects for which this is equal count as one: only a library's cache decides whether they are."""


class Origin(Enum):
    """Which statements enter the fingerprint of a handle: none, those that made it, or also those that used it."""

    NONE = "none"
    MADE = "made"
    TOLD = "told"
    """As `MADE`, with the plain cells that passed something to its methods, as `ftp.cwd("2026")` does."""
    TOUCHED = "touched"
    DATA = "data"
    """As `TOUCHED`, with the content of the values and files that they were given: it may hold a copy of any."""


# As a probe: there is no telling whether a step changed it, so every step that reaches it has.
UNKNOWN = object()


class Handle(Shape):
    """An object that cannot be saved.

    A step has advanced it if `state` or `probe` differs afterwards. Only `state` enters its fingerprint.
    """

    __slots__ = ("files", "moved_by", "origin", "probe", "what")

    def __init__(
        self,
        what: str,
        state: Sequence[Any] = (),
        *,
        probe: object = None,
        origin: Origin = Origin.NONE,
        files: Sequence[str] = (),
        moved_by: Callable[[Set[str]], bool] | None = None,
    ) -> None:
        super().__init__(None, (), None, state)
        self.what, self.probe, self.origin, self.files = what, probe, origin, files
        # For a change that cannot be seen: whether code with these attributes and words in it may have advanced it.
        self.moved_by = moved_by


class Named(NamedTuple):
    """Something that every process finds by importing `module` and following the dotted `path`."""

    module: str
    path: str = ""
    kind: str = ""
    """The name of its class, if the library may not have made it yet."""


Description = Shape | Named
Describer = Callable[[Any], Description]


def call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def atom(obj: Any) -> Description:
    """As a class's describer: its instances are small and unchanging, and are simply pickled wherever they occur."""
    raise TypeError("an atom has no shape")


def existing() -> Any:
    """As `make`: the object is an older one, which is only filled."""
    raise Unrestorable("an object that it changed is not there")

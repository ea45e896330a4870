"""Recorded inputs against the world as it is now. Needs no hooks, so a plan can be made outside a kernel."""

from __future__ import annotations

import functools
import glob
import os
import sys
from collections.abc import Collection, Container
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from nb_durable.analysis.strings import words_in
from nb_durable.inputs import InputKey, InputKind, Inputs, kind_of, subject_of
from nb_durable.observe.files.listings import Listing, existence_token, listing_holds
from nb_durable.observe.files.versions import Versions, same_version
from nb_durable.observe.files.watched import WatchedSources
from nb_durable.observe.hooking import quiet
from nb_durable.observe.modules import Modules
from nb_durable.observe.places import Places
from nb_durable.observe.variables import Digest, variable_holds, variable_token

_MOST_TEXTS, _LARGEST_TEXT = 100, 1 << 16


class World:
    """What is known of the files and modules outside the process, kept so that nothing is hashed twice."""

    def __init__(self, namespace: dict[str, Any], ignore: Collection[Path]) -> None:
        self.namespace, self.ignore = namespace, ignore
        self.places = Places(namespace, ignore)
        self.versions = Versions()
        self.modules = Modules(self.versions)
        self.watched = WatchedSources(self.places, self.versions)


observed: list[World] = []  # an observer's world is preferred: it knows which code is loaded


@functools.cache
def _unobserved() -> World:
    return World({}, ())


def _world() -> World:
    return observed[-1] if observed else _unobserved()


def holds(key: InputKey, token: str, digest: Digest, later: Container[str] = ()) -> bool:
    """Is that input still as recorded?

    `later` has the paths that this step or a later one made or removed. That happened after the step looked, so it
    changes neither a listing nor an existence check.
    """
    name = subject_of(key)
    with quiet():
        world = _world()
        match kind_of(key):
            case InputKind.FILE:
                return world.versions.holds(name, token)
            case InputKind.FOLDER:
                return listing_holds(name, token, later)
            case InputKind.EXISTS:
                return name in later or existence_token(world.versions.state(name), token.count(" ")) == token
            case InputKind.MODULE:
                return world.modules.holds(name, token)
            case InputKind.WATCH:
                return world.watched.holds(name, token)
            case InputKind.ENVIRONMENT:
                return variable_holds(name, token, digest)
        return current(key, digest) == token


def current(key: InputKey, digest: Digest) -> str:
    """A token that holds for that input now."""
    name = subject_of(key)
    with quiet():
        world = _world()
        match kind_of(key):
            case InputKind.FILE:
                return world.versions.version(name)
            case InputKind.FOLDER:
                listing = Listing.GLOB if glob.has_magic(name) and not os.path.isdir(name) else Listing.FOLDER
                return listing.token(name, listing.paths(name))
            case InputKind.EXISTS:
                return existence_token(world.versions.state(name), 1)
            case InputKind.MODULE:
                return world.modules.token(name)
            case InputKind.WATCH:
                return world.watched.token(name)
            case InputKind.ENVIRONMENT:
                return variable_token(name, digest)
    raise ValueError(f"not an input from outside the process: {key}")


def narrow_modules(inputs: Inputs, files: Collection[str], imports: Collection[str], names: Collection[str]) -> Inputs:
    """The local modules among the inputs, as far as code that holds or imports some and uses those names can reach."""
    tokens = {subject_of(key): token for key, token in inputs.items() if kind_of(key) is InputKind.MODULE}
    if not tokens:
        return {}
    # A library may pick a function by a name in a file of settings, as Hydra's `_target_` does.
    names = {*names, *words_in(" ".join(small_texts(inputs).values()))}
    with quiet():
        modules = _world().modules
        reached = [*files, *(path for name in imports for path in modules.files(name, sys.path))]
        return {InputKind.MODULE.key(path): token for path, token in modules.narrowed(tokens, reached, names).items()}


def small_texts(inputs: Inputs) -> dict[str, str]:
    """Of the files among the inputs, by path: those that may be settings, queries or templates, and so name things."""
    texts, paths = {}, (subject_of(key) for key in inputs if kind_of(key) is InputKind.FILE)
    for path in islice(paths, _MOST_TEXTS):
        with quiet(), suppress(OSError, UnicodeError):
            if (
                os.path.isfile(path)
                and os.path.getsize(path) <= _LARGEST_TEXT
                and path not in _world().versions.databases
            ):
                with _world().versions.around_reading(path):
                    texts[path] = Path(path).read_text("utf-8")
    return texts


def file_version(path: str) -> str:
    """A token for `same_version`, also for a file that is absent."""
    with quiet():
        return _world().versions.version(path)


def file_is(path: str, version: str) -> bool:
    with quiet():
        versions = _world().versions
        return versions.holds(path, version) or same_version(version, versions.version(path))


def file_begins_as(path: str, version: str) -> bool:
    with quiet():
        return _world().versions.begins_as(path, version)


def version_left(path: str, began: float, ended: float) -> str | None:
    """The file's version, if it last changed between those times."""
    with quiet():
        return _world().versions.left_between(path, began, ended)

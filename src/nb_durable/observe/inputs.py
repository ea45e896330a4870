"""Recorded inputs against the world as it is now. Needs no hooks, so a plan can be made outside a kernel."""

from __future__ import annotations

import functools
import glob
import os
from collections.abc import Callable, Collection, Container
from pathlib import Path
from typing import Any

from nb_durable.observe.environment import variable_token
from nb_durable.observe.listings import Listing, describe, listing_holds
from nb_durable.observe.modules import Modules
from nb_durable.observe.patches import quiet
from nb_durable.observe.places import Places
from nb_durable.observe.versions import Versions
from nb_durable.observe.watched import Watched

Digest = Callable[[bytes], str]


class World:
    def __init__(self, namespace: dict[str, Any], ignore: Collection[Path]) -> None:
        self.places = Places(namespace, ignore)
        self.versions = Versions()
        self.modules = Modules(self.places, self.versions)
        self.watched = Watched(self.places, self.versions)


observed: list[World] = []  # an observer's world comes first: it knows which code is loaded


@functools.cache
def _unobserved() -> World:
    return World({}, ())


def _world() -> World:
    return observed[-1] if observed else _unobserved()


def holds(key: str, token: str, digest: Digest, later: Container[str] = ()) -> bool:
    """Is that input still as recorded?

    `later` has the paths that this step or a later one made or removed. That happened after the step looked, so it
    changes neither a listing nor an existence check.
    """
    kind, _, name = key.partition(":")
    with quiet():
        world = _world()
        match kind:
            case "file":
                return world.versions.holds(name, token)
            case "folder":
                return listing_holds(name, token, later)
            case "exists":
                return name in later or describe(world.versions.state(name), token.count(" ")) == token
            case "module":
                return world.modules.holds(name, token)
            case "watch":
                return world.watched.holds(name, token)
        return current(key, digest) == token


def current(key: str, digest: Digest) -> str:
    """A token that holds for that input now."""
    kind, _, name = key.partition(":")
    with quiet():
        world = _world()
        match kind:
            case "file":
                return world.versions.version(name)
            case "folder":
                listing = Listing.GLOB if glob.has_magic(name) and not os.path.isdir(name) else Listing.FOLDER
                return listing.token(name, listing.paths(name))
            case "exists":
                return describe(world.versions.state(name), 1)
            case "module":
                return world.modules.token(name)
            case "watch":
                return world.watched.token(name)
            case "env":
                return variable_token(name, digest)
    raise ValueError(f"not an input from outside the process: {key}")


def file_version(path: str) -> str:
    """A token for `same_version`, also for a file that is absent."""
    with quiet():
        return _world().versions.version(path)

"""Questions about a file's version, for the engine. Like the inputs, they need no hooks."""

from __future__ import annotations

from nb_durable.observe.inputs import _world
from nb_durable.observe.patches import quiet
from nb_durable.observe.versions import same_version


def file_is(path: str, version: str) -> bool:
    with quiet():
        versions = _world().versions
        return versions.holds(path, version) or same_version(version, versions.version(path))


def file_begins_as(path: str, version: str) -> bool:
    with quiet():
        return _world().versions.begins_as(path, version)


def version_left(path: str, began: float, ended: float) -> str | None:
    with quiet():
        return _world().versions.left_between(path, began, ended)

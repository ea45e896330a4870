"""Builds variables as they stood at the end of a trail, from only the rows and bytes that they need.

A place in an older variable is used only once that variable is seen to have the layout that the step found. So what a
plain cell made or changed gives an error that names it, never another object.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial, reduce
from typing import Any

from nb_durable.errors import Refusal
from nb_durable.inputs import InputKey, InputKind, kind_of, subject_of
from nb_durable.results.trail import BY_A_PLAIN_CELL, Trail, Variable, root_of
from nb_durable.state.changes.restore import unshare
from nb_durable.state.describers import objects
from nb_durable.state.graph.incidentals import Incidentals
from nb_durable.state.graph.walk import Ref, Walk
from nb_durable.state.inputs.origins import Origins
from nb_durable.state.inputs.summaries import Summary, load_summaries
from nb_durable.state.storage.load import Loader, no_collection
from nb_durable.state.storage.table import NEW, Table
from nb_durable.state.values import atoms, library
from nb_durable.state.values.chunks import ItemChunk
from nb_durable.state.values.shape import Unrestorable


class NotHeld(Unrestorable):
    """It needs this variable, in a state that the run has no record of."""


class _Globals(dict[str, Any]):
    """Of the notebook's functions and methods. Each name is loaded when one of them first uses it."""

    find: Callable[[str], Any]

    def __missing__(self, name: str) -> Any:
        value = self[name] = self.find(name)
        return value


class _NamingLoader(Loader):
    find: Callable[[str], Any]

    def _in_notebook(self, path: str) -> Any:
        return self.find(path)


class Rebuilding:
    """The values that it builds share objects as they did in the kernel."""

    def __init__(
        self, trail: Trail, live: dict[str, Any] | None = None, guard: Callable[..., Any] = lambda build: build()
    ) -> None:
        """`live`: a kernel's namespace, whose objects stand in for those of plain cells. `guard` runs later loads."""
        self._trail, self._live, self._blobs = trail, live or {}, trail.archive.reader.blobs
        if live is None:
            live = _Globals(__name__="__main__", __builtins__=builtins)
            live.find = lambda name: self._global(name, guard)
        self._namespace = live
        self._built: dict[Variable, Any] = {}
        self._failed: dict[Variable, Exception] = {}
        self._done: set[Variable] = set()
        self._small: dict[tuple[str, bytes | str], Any] = {}
        self._loader = cache(self._new_loader)
        self._walks: dict[tuple[int, InputKey], tuple[Walk, dict[InputKey, Any]] | None] = {}
        self.summaries = cache(lambda at: load_summaries(self._blobs, trail.recording(at).summaries))

    def values(self, names: Collection[str], *, generous: bool = False) -> dict[str, Any]:
        """Each name's value, or a `Failure`."""
        wanted = {name: self._trail.variable(name, len(self._trail)) for name in names}
        needs = {name: self._trail.needed([variable], generous=generous) for name, variable in wanted.items()}
        self._build({variable for vital, helpful in needs.values() for variable in vital | helpful})
        found = {}
        for name, variable in wanted.items():
            failures = (self._failed[each] for each in (variable, *sorted(needs[name][0])) if each in self._failed)
            failure = next(failures, None if variable in self._built else NotHeld(name))
            found[name] = Failure(failure) if failure else self._built[variable]
        return found

    def load(self, manifest: bytes | str, summaries: Mapping[str, Summary], at: int | None = None) -> Any:
        """A value that was stored by itself, and names the notebook's classes and functions."""
        content = atoms.decode(self._blobs.get(manifest) if isinstance(manifest, str) else manifest)
        if type(content) is list:
            return content[0]
        loader = _NamingLoader(table := Table(content, None, None), self._namespace, lambda ref: None)
        loader.find = partial(self._named, len(self._trail) if at is None else at, summaries)
        return loader.value(table.head)

    def data_read(self, at: int) -> dict[str, Any]:
        """The small values that a step read, other than code. One whose library is missing here is left out."""
        found = {}
        for name in self._trail.reads(at):
            with suppress(Exception):
                if not self.summaries(at)[name].is_code:
                    found[name] = self._summarised(at, self.summaries(at), name)
        return found

    def plain_values(self) -> dict[str, Any]:
        """The small values, classes, functions and modules from plain cells that the trail's steps read."""
        found = {}
        for at in range(len(self._trail)):
            for name in self.summaries(at):
                if self._trail.variable(name, at).bound_at == BY_A_PLAIN_CELL and name not in self._live:
                    with suppress(Exception):
                        found[name] = self._summarised(at, self.summaries(at), name)
        return found

    def _build(self, variables: set[Variable]) -> None:
        trail, variables = self._trail, variables - self._done
        self._done |= variables
        with no_collection():
            for at in range(max(min((each.bound_at for each in variables), default=len(trail)), 0), len(trail)):
                fills = {}
                for variable in sorted(each for each in variables if each.bound_at == at):
                    with self._building(variable):
                        self._bind(variable)
                for name in trail.changed(at):
                    if (variable := trail.variable(name, at)) in variables:
                        with self._building(variable):
                            fills[variable] = self._fills(at, variable)
                for variable, actions in fills.items():  # only now, as each place was taken before any change
                    with self._building(variable):
                        for fill in actions:
                            fill()
                if fills:
                    self._loader(at).rehash()
                self._walks.clear()

    @contextmanager
    def _building(self, variable: Variable) -> Iterator[None]:
        try:
            yield
            self._failed.pop(variable, None)
        except Refusal:
            raise
        except Exception as error:
            self._built.pop(variable, None)
            self._failed.setdefault(variable, error)

    def _bind(self, variable: Variable) -> None:
        name, at = variable
        head = self._trail.manifest(at)[0]
        if name not in head.bound:
            raise Unrestorable(head.missing.get(name, f'step "{self._trail.results[at].step.label}" deleted it'))
        self._built[variable] = self._loader(at).value(head.bound[name])

    def _fills(self, at: int, variable: Variable) -> list[Callable[[], None]]:
        root, head, loader = InputKind.VARIABLE.key(variable.name), self._trail.manifest(at)[0], self._loader(at)
        if not (found := self._as_found(at, root)):
            raise NotHeld(variable.name)
        walk, self._built[variable] = found[0], found[1][root]
        self._small = {key: value for key, value in self._small.items() if value is not found[1][root]}
        refilled = [(ref, row) for ref, row in head.refilled if root_of(ref) == root]
        unshare(walk, [ref for ref, _ in refilled])
        fills = [(walk.node(ref).obj, loader.filling(row)) for ref, row in refilled]
        for ref, row in head.rebuilt:
            if root_of(ref) == root:
                fills.append((walk.node(ref).obj, partial(objects.take_over, fresh=loader.value([NEW, row]))))
        return [partial(fill, obj.members() if type(obj) is ItemChunk else obj) for obj, fill in fills]

    def _new_loader(self, at: int) -> Loader:
        head, table = self._trail.manifest(at)
        loader = _NamingLoader(table, self._namespace, partial(self._older, at), keys_may_change=bool(head.refilled))
        loader.find = lambda path: self._named(at, self.summaries(at), path)
        return loader

    def _older(self, at: int, ref: Ref) -> Any:
        module, _, path = self._trail.manifest(at)[0].definitions.get((ref[0], ref[1]), "").partition(":")
        if path and module != "__main__":
            return library.find(module, path)
        root = root_of(ref)
        if found := self._as_found(at, root):
            if kind_of(root) is InputKind.VARIABLE:
                self._built[self._trail.variable(subject_of(root), at)] = found[1][root]
            return found[0].node(ref).obj
        if path:
            return self._named(at, self.summaries(at), path)
        raise NotHeld(subject_of(root))

    def _as_found(self, at: int, root: InputKey) -> tuple[Walk, dict[InputKey, Any]] | None:
        """A walk in which that root is as the step found it, with its roots."""
        if (at, root) not in self._walks:
            self._walks[at, root] = None
            layout, token = self._trail.manifest(at)[0].layouts.get(root), self._trail.recording(at).inputs.get(root)
            for roots in (each for each in self._candidates(at, root) if root in each):
                origins = Origins(self._namespace, lambda value: "")
                incidentals = Incidentals(origins, lambda value: "", is_followed=True)
                walk = Walk(self._namespace, origins=origins, incidentals=incidentals)
                for key, value in roots.items():
                    walk.add(key, value)
                walk.look_behind()
                if walk.layout(root) == layout if layout else walk.token(root) == token:
                    self._walks[at, root] = walk, roots
                    break
        return self._walks[at, root]

    def _candidates(self, at: int, root: InputKey) -> Iterator[dict[InputKey, Any]]:
        """What the step may have read: what steps had built, unless a plain cell has come between."""
        if kind_of(root) is InputKind.LOCAL:
            yield {root: library.find(*subject_of(root).rsplit(".", 1))}
        variables = [self._trail.variable(name, at) for name in self._trail.reads(at)]
        built = {each.name: self._built[each] for each in variables if each in self._built}
        small = {}
        for name in self._trail.reads(at):
            with suppress(Exception):
                if self._has_objects(self.summaries(at)[name].value):
                    small[name] = self._summarised(at, self.summaries(at), name)
        live = [small | self._live | built, small | built | self._live] if self._live else []
        for values in (*live, small | built, built | small):
            yield {InputKind.VARIABLE.key(each.name): values[each.name] for each in variables if each.name in values}

    def _has_objects(self, manifest: bytes | str) -> bool:
        """A module has none to share, and is not worth its import."""
        return isinstance(manifest, str) or bool(atoms.decode(manifest)[1])

    def _named(self, at: int, summaries: Mapping[str, Summary], path: str) -> Any:
        name, *rest = path.split(".")
        if (variable := self._trail.variable(name, at)).bound_at != BY_A_PLAIN_CELL:
            self._build({variable})
        elif name in self._live:
            self._built[variable] = self._live[name]
        elif name in summaries and summaries[name].value:
            self._built[variable] = self._summarised(at, summaries, name)
        if variable not in self._built:
            raise self._failed.get(variable, NotHeld(name))
        return reduce(getattr, rest, self._built[variable])

    def _summarised(self, at: int, summaries: Mapping[str, Summary], name: str) -> Any:
        if (key := (name, summaries[name].value)) not in self._small:
            self._small[key] = self.load(key[1], summaries, at)
        return self._small[key]

    def _global(self, name: str, guard: Callable[..., Any]) -> Any:
        trail = self._trail
        places = (at for at in reversed(range(len(trail))) if name in (*trail.recording(at).names, *trail.reads(at)))
        at = next(places, None)
        is_builtin = name in vars(builtins) and (at is None or name not in self.summaries(at))
        if at is None or (is_builtin and name not in trail.recording(at).names):
            return vars(builtins)[name]

        def build() -> Any:
            variable = trail.variable(name, len(trail))
            if name not in trail.recording(at).names and variable not in self._built:
                if name in self.summaries(at) and self.summaries(at)[name].value:
                    return self._summarised(at, self.summaries(at), name)
                if variable.bound_at == BY_A_PLAIN_CELL:
                    raise NotHeld(name)
            return unwrapped(self.values([name])[name])

        return guard(build)


class Failure:
    """Stands among values for one that would not load."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def unwrapped(value: Any) -> Any:
    if type(value) is Failure:
        raise value.error
    return value

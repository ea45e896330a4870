"""Builds variables as they stood at the end of a trail, from only the rows and bytes that they need.

A place in an older variable is used only once that variable is seen to have the layout that the step found. So what a
plain cell made or changed gives an error that names it, never another object.
What only walks need is imported where it is used: it takes longer to import than most variables take to load.
"""

from __future__ import annotations

import builtins
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial, reduce
from typing import TYPE_CHECKING, Any

from nb_durable.errors import Refusal
from nb_durable.inputs import InputKey, InputKind, kind_of, subject_of
from nb_durable.results.manifests import LACKING
from nb_durable.results.trail import BY_A_PLAIN_CELL, BoundName, ResultTrail, root_of
from nb_durable.state.graph.node import Ref
from nb_durable.state.storage.load import Loader, no_collection
from nb_durable.state.storage.table import NEW, Table
from nb_durable.state.values import atoms, library
from nb_durable.state.values.chunks import ItemChunk
from nb_durable.state.values.shape import Unrestorable

if TYPE_CHECKING:
    from nb_durable.state.graph.walk import Walk
    from nb_durable.state.inputs.summaries import Summaries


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

    def _named(self, name: str) -> Any:
        if name.startswith(LACKING):
            raise Unrestorable(name.removeprefix(LACKING))
        return super()._named(name)

    def _complete(self, items: Sequence[Any]) -> None:
        """It goes on to other variables after a failure, and they must not get what is half built."""
        try:
            super()._complete(items)
        except Exception:
            self.forget_unfinished()
            raise


class Rebuilding:
    """The values that it builds share objects as they did in the kernel."""

    def __init__(
        self, trail: ResultTrail, live: dict[str, Any] | None = None, guard: Callable[..., Any] = lambda build: build()
    ) -> None:
        """`live`: a kernel's namespace, whose objects stand in for those of plain cells. `guard` runs later loads."""
        self._trail, self._live, self._blobs = trail, live or {}, trail.archive.reader.blobs
        if live is None:
            live = _Globals(__name__="__main__", __builtins__=builtins)
            live.find = lambda name: self._global(name, guard)
        self._namespace = live
        self._built: dict[BoundName, Any] = {}
        self._failed: dict[BoundName, Exception] = {}
        self._done: set[BoundName] = set()
        self._lenders: set[BoundName] = set()  # plain cells' variables, of which only copies of parts are at hand
        self._small: dict[tuple[bytes | str, str], Any] = {}  # by manifest and name
        self._small_loader = cache(self._new_small_loader)
        self._definitions: dict[tuple[str, str], Any] = {}  # by name and digest, so that steps share a class
        self._loader = cache(self._new_loader)
        self._walks: dict[tuple[int, InputKey], tuple[Walk, dict[InputKey, Any]] | None] = {}
        self.summaries = cache(self._load_summaries)

    def _load_summaries(self, at: int) -> Summaries:
        from nb_durable.state.inputs.summaries import Summaries

        return Summaries.load(self._blobs, self._trail.recording(at).summaries)

    def values(self, names: Collection[str], *, generous: bool = False) -> dict[str, Any]:
        """Each name's value, or a `Failure`."""
        wanted = {name: self._trail.variable(name, len(self._trail)) for name in names}
        needs = {name: self._trail.needed([variable], generous=generous) for name, variable in wanted.items()}
        self._build({variable for vital, helpful in needs.values() for variable in vital | helpful})
        found = {}
        for name, variable in wanted.items():
            failures = (self._failed[each] for each in (variable, *sorted(needs[name][0])) if each in self._failed)
            failure = next(failures, None if variable in self._built else NotHeld(name))
            if lenders := self._lenders & needs[name][0]:  # a change through another variable would miss this copy
                others = (needs[name][0] & {each for _, each in self._trail.changes(0)}) - {variable}
                failure = failure or (NotHeld(min(lenders).name) if others else None)
            found[name] = Failure(failure) if failure else self._built[variable]
        return found

    def load(self, manifest: bytes, summaries: Sequence[Summaries]) -> Any:
        """A value that was stored by itself, and names the notebook's classes and functions."""
        if type(content := atoms.decode(manifest)) is list:
            return content[0]
        loader = _NamingLoader(table := Table(content, None, None), self._namespace, lambda ref: None)
        loader.find = partial(self._named, len(self._trail), summaries)
        return loader.value(table.head)

    def data_read(self) -> dict[str, Any]:
        """The small values that the last step read, other than code. One whose library is missing here is left out."""
        at = self._trail.last
        names = [name for name in self._trail.reads(at) if name not in self.summaries(at).code]
        return self._all_small(at, names)

    def plain_values(self) -> dict[str, Any]:
        """The small values, classes, functions and modules from plain cells that the trail's steps read."""
        found: dict[str, Any] = {}
        for at in range(len(self._trail)):
            names = (*self.summaries(at).atoms, *self.summaries(at).names)
            plain = [name for name in names if self._trail.variable(name, at).bound_at == BY_A_PLAIN_CELL]
            found |= self._all_small(at, [name for name in plain if name not in self._live])
        return found

    def _build(self, variables: set[BoundName]) -> None:
        trail, variables = self._trail, variables - self._done
        self._done |= variables
        work = defaultdict[int, list[BoundName]](list)  # what each result binds, and then what it changes
        for variable in sorted(variables):
            work[variable.bound_at].append(variable)
        for at, variable in trail.changes(min(work, default=len(trail))):
            work[at] += [variable] * (variable in variables)
        with no_collection():
            for at in sorted(work.keys() - {BY_A_PLAIN_CELL}):
                fills = {}
                for variable in work[at]:
                    with self._building(variable):
                        if variable.bound_at == at:
                            self._bind(variable)
                        else:
                            fills[variable] = self._fills(at, variable)
                for variable, actions in fills.items():  # only now, as each place was taken before any change
                    with self._building(variable):
                        for fill in actions:
                            fill()
                if fills:
                    self._loader(at).rehash()
                self._walks.clear()

    @contextmanager
    def _building(self, variable: BoundName) -> Iterator[None]:
        try:
            yield
            self._failed.pop(variable, None)
        except Refusal:
            raise
        except Exception as error:
            self._built.pop(variable, None)
            self._failed.setdefault(variable, error)

    def _bind(self, variable: BoundName) -> None:
        name, at = variable
        head = self._trail.manifest(at)[0]
        if name not in head.bound:
            raise Unrestorable(head.missing.get(name, f'step "{self._trail.results[at].step.label}" deleted it'))
        self._built[variable] = self._loader(at).value(head.bound[name])

    def _fills(self, at: int, variable: BoundName) -> list[Callable[[], None]]:
        from nb_durable.state.changes.restore import unshare
        from nb_durable.state.describers import objects

        root, head, loader = InputKind.VARIABLE.key(variable.name), self._trail.manifest(at)[0], self._loader(at)
        if not (found := self._as_found(at, root)):
            raise NotHeld(variable.name)
        walk, self._built[variable] = found[0], found[1][root]
        if any(value is found[1][root] for value in self._small.values()):  # it will no longer be as it was stored
            self._small.clear()
            self._small_loader.cache_clear()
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
        loader.find = lambda path: self._named(at, [self.summaries(at)], path)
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
            return self._named(at, [self.summaries(at)], path)
        if borrowed := self.summaries(at).borrowed:
            loader, head = self._small_loader(borrowed)
            if tuple(ref) in head:
                self._lenders.add(self._trail.variable(subject_of(root), at))
                return loader.value(head[tuple(ref)])
        raise NotHeld(subject_of(root))

    def _as_found(self, at: int, root: InputKey) -> tuple[Walk, dict[InputKey, Any]] | None:
        """A walk in which that root is as the step found it, with its roots."""
        from nb_durable.state.graph.incidentals import Incidentals
        from nb_durable.state.graph.walk import Walk
        from nb_durable.state.inputs.origins import Origins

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
        summaries = self.summaries(at)
        # A library's module or class shares nothing, and is not worth its import.
        names = [name for name in self._trail.reads(at) if name in summaries.names and summaries.code.get(name) != ""]
        small = self._all_small(at, names)
        live = [small | self._live | built, small | built | self._live] if self._live else []
        for values in (*live, small | built, built | small, built | self._all_small(at, names, as_stored=True)):
            yield {InputKind.VARIABLE.key(each.name): values[each.name] for each in variables if each.name in values}

    def _named(self, at: int, summaries: Sequence[Summaries], path: str) -> Any:
        name, *rest = path.split(".")
        if (variable := self._trail.variable(name, at)).bound_at != BY_A_PLAIN_CELL:
            self._build({variable})
        elif name in self._live:
            self._built[variable] = self._live[name]
        elif holder := next((each for each in summaries if name in each), None):
            self._built[variable] = self._summarised(holder, name)
        if variable not in self._built:
            raise self._failed.get(variable, NotHeld(name))
        return reduce(getattr, rest, self._built[variable])

    def _all_small(self, at: int, names: Collection[str], *, as_stored: bool = False) -> dict[str, Any]:
        found = {}
        for name in (name for name in names if name in self.summaries(at)):
            with suppress(Exception):
                found[name] = self._summarised(self.summaries(at), name, as_stored=as_stored)
        return found

    def _summarised(self, summaries: Summaries, name: str, *, as_stored: bool = False) -> Any:
        """Unless `as_stored`, a class or a function is the one that was first loaded with that content."""
        if name in summaries.atoms:
            return atoms.decode(summaries.atoms[name])
        if not as_stored and (name, summaries.code.get(name, "")) in self._definitions:
            return self._definitions[name, summaries.code[name]]
        loader, head = self._small_loader(summaries.objects)
        value = self._small[summaries.objects, name] = loader.value(head[name])
        for other, digest in (
            summaries.code.items() if name in summaries.code else ()
        ):  # together, since they may hold one another
            if digest and (other, digest) not in self._definitions:
                with suppress(Exception):
                    self._definitions[other, digest] = loader.value(head[other])
        return value

    def _new_small_loader(self, manifest: bytes | str) -> tuple[Loader, dict[Any, Any]]:
        table = Table(atoms.decode(self._blobs.get(manifest) if isinstance(manifest, str) else manifest), None, None)
        return Loader(table, self._namespace, lambda ref: None), table.head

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
                if name in self.summaries(at):
                    return self._summarised(self.summaries(at), name)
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

"""Works out what a step has changed, and which of that cannot be saved."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from nb_durable import locality
from nb_durable.state.changes.delta import Delta
from nb_durable.state.changes.mutations import Drift
from nb_durable.state.describers import dispatch, handles, objects
from nb_durable.state.graph.paths import holders, leading_to, place_of, reached_from
from nb_durable.state.graph.walk import Node, Walk
from nb_durable.state.inputs.library_values import SHARED
from nb_durable.state.inputs.local_modules import LOCAL, is_state
from nb_durable.state.inputs.reach import VAR, Reach
from nb_durable.state.inputs.scope_state import ScopeState
from nb_durable.state.storage.table import NEW
from nb_durable.state.values import library
from nb_durable.state.values.atoms import ATOMS
from nb_durable.state.values.chunks import Chunk, identical
from nb_durable.state.values.shape import Handle


def what(node: Node) -> str:
    if isinstance(node.shape, Handle):
        return node.shape.what
    return handles.a(node.obj) + (" that shares a part" if node.ref[0] == NEW else " that changed in place")


def _names(roots: Iterable[str]) -> set[str]:
    return {root.removeprefix(VAR) for root in roots if root.startswith(VAR)}


class Capture:
    def __init__(
        self,
        scope: ScopeState,
        reach: Reach,
        rebound: set[str],
        drop: set[str],
        settings: Mapping[str, Any],
        globals_: Mapping[str, Any],
    ) -> None:
        self._scope, self._reach = scope, reach
        walk, namespace = reach.walk, scope.namespace
        self.drift = drift = Drift(walk, scope.memo, reach.attributes | reach.words)
        self.drifted = drifted = drift.nodes()
        walk.register_members(drift.refilled, [node for node, _ in drift.rebuilt] + drift.advanced)
        if drop:  # no walk will see what these hold
            walk.register_shared()
        self.delta = delta = Delta(walk, scope.memo)
        self.record = record = delta.record
        values = {name: namespace[name] for name in sorted(rebound - drop) if name in namespace}
        record.deleted = sorted(rebound - namespace.keys())
        record.bound = delta.encode({name: self._imported(value) for name, value in values.items()})
        delta.take(drift, self._only_in(drop))
        record.settings = delta.encode(settings)
        record.outside = delta.encode({**self._outside(), **globals_})
        if "vars" in reach.names or "__dict__" in reach.attributes:
            delta.tie_dicts()
        record.touched = sorted(_names(holders(drift.advanced, walk)))
        self.names = rebound | _names(holders(drifted, walk))

        self._by_pickling = [
            node for node in delta.walk.nodes() if getattr(node.shape, "fill", None) is objects.fill_reduced
        ]
        self.live = {name: thing for name, thing in self._live().items() if name not in drop}
        record.missing = {name: f"`{name}` holds {thing}, which cannot be saved" for name, thing in self.live.items()}
        record.missing |= {name: f"`{name}` was dropped" for name in drop & self.names if name in namespace}
        record.missing.pop("", None)
        record.bound = {name: each for name, each in record.bound.items() if name not in record.missing}
        self.live |= {key: thing for key, thing in self._lacking().items() if key.partition(".")[0] not in drop}
        self._dropped = drop & record.missing.keys()

    def leave_to_memo(self) -> None:
        """Spare the next step the work of hashing what is still there, and keep nothing else alive."""
        memo, older, new = self._scope.memo, self._reach.walk, self.delta.walk
        older.keep_containers(memo, self.drifted)
        new.keep_containers(memo)
        if memo.holds_any():
            places = self.record.survivors(older, [node.row for node in new.segments[NEW]])
            memo.retain((new if segment == NEW else older).segments[segment][n].obj for segment, n in places)

    def note_tokens(self) -> None:
        """Later steps stay settled though a value was dropped, or a library's own pickling rebuilds it unlike."""
        names = (self._holders(self._by_pickling).keys() - self.record.missing.keys()) | self._dropped
        namespace, met = self._scope.namespace, set[int]()
        for name in sorted(names & namespace.keys()):
            # A figure and its axes are one graph, which is not worth a walk for each name.
            if name in self._dropped or id(namespace[name]) not in met:
                self.record.tokens[name] = self._scope.token_alone(name, met=met)

    def keep(self, extra: Mapping[str, object]) -> None:
        values = self.delta.encode(extra)
        spoilt = leading_to(self.delta.walk.handles, self.delta.walk)
        self.record.extra = {name: each for name, each in values.items() if place_of(each) not in spoilt}

    def _imported(self, value: object) -> object:
        """`from library import TABLE` gives the library's own table, not a copy."""
        kind = type(value)
        could_be = kind in (list, dict, set) or not (callable(value) or kind in ATOMS or kind.__module__ == "builtins")
        modules = sorted(self._reach.imports) if could_be and id(value) not in self._reach.walk.index else []
        names = (
            library.name_in(module, value)
            for module in modules
            if module != "__main__" and not locality.is_local(module)
        )
        named = next(filter(None, names), None)
        if named and kind in (list, dict, set) and id(value) not in dispatch.NAMED:
            self.delta.find_again(value, named)  # the step may have added to it
            return value
        return named or value

    def _outside(self) -> dict[str, tuple[Any, ...]]:
        outside, reach = self._scope.outside, self._reach
        patched = outside.patched(reach.assigned)
        patched += [key for key in outside.filled(reach.filled) if key not in reach.outside]  # it imported the library
        patched += [key for key, value in outside.extensions().items() if value is not reach.extensions.get(key)]
        shared = [key for key in outside.keys(reach.libraries(), reach.attributes) if key.startswith(SHARED)]
        now = {key: outside.get(key) for key in patched + shared}
        return {
            key: value
            for key, value in now.items()
            if key in patched or not identical(value, reach.outside.get(key, ()))
        }

    def _only_in(self, dropped: set[str]) -> set[int]:
        """The changed objects that only dropped names lead to."""
        if not (dropped and self.drifted):
            return set()
        walk = self._reach.walk
        others = [each for root, each in walk.roots.items() if root.removeprefix(VAR) not in dropped]
        return set(map(id, self.drifted)) - set(map(id, reached_from(others, walk)))

    def _spoilt_by(self, nodes: Iterable[Node]) -> tuple[dict[str, Node], list[tuple[Node, Node]], dict[str, Node]]:
        """The bound names, changed older objects and keys that lead to one of these new objects, each with that one."""
        record, found = self.record, leading_to(nodes, self.delta.walk)

        def among(values: Mapping[str, Any]) -> dict[str, Node]:
            return {name: found[place] for name, each in values.items() if (place := place_of(each)) in found}

        changed = record.refilled + record.rebuilt
        older = [(self._reach.walk.node(ref), found[NEW, row]) for ref, row in changed if (NEW, row) in found]
        return among(record.bound), older, among(record.settings | record.outside)

    def _holders(self, nodes: Iterable[Node]) -> dict[str, Node]:
        """The names, bound or read, that lead to one of these new objects."""
        names, older, _ = self._spoilt_by(nodes)
        found = {id(node): new for node, new in older}
        read = holders((node for node, _ in older), self._reach.walk)
        return {root.removeprefix(VAR): found[id(node)] for root, node in read.items() if root.startswith(VAR)} | names

    def _lacking(self) -> dict[str, str]:
        found = self._holders(node for node in self.delta.walk.nodes() if getattr(node.shape, "lacks", None))
        return {f"{name}.{use}": thing for name, node in found.items() for use, thing in node.shape.lacks.items()}

    def _severed(self) -> list[Node]:
        """New objects whose own pickling leaves out a part that something else holds, and so would part the two."""
        walk, found = self.delta.walk, []
        for node in self._by_pickling:
            state, attributes = node.shape.state[1], objects.python_attributes(node.obj)
            kept = state if type(state) is dict else {}
            left_out = [value for name, value in attributes.items() if kept.get(name) is not value]
            parts = [*left_out, *(each for value in left_out if type(value) is list for each in value)]
            held = [ref for each in parts if (ref := walk.index.get(id(each))) and len(ref) == 2]
            held = [ref for ref in held if walk.node(ref).can_change()]
            if held and not {id(walk.node(ref)) for ref in held} <= set(map(id, reached_from([node.ref], walk))):
                found.append(node)
        return found

    def _live(self) -> dict[str, str]:
        names, older, keys = self._spoilt_by(self.delta.walk.handles + self._severed())
        live = {name: what(node) for name, node in names.items()}
        stuck = {id(node.obj): what(node) for node in self.drift.advanced}
        for node, handle in older:
            changed = node.obj.members() if type(node.obj) is Chunk else [node.obj]
            stuck |= dict.fromkeys(map(id, changed), what(handle))
        if any(type(node.obj) is Chunk for node in self.drift.advanced):
            live[""] = "it changed the class or the layout of an object in a long list"
        if stuck:
            live |= self._holders_anywhere(stuck)
        for key, node in keys.items():
            live[""] = f"it left {what(node)} in {key.split(':')[1]}"
        return live

    def _holders_anywhere(self, stuck: dict[int, str]) -> dict[str, str]:
        """Names that the step did not read may hold these objects too. Nothing is hashed to find them."""
        namespace = self._scope.namespace
        walk = Walk(namespace)
        for name in self._reach.visible():
            walk.add(VAR + name, namespace[name])
        for key, value in self._reach.outside.items():
            walk.add(key, value)
        for module, scope in self._reach.local.reached.items():
            for name, value in list(scope.items()):
                if is_state(module, name, value) and not self._reach.local.is_lazy(module, name, value):
                    walk.add(f"{LOCAL}{module}.{name}", value)
        walk.look_behind()
        targets = [node for node in walk.nodes() if id(node.obj) in stuck]
        live = {}
        for root, node in holders(targets, walk).items():
            if root.startswith(VAR):
                live[root.removeprefix(VAR)] = stuck[id(node.obj)]
            else:
                live[""] = (
                    f"it changed {stuck[id(node.obj)]} that {root.removeprefix(LOCAL).removeprefix(SHARED)} holds"
                )
        return live

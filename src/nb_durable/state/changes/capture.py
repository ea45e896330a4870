"""Works out what a step has changed, and which of that cannot be saved."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from nb_durable import locality
from nb_durable.inputs import InputKey, InputKind, Inputs, kind_of, subject_of
from nb_durable.state.adapters import registry
from nb_durable.state.changes.defaults import share_defaults
from nb_durable.state.changes.delta import Delta, survivors
from nb_durable.state.changes.mutations import Mutations
from nb_durable.state.describers import dispatch, handles, objects
from nb_durable.state.graph.paths import holders, leading_to, place_of, reached_from
from nb_durable.state.graph.walk import Node, Walk
from nb_durable.state.inputs.library_values import Address
from nb_durable.state.inputs.local_modules import global_key, is_state
from nb_durable.state.inputs.reach import CodeReach, by_variable
from nb_durable.state.inputs.scope_state import ScopeState
from nb_durable.state.setup.ledger import LedgerStart
from nb_durable.state.storage.round_trip import lossy
from nb_durable.state.storage.table import NEW
from nb_durable.state.values import library
from nb_durable.state.values.atoms import ATOMS
from nb_durable.state.values.chunks import ItemChunk, identical
from nb_durable.state.values.shape import Handle


def what(node: Node) -> str:
    """How a message names an object that cannot be saved."""
    if isinstance(node.shape, Handle):
        return node.shape.what
    return handles.a(node.obj) + (
        " that its library pickles with loss" if node.ref[0] == NEW else " that changed in place"
    )


class Capture:
    """`live` and `obstacle` are as in `Saved`. `names` are the variables that were bound or changed."""

    def __init__(
        self,
        scope: ScopeState,
        reach: CodeReach,
        rebound: set[str],
        drop: set[str],
        settings: Mapping[InputKey, Any],
        globals_: dict[InputKey, Any],
        setup: LedgerStart,
    ) -> None:
        self._scope, self._reach = scope, reach
        walk, namespace = reach.walk, scope.namespace
        self.mutations = mutations = Mutations(walk, scope.memo, reach.attributes | reach.words)
        self.mutated = mutated = mutations.nodes()
        walk.register_members(mutations.refilled, [node for node, _ in mutations.rebuilt] + mutations.advanced)
        if drop:  # no walk will see what these hold
            walk.register_shared()
        self.delta = delta = Delta(walk, scope.memo)
        self.record = record = delta.record
        values = {name: namespace[name] for name in sorted(rebound - drop) if name in namespace}
        record.deleted = sorted(rebound - namespace.keys())
        record.bound = delta.encode({name: self._imported(value) for name, value in values.items()})
        delta.add_mutations(mutations, self._only_in(drop))
        record.settings = delta.encode(settings)
        record.outside = delta.encode(self._library_values() | globals_)
        aliases = scope.setup.aliases
        held = [(name, aliases[id(value)][1]) for name, value in values.items() if id(value) in aliases]
        made = {type(node.obj) for node in delta.walk.nodes()}
        share_defaults(delta.walk, made)
        made.update(*(registry.adapter_for(name).numbered for name in reach.libraries().intersection(registry.MODULES)))
        record.setup = delta.encode(setup.changes(made, held))
        if "vars" in reach.names or "__dict__" in reach.attributes:
            delta.link_namespace_dicts()
        record.touched = sorted(by_variable(holders(mutations.advanced, walk)))
        scope.origins.note_changes(node.ref[0] for node in mutated)
        self.names = rebound | by_variable(holders(mutated, walk)).keys()

        self._by_pickling = [
            node for node in delta.walk.nodes() if getattr(node.shape, "fill", None) is objects.fill_reduced
        ]
        self.obstacle: str | None = None
        if seeder := setup.hidden_stream(reach.libraries()):
            self.obstacle = f"it may draw from a native stream that `{seeder}` seeded (seed it in this step instead)"
        self.live = {name: thing for name, thing in self._live().items() if name not in drop}
        record.missing = {name: f"`{name}` holds {thing}, which cannot be saved" for name, thing in self.live.items()}
        record.missing |= {name: f"`{name}` was dropped" for name in drop & self.names if name in namespace}
        record.bound = {name: each for name, each in record.bound.items() if name not in record.missing}
        self.live |= {key: thing for key, thing in self._lacking().items() if key.partition(".")[0] not in drop}
        self._dropped = drop & record.missing.keys()

    def incidental_inputs(self, *, failed: bool) -> Inputs:
        """The timeouts, random names and the like, in what the step read, that it has made use of."""
        incidentals, reach = self._reach.walk.incidentals, self._reach
        values = (self.record.bound, self.record.settings, self.record.outside)
        if not incidentals:
            return {}
        failed = failed or incidentals.may_run_out(reach.walk.nodes(), reach.source)
        return incidentals.used(reach.attributes, values, self.delta.walk.nodes(), failed=failed)

    def update_memo(self) -> None:
        """Spare the next step the work of hashing what is still there, and keep nothing else alive."""
        memo, older, new = self._scope.memo, self._reach.walk, self.delta.walk
        older.keep_containers(memo, self.mutated)
        new.keep_containers(memo)
        if memo.holds_any():
            places = survivors(self.record, older, [node.row for node in new.segments[NEW]])
            memo.retain((new if segment == NEW else older).segments[segment][n].obj for segment, n in places)

    def note_tokens(self) -> None:
        """Record the fingerprints of values that a replay will not give back exactly, so later steps stay settled."""
        names = (self._holders(self._by_pickling).keys() - self.record.missing.keys()) | self._dropped
        namespace, met = self._scope.namespace, set[int]()
        for name in sorted(names & namespace.keys()):
            # A figure and its axes are one graph, which is not worth a walk for each name.
            if name in self._dropped or id(namespace[name]) not in met:
                self.record.tokens[name] = self._scope.token_alone(name, met=met)

    def keep(self, extra: Mapping[str, object], *, whole: bool) -> None:
        """Add those of these values that can be saved to the record. `whole`: only if they lose nothing on the way."""
        walk = self.delta.walk
        known = len(walk.segments.get(NEW, ()))
        values = self.delta.encode(extra)
        added = walk.segments.get(NEW, [])[known:] if whole else []
        flawed = lossy(added) + [node for node in added if getattr(node.shape, "lacks", None)]
        unsaveable = leading_to(walk.handles + flawed, walk)
        self.record.extra = {name: each for name, each in values.items() if place_of(each) not in unsaveable}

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

    def _library_values(self) -> dict[InputKey, tuple[Any, ...]]:
        values, reach = self._scope.library_values, self._reach
        patched = values.patched(reach.assigned)
        # A table that is no root belongs to a library that the step itself imported.
        patched += [key for key in values.filled(reach.filled) if key not in reach.library_roots]
        patched += [key for key, value in values.extensions().items() if value is not reach.extensions.get(key)]
        shared = [key for key in values.keys(reach.libraries(), reach.attributes) if kind_of(key) is InputKind.SHARED]
        now = {key: values.get(key) for key in patched + shared}
        return {
            key: value
            for key, value in now.items()
            if key in patched or not identical(value, reach.library_roots.get(key, ()))
        }

    def _only_in(self, dropped: set[str]) -> set[int]:
        """The changed objects that only dropped names lead to."""
        if not (dropped and self.mutated):
            return set()
        walk = self._reach.walk
        keys = set(map(InputKind.VARIABLE.key, dropped))
        others = [each for root, each in walk.roots.items() if root not in keys]
        return set(map(id, self.mutated)) - set(map(id, reached_from(others, walk)))

    def _leading_to(self, nodes: Iterable[Node]) -> tuple[dict[str, Node], list[tuple[Node, Node]], dict[str, Node]]:
        """The bound names, changed older objects and keys that lead to one of these new objects, each with that one."""
        record, found = self.record, leading_to(nodes, self.delta.walk)

        def among(values: Mapping[Any, Any]) -> dict[str, Node]:
            return {name: found[place] for name, each in values.items() if (place := place_of(each)) in found}

        changed = record.refilled + record.rebuilt
        older = [(self._reach.walk.node(ref), found[NEW, row]) for ref, row in changed if (NEW, row) in found]
        return among(record.bound), older, among({**record.settings, **record.outside, **record.setup})

    def _holders(self, nodes: Iterable[Node]) -> dict[str, Node]:
        """The names, bound or read, that lead to one of these new objects."""
        names, older, _ = self._leading_to(nodes)
        found = {id(node): new for node, new in older}
        read = holders((node for node, _ in older), self._reach.walk)
        return {name: found[id(node)] for name, node in by_variable(read).items()} | names

    def _lacking(self) -> dict[str, str]:
        """Each `name.attribute` that will not work after a replay, with what it would need."""
        found = self._holders(node for node in self.delta.walk.nodes() if getattr(node.shape, "lacks", None))
        return {f"{name}.{use}": thing for name, node in found.items() for use, thing in node.shape.lacks.items()}

    def _severed(self) -> list[Node]:
        """New objects whose own pickling leaves out a shared part. After a replay it would no longer be shared."""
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
        """The variables that hold what cannot be saved. If anything else holds it, that is an obstacle."""
        names, older, keys = self._leading_to(self.delta.walk.handles + self._severed() + lossy(self._by_pickling))
        live = {name: what(node) for name, node in names.items()}
        stuck = {id(node.obj): what(node) for node in self.mutations.advanced}
        for node, handle in older:
            changed = node.obj.members() if type(node.obj) is ItemChunk else [node.obj]
            stuck |= dict.fromkeys(map(id, changed), what(handle))
        if any(type(node.obj) is ItemChunk for node in self.mutations.advanced):
            self.obstacle = "it changed the class or the layout of an object in a long list"
        if stuck:
            live |= self._holders_anywhere(stuck)
        for key, node in keys.items():
            if key in self.record.setup:
                owner = "a library"
            else:
                owner = subject_of(InputKey(key)) if key in self.record.settings else Address.of(key).module
            self.obstacle = f"it left {what(node)} in {owner}"
        return live

    def _holders_anywhere(self, stuck: dict[int, str]) -> dict[str, str]:
        """Names that the step did not read may hold these objects too. Nothing is hashed to find them."""
        namespace = self._scope.namespace
        walk = Walk(namespace)
        for name in self._reach.visible():
            walk.add(InputKind.VARIABLE.key(name), namespace[name])
        for key, value in self._reach.library_roots.items():
            walk.add(key, value)
        for module, scope in self._reach.local.reached.items():
            for name, value in list(scope.items()):
                if is_state(module, name, value) and not self._reach.local.is_lazy(module, name, value):
                    walk.add(global_key(module, name), value)
        walk.look_behind()
        targets = [node for node in walk.nodes() if id(node.obj) in stuck]
        live = {}
        for root, node in holders(targets, walk).items():
            key, thing = InputKey(root), stuck[id(node.obj)]
            if kind_of(key) is InputKind.VARIABLE:
                live[subject_of(key)] = thing
            else:
                self.obstacle = f"it changed {thing} that {subject_of(key)} holds"
        return live

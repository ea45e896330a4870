"""One visit to a step: the state that it reads, what it then changes, and the replay of that."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from nb_durable.redact import secret_values
from nb_durable.state import atoms, library
from nb_durable.state.bindings import Bindings
from nb_durable.state.changes import Changes, Delta, holders, leading_to, place_of, what
from nb_durable.state.code import Code
from nb_durable.state.drift import Drift, describe_again
from nb_durable.state.leaves import Chunk, Leaf
from nb_durable.state.load import no_collection
from nb_durable.state.reach import VAR, Reach
from nb_durable.state.restore import Restore
from nb_durable.state.shape import Unrestorable, existing
from nb_durable.state.table import NEW, Sink, Source
from nb_durable.state.walk import LOCAL, Node, Walk

if TYPE_CHECKING:
    from nb_durable.state.scope import Scope

_UNBOUND = "unbound"
_DEFINED = "defined:"
_NAMES = "names:"


class Reading:
    def __init__(self, scope: Scope, code: Code) -> None:
        self._scope, self._code, self._namespace = scope, code, scope.namespace
        self._walk = Walk(scope.namespace, scope.memo, origin=scope.origins.of)
        with no_collection():
            self._reach = Reach(self._walk, scope.hidden, code)
        self._keep_containers(self._walk)
        self._imported: dict[str, tuple[str, int]] = {}
        self._inputs: dict[str, str] = {}

    @property
    def databases(self) -> list[str]:
        """The files behind the connections and open files that it reaches."""
        return sorted({file for node in self._walk.handles for file in node.shape.files})

    @property
    def modules(self) -> list[str]:
        """The source files of the local modules that it reaches."""
        files = (library.attributes_of(sys.modules.get(name)).get("__file__") for name in self._reach.local)
        return sorted(filter(None, files))

    def token(self, key: str) -> str | None:
        """Any state input as it stands before the body. None for a key of another layer."""
        if key in self._inputs:
            return self._inputs[key]
        kind, _, name = key.partition(":")
        if key in self._walk.roots:
            return self._walk.token(key)
        if kind == "var":
            return self._token_aside(name)
        if kind == "local":
            return _UNBOUND
        if kind == "defined":
            return "defined" if name in self._namespace else _UNBOUND
        if kind == "names":
            return atoms.digest(self._reach.visible())
        return self._scope.process.token(key) if kind in ("setting", "stream", "lib", "python") else None

    def begin(self) -> None:
        """The body is about to execute."""
        reach, walk = self._reach, self._walk
        keys = [VAR + name for name in reach.names] + [LOCAL + name for name in reach.local]
        keys += [_DEFINED + name for name in self._code.only_deleted] + [_NAMES] * reach.dynamic
        with no_collection():
            self._inputs = {key: self.token(key) or "" for key in keys}
            self._settle()
        self._bindings = Bindings(walk.namespace, reach.binds - reach.names.keys())
        self._secrets = secret_values()
        self._baseline = self._scope.process.baseline()
        self._scope.begun(self)

    def imported(self, names: list[str]) -> None:
        """The body has imported these local modules. From here on their objects are older ones."""
        self._walk.memo = None
        for name in names:
            if self._reach.add_module(name):
                self._imported[name] = self._walk.token(LOCAL + name), len(self._walk.segments[LOCAL + name])
        self._settle()

    def snapshot(self, sink: Sink) -> Callable[[Source], None]:
        """Save what the step reads. Calling the result puts back the state that the step began with."""
        walk, namespace = self._walk, self._namespace
        delta, names = Delta(walk), namespace.copy()
        with no_collection():
            for node in walk.nodes():
                if type(node.obj) is Chunk and node.obj.depth:
                    delta.refill(node, describe_again(node.obj, namespace))
                elif not (node.temporary or isinstance(node.shape, Leaf)) and node.shape.fill:
                    delta.refill(node, node.shape)
            self._register(walk.chunks)
            manifest = delta.write(sink)

        def put_back(source: Source) -> None:
            self._scope.memo.clear()
            drift = Drift(walk, self._scope.memo)
            for node in [node for node, _ in drift.rebuilt] + drift.advanced:
                if getattr(node.shape, "probe", None) is None:
                    raise Unrestorable(f"the step has advanced {what(node)}")
            changed = {(node.ref[0], node.ref[1]) for node, _ in drift.refilled}
            self._restorer(manifest, source).apply(over=True, only=changed)
            for name in self._bindings.changed():
                if name in names:
                    namespace[name] = names[name]
                elif not self._scope.hidden(name):
                    del namespace[name]
            self._baseline.undo()
            self._scope.memo.clear()

        return put_back

    def changes(
        self, *, extra: Mapping[str, object] | None = None, drop: Collection[str] = (), completed: bool = True
    ) -> Changes:
        """What has changed since `begin`. Unless `completed`, the body may not have reached all of its statements."""
        memo = self._scope.memo
        memo.clear()
        with no_collection():
            changes = self._changes(extra or {}, set(drop), completed)
        if not completed:
            memo.clear()
        return changes

    def restore(self, manifest: bytes, source: Source, *, over: bool = False) -> dict[str, object]:
        """All or none. With `over`, the record is laid over what the body has done since `begin`."""
        record, extra = self._restorer(manifest, source).apply(over=over)
        if over:
            self._scope.memo.clear()
        else:
            self._scope.origins.note(record.stamp, [*record.bound, *record.missing], record.touched)
        return extra

    def _restorer(self, manifest: bytes, source: Source) -> Restore:
        return Restore(self._reach, self._scope.process, self._scope.memo, manifest, source)

    def _settle(self) -> None:
        """Hash all that the body could change."""
        self._walk.look_behind()
        for node in self._walk.nodes():
            if isinstance(node.shape, Leaf):
                node.shape.digest()

    def _token_aside(self, name: str) -> str:
        """Of a name that the step does not read, but may have bound to the value that it had."""
        if name not in self._namespace:
            return _UNBOUND
        self._walk.look_behind()
        walk = Walk(self._namespace, self._scope.memo, older=self._walk, origin=self._scope.origins.of)
        walk.add(VAR + name, self._namespace[name])
        return walk.token(VAR + name)

    def _changes(self, extra: Mapping[str, object], drop: set[str], completed: bool) -> Changes:
        scope, walk, namespace = self._scope, self._walk, self._namespace
        drift = Drift(walk, scope.memo)
        drifted = drift.nodes()
        self._register([node for each in drifted for node in (each.chunks or {}).values()] + drifted)
        rebound = self._bindings.changed() | (self._code.always_binds if completed else set())
        rebound = {name for name in rebound if not scope.hidden(name)}

        delta = Delta(walk)
        delta.walk.memo = scope.memo
        record = delta.record
        record.deleted = sorted(rebound - namespace.keys())
        record.bound = delta.encode({name: namespace[name] for name in sorted(rebound - drop) if name in namespace})
        delta.take(drift, self._only_in(drop, drifted))
        record.settings = delta.encode(self._baseline.changes())
        record.imports = sorted(name for name in self._code.imports if name in sys.modules)
        record.imported = self._imported

        mutated = {root.removeprefix(VAR) for root in holders(drifted, walk) if root.startswith(VAR)}
        inputs = self._all_inputs(rebound, delta)
        live = self._live(delta, drift, rebound)
        for name in drop:
            live.pop(name, None)
        record.missing = {
            name: f"`{name}` holds {thing}, which cannot be saved" for name, thing in live.items() if name
        }
        record.missing |= {name: f"`{name}` was dropped" for name in drop & (rebound | mutated) if name in namespace}
        record.bound = {name: each for name, each in record.bound.items() if name not in record.missing}
        record.stamp = atoms.digest((self._code.digest, sorted(self._inputs.items())))
        record.touched = sorted(root.removeprefix(VAR) for root in holders(drift.advanced, walk))
        changes = Changes(delta, inputs, sorted(rebound | mutated), live)
        if extra:
            changes.digest  # noqa: B018 - taken now, so that it leaves these out
            values = delta.encode(extra)
            spoilt = leading_to(delta.walk.handles, delta.walk)
            record.extra = {name: each for name, each in values.items() if place_of(each) not in spoilt}
        if completed:
            scope.origins.note(record.stamp, [*record.bound, *record.missing], record.touched)
        self._keep_containers(walk, drifted)
        self._keep_containers(delta.walk)
        return changes

    def _register(self, changed: list[Node]) -> None:
        """Let members of chunks be recognised: those that something else now holds, and all of a changed chunk."""
        whole = set(map(id, changed))
        for node in self._walk.chunks:
            chunk = node.obj
            if shared := range(len(chunk.members())) if id(node) in whole else chunk.find_shared():
                self._walk.register(node, shared)

    def _keep_containers(self, walk: Walk, changed: Collection[Node] = ()) -> None:
        stale = set(map(id, changed))
        for node in walk.nodes() if walk.chunks else ():
            if node.chunks and not node.temporary and node.shape.make is not existing:
                if stale.isdisjoint(map(id, (node, *node.chunks.values()))):
                    self._scope.memo.keep(
                        node.obj, node.shape, {start: each.obj for start, each in node.chunks.items()}
                    )

    def _only_in(self, dropped: set[str], nodes: list[Node]) -> set[int]:
        """Those of these objects that only dropped names lead to."""
        if not (dropped and nodes):
            return set()
        walk, seen = self._walk, set()
        pending = [
            each for root, each in walk.roots.items() if root.removeprefix(VAR) not in dropped and place_of(each)
        ]
        while pending:
            node = walk.node(pending.pop())
            if id(node) not in seen:
                seen.add(id(node))
                pending += node.refs()
        return set(map(id, nodes)) - seen

    def _all_inputs(self, rebound: set[str], delta: Delta) -> dict[str, str]:
        reach = self._reach
        undecided = reach.binds - rebound - reach.names.keys()
        inputs = self._inputs | {
            VAR + name: self._token_aside(name)
            for name in sorted(undecided)
            if name in self._namespace and not self._scope.hidden(name)
        }
        made = {name.partition(".")[0] for name in delta.walk.modules} - {"nb_durable"}
        return inputs | self._baseline.inputs(reach.libraries() | made)

    def _live(self, delta: Delta, drift: Drift, rebound: set[str]) -> dict[str, str]:
        record = delta.record
        spoilt = leading_to(delta.walk.handles, delta.walk)
        live = {name: what(spoilt[place]) for name, each in record.bound.items() if (place := place_of(each)) in spoilt}
        stuck = {id(node.obj): what(node) for node in drift.advanced}
        for ref, row in record.refilled + record.rebuilt:
            if (NEW, row) in spoilt:
                obj = self._walk.node(ref).obj
                stuck |= dict.fromkeys(map(id, obj.members() if type(obj) is Chunk else [obj]), what(spoilt[NEW, row]))
        if stuck:
            live |= self._holders_anywhere(stuck)
        for key, each in record.settings.items():
            if (place := place_of(each)) in spoilt:
                live[""] = f"it put {what(spoilt[place])} in {key.partition(':')[2]}"
        for name, value in secret_values().items():
            if self._secrets.get(name) != value:
                live[""] = f"it sets {name}, and a secret is never stored"
        return live

    def _holders_anywhere(self, stuck: dict[int, str]) -> dict[str, str]:
        """Names that the step did not read may hold these objects too. Nothing is hashed to find them."""
        walk = Walk(self._namespace)
        for name in self._reach.visible():
            walk.add(VAR + name, self._namespace[name])
        for name in self._reach.local:
            walk.add_module(name)
        walk.look_behind()
        found = holders((node for node in walk.nodes() if id(node.obj) in stuck), walk)
        live = {root.removeprefix(VAR): stuck[id(node.obj)] for root, node in found.items() if root.startswith(VAR)}
        for root, node in found.items():
            if root.startswith(LOCAL):
                live[""] = f"the module {root.removeprefix(LOCAL)} holds {stuck[id(node.obj)]}"
        return live

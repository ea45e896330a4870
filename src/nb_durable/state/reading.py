"""One execution or replay of a step, as the state layer sees it: what it reads, and what it then changes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial

from nb_durable.analysis import Code, swallowing
from nb_durable.analysis.facts import RUN_MAGIC
from nb_durable.inputs import InputKey, InputKind, Inputs, kind_of, subject_of
from nb_durable.secrets.known import known
from nb_durable.state.changes.bindings import Bindings
from nb_durable.state.changes.capture import Capture, what
from nb_durable.state.changes.delta import Changes, Delta
from nb_durable.state.changes.manifest import ManifestHead
from nb_durable.state.changes.mutations import Mutations, describe_again
from nb_durable.state.changes.restore import Restore
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.describers.standard import make_shell
from nb_durable.state.graph.paths import place_of
from nb_durable.state.inputs.library_values import ADDED, GLOBAL, Address
from nb_durable.state.inputs.local_modules import is_state
from nb_durable.state.inputs.reach import CodeReach
from nb_durable.state.inputs.scope_state import ScopeState, is_plain
from nb_durable.state.inputs.summaries import Summaries, parts_of, summarise
from nb_durable.state.setup.ledger import LedgerStart, token_for
from nb_durable.state.storage.load import no_collection
from nb_durable.state.storage.table import BlobSink, BlobSource, Table
from nb_durable.state.values import atoms
from nb_durable.state.values.leaves import Leaf
from nb_durable.state.values.shape import Unrestorable

_UNBOUND = "unbound"
# Inputs of these kinds are roots of the walk whenever they are bound.
_ROOT_KINDS = (InputKind.LOCAL, InputKind.PATCH, InputKind.SHARED, InputKind.SUBCLASSES)


class Reading:
    """Made before a step. Check a record with `token`; then `restore` it, or `begin`, execute, and take `changes`."""

    def __init__(self, scope: ScopeState, code: Code, on_begin: Callable[[Reading], None]) -> None:
        self._on_begin = on_begin
        self._scope, self._code, self._namespace = scope, code, scope.namespace
        self._walk = scope.new_walk()
        with no_collection():
            self._reach = CodeReach(self._walk, scope.hidden, scope.library_values, code, scope.leftovers)
        self._walk.keep_containers(scope.memo)
        self.modules = self._reach.local.files()  # the sources of the local modules that it reaches
        self._imported: list[tuple[list[str], dict[InputKey, tuple[str, int]]]] = []
        self._globals: dict[str, Bindings] = {}
        self._inputs: Inputs = {}
        self.summaries: Summaries = Summaries()
        self._setup = LedgerStart(scope.ledger, code.digest)

    @property
    def variables(self) -> list[str]:
        """The names that it reads, itself or through the notebook's functions."""
        return sorted(self._reach.names)

    @property
    def reach(self) -> CodeReach:
        return self._reach

    @property
    def databases(self) -> list[str]:
        """The files behind the connections and open files that it reaches."""
        return sorted({file for node in self._walk.handles for file in node.shape.files})

    @property
    def handles(self) -> list[object]:
        """The objects that it reaches and that cannot be saved."""
        return [node.obj for node in self._walk.handles]

    def token(self, key: InputKey) -> str | None:
        """Any state input as it stands before the body. None for a key of another layer."""
        if key in self._inputs:
            return self._inputs[key]
        if key in self._walk.roots:
            token = self._walk.token(key)
            return self._scope.aliases.get(token, token)
        kind, name = kind_of(key), subject_of(key)
        if kind is InputKind.VARIABLE:
            return _UNBOUND if name in self._reach.taken_as_unbound else self._token_of_unread(name)
        if kind is InputKind.SHARED and self._scope.library_values.get(key):
            return "unread"
        if kind in _ROOT_KINDS:
            return _UNBOUND
        if kind is InputKind.INCIDENTAL and self._walk.incidentals:
            return self._walk.incidentals.token(key)
        if kind is InputKind.DEFINED:
            return "defined" if name in self._namespace else _UNBOUND
        if kind is InputKind.NAMES:
            return atoms.digest(self._reach.visible())
        if kind is InputKind.PATCHES:
            return atoms.digest(self._reach.patches())
        if kind is InputKind.SETUP:
            return token_for([name], self._setup.tokens)
        return self._scope.process.token(key)

    def begin(self) -> None:
        """The body is about to execute."""
        reach, walk = self._reach, self._walk
        keys = [InputKind.VARIABLE.key(name) for name in (*reach.names, *sorted(reach.taken_as_unbound))]
        keys += [*reach.local.roots, *reach.library_roots]
        keys += map(InputKind.DEFINED.key, self._code.only_deleted)
        keys += [InputKind.NAMES.key()] * reach.dynamic
        with no_collection():
            self._inputs = {key: self.token(key) or "" for key in [*keys, InputKind.PATCHES.key()]}
            self._hash_mutable()
        self._bindings = Bindings(walk.namespace, reach.binds - reach.names.keys())
        self._secrets, self._swallowed = known.secrets(), swallowing.swallowed
        otherwise = self._code.if_swallowed.reads - reach.names.keys() if self._code.if_swallowed else ()
        # What it reads only if a block is cut short, and whether each is so plain that a later look will do.
        self._fallbacks = {name: is_plain(self._namespace[name]) for name in otherwise if name in self._namespace}
        self._baseline, self._logs = self._scope.process.baseline(), self._scope.unread_logs(walk)
        self._unread = self._scope.library_values.unread(reach.library_roots)
        self._scope.memo.clear()
        self._on_begin(self)

    def summarise(self) -> None:
        """After `begin`, and before the body changes anything."""
        with suppress(Exception):  # a library may fail to describe an object twice, which must not cost the step
            self.summaries = summarise(self._walk)

    def parts_of(self, name: str) -> dict[str, str]:
        return parts_of(self._walk, name) if InputKind.VARIABLE.key(name) in self._walk.roots else {}

    def imported(self, names: list[str]) -> None:
        """The body has imported these local modules. From here on their objects are older ones."""
        walk = self._walk
        walk.memo = None
        roots = self._reach.imported(names)
        self._imported.append((names, {root: (walk.token(root), len(walk.segments[root])) for root in roots}))
        self._hash_mutable()

    def snapshot(self, sink: BlobSink) -> Callable[[BlobSource], None]:
        """Save what the step reads. Calling the result puts back the state that the step began with."""
        walk, namespace = self._walk, self._namespace
        delta, self._bindings = Delta(walk, None), Bindings(namespace, ())
        with no_collection():
            described = [(node, describe_again(node.obj, namespace)) for node in walk.nodes() if node.can_change()]
            walk.register_members(described, ())
            for node, shape in described:
                delta.refill(node, shape)
            return partial(self._put_back, delta.write(sink))

    def _put_back(self, manifest: bytes, source: BlobSource) -> None:
        scope = self._scope
        scope.memo.clear()
        mutations = Mutations(self._walk, scope.memo, frozenset())
        for node in [node for node, _ in mutations.rebuilt] + mutations.advanced:
            if getattr(node.shape, "probe", None) is None:
                raise Unrestorable(f"the step has advanced {what(node)}")
        changed = {place_of(node.ref) for node, _ in mutations.refilled}
        del mutations  # it has a copy of each changed member of a chunk
        Restore(scope, self._reach, self._setup, manifest, source).apply(over=True, only=changed)
        self._bindings.put_back(lambda name, _: not scope.hidden(name))
        for module, bindings in self._globals.items():
            bindings.put_back(partial(is_state, module))
        self._baseline.undo()
        self._setup.undo()
        scope.memo.clear()

    def changes(
        self, *, extra: Mapping[str, object] | None = None, drop: Collection[str] = (), completed: bool = True
    ) -> Changes:
        """What has changed since `begin`. Unless `completed`, the body may not have reached all of its statements."""
        scope = self._scope
        scope.memo.clear()
        scope.setup.catch_up()
        rebound = self._bindings.changed()
        cut_short = self._code.if_swallowed if swallowing.swallowed != self._swallowed else None
        if completed:
            rebound |= (cut_short or self._code).always_binds | self._code.star_imported(self._namespace)
        rebound = {name for name in rebound if not scope.hidden(name)}
        stamp = atoms.digest((self._code.digest, sorted(self._inputs.items())))
        with no_collection():
            settings = self._baseline.changes()
            added, used_unread = self._shared_unread()
            outside = self._rebound_globals() | added
            capture = Capture(scope, self._reach, rebound, set(drop), settings, outside, self._setup)
            record = capture.record
            # What a function imports counts even if it was loaded already, as by this step's last execution.
            imports = [*scope.asked_for, *sorted(self._reach.imports)]
            record.imports = [name for name in dict.fromkeys(imports) if sys.modules.get(name) is not None]
            record.imported, record.stamp = self._imported, stamp
            if scope.ledger.unrepeatable:
                capture.obstacle = f"{scope.ledger.unrepeatable[0]} (move that to a plain cell)"
            if self._logs and scope.unread_logs(self._walk) != self._logs:
                capture.obstacle = "a library logged to a handler in memory (use `logging` in the step to record that)"
            if used_unread:
                capture.obstacle = (
                    f"a library used what was open in `{used_unread}` (import that in the step to record it)"
                )
            if scope.ledger.faults:
                capture.obstacle = scope.ledger.faults[0]
            for name, value in known.secrets().items():
                if self._secrets.get(name) != value:
                    capture.obstacle = f"it sets {name}, and a secret is never stored"
            for name, plain in self._fallbacks.items() if cut_short else ():
                if name in rebound or not plain:
                    capture.obstacle = f"a `with` block swallowed an error, so it may have used the older `{name}`"
            inputs = self._all_inputs(rebound, capture.delta) | capture.incidental_inputs(failed=not completed)
            changes = Changes(capture.delta, inputs, sorted(capture.names), capture.live, capture.obstacle)
            changes.inputs_for = lambda names: self._unread_inputs(set(names) - rebound)
            if RUN_MAGIC not in self._code.attributes:
                changes.module_use = self._reach.local.use(self.modules)
            if extra:
                capture.keep(extra, whole=not completed)
        if completed:
            self._setup.end()
            scope.origins.note(stamp, [*record.bound, *record.missing], record.touched, self._code)
            with no_collection():
                capture.update_memo()
                capture.note_tokens()
        else:
            scope.memo.clear()
        return changes

    def restore(self, manifest: bytes, source: BlobSource, *, over: bool = False) -> dict[str, object]:
        """All or none. With `over`, the record is laid over what the body has done since `begin`."""
        scope = self._scope
        record, extra = Restore(scope, self._reach, self._setup, manifest, source).apply(over=over)
        if over:
            scope.memo.clear()  # the body has run, and will run on
        else:
            self._setup.end()
            scope.origins.note(record.stamp, [*record.bound, *record.missing], record.touched, self._code)
            with no_collection():
                for name, recorded in record.tokens.items():
                    scope.aliases[scope.token_alone(name, aliased=False)] = recorded
        return extra

    def can_go_back_to(self, manifest: bytes) -> bool:
        """The body has failed. Whether `go_back`, and then this checkpoint, would undo all that it changed since."""
        head = ManifestHead(**Table(atoms.decode(manifest), None, None).head)
        restored = {place_of(ref) for ref, _ in head.refilled + head.rebuilt}
        changed = Mutations(self._walk, self._scope.memo, frozenset()).nodes()
        return all(place_of(node.ref) in restored or type(node.obj) in (list, dict, set) for node in changed)

    def go_back(self, code: Code) -> None:
        """Undo what can be undone of the failed body, and become the reading of this code. `begin` comes next."""
        scope = self._scope
        for node, _ in Mutations(self._walk, scope.memo, frozenset()).refilled:
            if type(node.obj) in (list, dict, set):
                node.shape.fill(node.obj, *node.shape.state)
        self._bindings.put_back(lambda name, _: not scope.hidden(name))
        self._baseline.undo()
        self._setup.undo()
        scope.memo.clear()
        self._code = code
        self._reach.extend(code)

    def close(self) -> None:
        """Let go of every value. The reading is of no use after this."""
        vars(self).clear()

    def _hash_mutable(self) -> None:
        """Hash all that the body could change, while it still has its old content."""
        self._walk.look_behind()
        for node in self._walk.nodes():
            if isinstance(node.shape, Leaf):
                node.shape.digest()
        for node in self._walk.chunks:
            node.obj.layers()
        for module, names in self._reach.local.reached.items():
            if module not in self._globals:
                self._globals[module] = Bindings(names, ())

    def _rebound_globals(self) -> dict[InputKey, tuple[object, ...]]:
        local, found = self._reach.local, {}
        for module, bindings in self._globals.items():
            for name in sorted(bindings.changed()):
                value = local.reached[module].get(name)
                if is_state(module, name, value) and not (value is not None and local.is_lazy(module, name, value)):
                    found[Address(GLOBAL, module, "", name).key] = (value,) * (name in local.reached[module])
        return found

    def _shared_unread(self) -> tuple[dict[InputKey, tuple[object, ...]], str | None]:
        """Of the shared objects that it was not expected to reach: the new ones, and whose older ones it used."""
        added, used = {}, None
        for module, now in self._scope.library_values.unread(self._reach.library_roots).items():
            before = self._unread.get(module, [])
            if now[: len(before)] != before:
                used = module
            elif new := tuple(each for each, _ in now[len(before) :]):
                added[Address(InputKind.SHARED, module, ADDED).key] = new
                if not before:  # had there been one, it might have used that
                    self._inputs[InputKind.SHARED.key(module)] = _UNBOUND
        return added, used

    def _token_of_unread(self, name: str) -> str:
        """Of a name that the step does not read, but may have bound to the value that it had."""
        if name not in self._namespace:
            return _UNBOUND
        self._walk.look_behind()
        return self._scope.token_alone(name, older=self._walk)

    def _from_scripts(self) -> set[str]:
        """The names that hold what a script under `%run` gave them. IPython keeps each script's namespace."""
        if RUN_MAGIC not in self._code.attributes:
            return set()
        scripts = map(vars, make_shell()._main_mod_cache.values())
        return {name for each in scripts for name, value in each.items() if self._namespace.get(name) is value}

    def _built_names(self) -> set[str]:
        """The names that `globals()[f"v{i}"] = x` may have bound, unseen, to the objects that they held."""
        pieces, walk = tuple(self._reach.pieces), self._walk
        return {
            name
            for name in (self._reach.visible() if pieces else ())
            if name.startswith(pieces) or name.endswith(pieces) or ("_" in pieces and "_" in name)
            for value in [self._namespace[name]]
            if id(value) in walk.index or type(value) is tuple or is_atom(type(value)) or callable(value)
        }

    def _unread_inputs(self, names: set[str]) -> Inputs:
        return {
            InputKind.VARIABLE.key(name): self._token_of_unread(name)
            for name in sorted(names - self._reach.names.keys())
            if name in self._namespace and not self._scope.hidden(name)
        }

    def _all_inputs(self, rebound: set[str], delta: Delta) -> Inputs:
        reach = self._reach
        undecided = {*reach.binds, *self._from_scripts(), *self._built_names()} - rebound
        inputs = self._inputs | self._unread_inputs(undecided)
        made = {name.partition(".")[0] for name in delta.walk.modules} - {"nb_durable"}
        used = reach.libraries() | made
        return inputs | self._baseline.inputs(used) | self._setup.inputs(used)

"""Applies a record: everything is built first, and only then is anything that the notebook can see changed."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.inputs import InputKey, subject_of
from nb_durable.patching import Patcher
from nb_durable.state.adapters import registry
from nb_durable.state.changes.delta import definition_name, survivors
from nb_durable.state.changes.manifest import ManifestHead
from nb_durable.state.changes.mutations import describe_again
from nb_durable.state.describers import objects
from nb_durable.state.graph.paths import NodePlace, leading_to, place_of
from nb_durable.state.graph.walk import BEHIND, Ref, Walk
from nb_durable.state.inputs.reach import CodeReach
from nb_durable.state.inputs.scope_state import ScopeState
from nb_durable.state.process.tracker import BEFORE_IMPORTS
from nb_durable.state.setup import places
from nb_durable.state.setup.ledger import LedgerStart
from nb_durable.state.storage.load import Loader, no_collection
from nb_durable.state.storage.table import LEAVES, NEW, BlobSource, Table
from nb_durable.state.values import atoms
from nb_durable.state.values.chunks import ItemChunk
from nb_durable.state.values.leaves import Leaf, Packed
from nb_durable.state.values.placeholder import NotRecorded
from nb_durable.state.values.shape import Unrestorable

Built = dict[Any, Any]
_SMALL = (type(None), bool, int, float)


class Restore:
    def __init__(
        self, scope: ScopeState, reach: CodeReach, setup: LedgerStart, manifest: bytes, source: BlobSource
    ) -> None:
        self._setup = setup
        self._scope, self._reach, self._walk = scope, reach, reach.walk
        self._manifest, self._source = manifest, source
        self._shifted: set[str] = set()

    def apply(
        self, *, over: bool, only: Collection[NodePlace | None] | None = None
    ) -> tuple[ManifestHead, dict[str, object]]:
        """`over`: the body has begun, as for a checkpoint. `only`: the older objects to restore, if not all."""
        try:
            with ExitStack() as undo:
                undo.callback(self._scope.memo.clear)
                with no_collection():
                    self._table = Table(atoms.decode(self._manifest), self._source, None if over else self._scope.memo)
                    self._record = ManifestHead(**self._table.head)
                    values, extra, setup, settings = self._apply(undo, only, over=over)
                values |= self._set_up(undo, setup, settings, over=over)  # the step may have set the collector itself
                undo.pop_all()
        except (Unrestorable, Refusal):
            raise
        except Exception as error:
            raise Unrestorable(f"{type(error).__name__}: {error}") from error
        if not over:
            values |= {name: NotRecorded(why) for name, why in self._record.missing.items()}
        _run_to_the_end([*(self._table.deferred or ()), partial(self._bind, values)])
        return self._record, extra

    def _apply(
        self, undo: ExitStack, only: Collection[NodePlace | None] | None, *, over: bool
    ) -> tuple[Built, Built, Built, Built]:
        """All that can fail, and can be undone."""
        scope, record = self._scope, self._record
        loader = Loader(self._table, scope.namespace, self._older, keys_may_change=bool(record.refilled))

        def built(encoded: dict[Any, Any]) -> Built:
            return {key: loader.value(each) for key, each in encoded.items()}

        early = {key: each for key, each in record.settings.items() if key in BEFORE_IMPORTS}
        undo.callback(scope.process.apply(built(early)))
        with _unshown():
            self._import(over=over)
        self._verify()
        # Before anything is built: the step's own lazy copies are to see what it wrote.
        scope.origins.note_changes(ref[0] for ref, _ in record.refilled + record.rebuilt)
        unshare(self._walk, [ref for ref, _ in record.refilled if only is None or place_of(ref) in only])
        if not over:
            self._trim_memo()
        setup = built(record.setup)
        scope.ledger.expect(setup)
        values, outside, extra = built(record.bound), built(record.outside), {}
        late = built({key: each for key, each in record.settings.items() if key not in early})
        fills = [(ref, loader.filling(row)) for ref, row in record.refilled if only is None or place_of(ref) in only]
        fills += [(ref, partial(objects.take_over, fresh=loader.value([NEW, row]))) for ref, row in record.rebuilt]
        for name, each in record.extra.items():
            with suppress(Exception):
                extra[name] = loader.value(each)

        self._table.deferred = []
        for ref, fill in fills:
            self._fill(self._walk.node(ref).obj, fill, undo)
        if fills:
            loader.rehash()
            scope.memo.forget_containers()
        for key, value in outside.items():
            scope.library_values.adopt(key)
            undo.callback(scope.library_values.set, key, scope.library_values.get(key))
            scope.library_values.set(key, value)
        return values, extra, setup, late

    def _set_up(self, undo: ExitStack, setup: Built, settings: Built, *, over: bool) -> Built:
        """Returns the variables that hold a library's own objects."""
        scope, held = self._scope, {}
        if setup:
            undo.callback(self._setup.undo)
            with _unshown():
                scope.ledger.apply(setup, over=over)
        for name, place in setup.get("held", ()):
            held[name] = value = places.fetch(place)
            scope.setup.aliases[id(value)] = value, place
        undo.callback(scope.process.apply(settings))
        return held

    def _trim_memo(self) -> None:
        """The memo must not keep alive what this record replaces."""
        record, memo, namespace = self._record, self._scope.memo, self._scope.namespace
        if not (memo.holds_any() or any(row and row[0] in LEAVES for row in self._table.rows)):
            return
        segments = self._walk.segments.items()
        memo.forget_copies({name: [n.obj for n in nodes if isinstance(n.shape, Leaf)] for name, nodes in segments})
        changed = [place_of(ref) for ref, _ in record.refilled + record.rebuilt]
        if changed or record.outside or any(type(namespace.get(name)) not in _SMALL for name in record.rebound()):
            kept = survivors(record, self._walk, self._table.rows)
            memo.retain(self._walk.segments[segment][n].obj for segment, n in kept if segment != NEW)
            if not kept.issuperset(changed):  # it changes something and then lets go of it
                self._table.memo = None

    def _bind(self, values: dict[str, Any]) -> None:
        for name in self._record.deleted:
            self._scope.namespace.pop(name, None)
        self._scope.namespace.update(values)

    def _import(self, *, over: bool) -> None:
        record, walk = self._record, self._walk
        loaded = {name for names, _ in record.imported for name in names if name in sys.modules and not over}
        local = {name for names, _ in record.imported for name in names}
        pending = list(record.imports)
        for names, roots in record.imported:
            while pending and pending[0] not in local and not set(names).isdisjoint(pending):
                importlib.import_module(pending.pop(0))  # it came before these
            local.difference_update(names)
            for name in reversed(names):  # the one that imported the others was the last to end
                importlib.import_module(name)
            self._reach.imported(names)
            for root, (token, count) in roots.items():
                # What an import leaves may differ each time (a start time), but not in its number of objects.
                stale = subject_of(root).rpartition(".")[0] in loaded and walk.token(root) != token
                if stale or root not in walk.roots or len(walk.segments[root]) != count:
                    raise Unrestorable(f"{subject_of(root)} is not as its import leaves it")
        for name in pending:
            importlib.import_module(name)

    def _verify(self) -> None:
        """Check that the places in the record still mean the same objects."""
        record, walk = self._record, self._walk
        if record.layouts:
            walk.look_behind()
        for segment, layout in record.layouts.items():
            if not any(segment in roots for _, roots in record.imported) and walk.layout(segment) != layout:
                self._shifted.add(segment)
        for ref, _ in record.refilled + record.rebuilt:
            self._refuse_if_shifted(ref)
        if record.sharing is not None and record.sharing != walk.sharing_behind():
            raise Unrestorable("the values that it changes in place share their memory in another way")

    def _refuse_if_shifted(self, ref: Ref) -> None:
        if (segment := ref[0].removeprefix(BEHIND)) in self._shifted:
            name = subject_of(InputKey(segment))
            raise Unrestorable(f"its results are bound up with `{name}`, which is not laid out as it was")

    def _older(self, ref: Ref) -> Any:
        if ref[0].removeprefix(BEHIND) in self._shifted and (name := self._record.definitions.get((ref[0], ref[1]))):
            found = [node.obj for node in self._walk.nodes() if definition_name(node.obj) == name]
            if len(found) == 1:
                return found[0]
        self._refuse_if_shifted(ref)
        obj = self._walk.node(ref).obj
        if type(obj) is ItemChunk:
            obj.shared = None  # something else is about to hold its items
        return obj

    def _fill(self, obj: Any, fill: Callable[[Any], None], undo: ExitStack) -> None:
        target = obj.members() if type(obj) is ItemChunk else obj
        was = describe_again(obj, self._walk.namespace)
        if was.fill is objects.fill_reduced and objects.can_take_over(type(obj)):
            was = objects.as_attributes(obj)  # exact, where pickling may leave things out
        if was.fill:
            undo.callback(_undo_fill, target, was)
        fill(target)


def unshare(walk: Walk, refs: list[Ref]) -> None:
    """These objects are about to be filled, which a library's lazy copies of them must not see."""
    # What a variable holds directly may have been written to behind the library's back.
    direct = set(map(place_of, walk.roots.values()))
    targets = [walk.node(ref) for ref in refs if place_of(ref) not in direct]
    values = [node.obj for node in walk.nodes() if node.key_row is not None] if targets else []
    if values:
        written = leading_to(targets, walk)
        for adapter in registry.loaded().values():
            if adapter.unshare:
                adapter.unshare(values, lambda obj: place_of(walk.index.get(id(obj))) in written)


@contextmanager
def _unshown() -> Iterator[None]:
    """What is shown meanwhile is among the recorded outputs. The streams stay, since a library may keep them."""
    patcher, shell = Patcher(), getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    for owner, name in (sys.stdout, "write"), (sys.stderr, "write"), (getattr(shell, "display_pub", None), "publish"):
        with suppress(AttributeError, TypeError):
            patcher.put(owner, name, lambda *args, **kwargs: 0)
    try:
        yield
    finally:
        patcher.undo()


def _undo_fill(target: object, was: Any) -> None:
    try:
        was.fill(target, *(each.value if type(each) is Packed else each for each in was.state))
    except MemoryError:  # the step must not execute on what is left
        message = "memory ran out during a replay, and a variable is half restored. Restart the kernel with more."
        raise DurableError(Problem.NOT_ALLOWED, message) from None


def _run_to_the_end(actions: list[Callable[[], None]]) -> None:
    """Overwritten memory cannot be put back, so an interrupt waits until the restore is whole."""
    interrupt = None
    actions.reverse()
    while actions:
        try:
            actions[-1]()
            actions.pop()
        except KeyboardInterrupt as error:
            interrupt = error
    if interrupt:
        raise interrupt

"""Applies a record: everything is built first, and only then is anything that the notebook can see changed."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from types import FunctionType
from typing import Any

from nb_durable.errors import Refusal
from nb_durable.state import atoms
from nb_durable.state.changes import Place, Record
from nb_durable.state.drift import describe_again
from nb_durable.state.kinds import objects
from nb_durable.state.leaves import Chunk, Packed
from nb_durable.state.load import Loader, no_collection
from nb_durable.state.memo import Memo
from nb_durable.state.placeholder import NotRecorded
from nb_durable.state.process import BEFORE_IMPORTS, Process
from nb_durable.state.reach import Reach
from nb_durable.state.shape import Unrestorable
from nb_durable.state.table import NEW, Source, Table
from nb_durable.state.walk import BEHIND, LOCAL, Ref


class Restore:
    def __init__(self, reach: Reach, process: Process, memo: Memo, manifest: bytes, source: Source) -> None:
        self._reach, self._walk, self._process, self._memo = reach, reach.walk, process, memo
        self._manifest, self._source = manifest, source
        self._shifted: set[str] = set()

    def apply(self, *, over: bool, only: Collection[Place] | None = None) -> tuple[Record, dict[str, object]]:
        """`only`: the older objects to restore, if not all."""
        try:
            with no_collection(), ExitStack() as undo:
                undo.callback(self._memo.clear)
                result = self._apply(undo, over, only)
                writes = self._table.deferred or []
                undo.pop_all()
        except (Unrestorable, Refusal):
            raise
        except Exception as error:
            raise Unrestorable(f"{type(error).__name__}: {error}") from error
        _run_to_the_end([*writes, result[2]])
        return result[0], result[1]

    def _apply(self, undo: ExitStack, over: bool, only: Collection[Place] | None) -> tuple[Record, Any, Any]:
        self._table = table = Table(atoms.decode(self._manifest), self._source, None if over else self._memo)
        self._record = record = Record(**table.head)
        namespace = self._walk.namespace
        loader = Loader(table, namespace, self._older)

        def settings(early: bool) -> dict[str, Any]:
            return {
                key: loader.value(each) for key, each in record.settings.items() if (key in BEFORE_IMPORTS) == early
            }

        undo.callback(self._process.apply(settings(early=True)))
        self._import()
        self._verify()
        values = {name: loader.value(each) for name, each in record.bound.items()}
        if not over:
            values |= {name: NotRecorded(why) for name, why in record.missing.items()}
        extra = {}
        for name, each in record.extra.items():
            with suppress(Exception):
                extra[name] = loader.value(each)
        mends = [(ref, loader.filling(row)) for ref, row in record.refilled if only is None or (ref[0], ref[1]) in only]
        mends += [(ref, partial(objects.take_over, fresh=loader.value([NEW, row]))) for ref, row in record.rebuilt]
        late = settings(early=False)

        table.deferred = []
        for ref, mend in mends:
            self._mend(self._walk.node(ref).obj, mend, undo)
        undo.callback(self._process.apply(late))
        if mends:
            self._memo.forget_containers()

        def bind() -> None:
            for name in record.deleted:
                namespace.pop(name, None)
            namespace.update(values)

        return record, extra, bind

    def _import(self) -> None:
        for name in self._record.imports:
            importlib.import_module(name)
        for name, (token, count) in self._record.imported.items():
            was_loaded = name in sys.modules and LOCAL + name in self._walk.segments
            importlib.import_module(name)
            self._reach.add_module(name)
            # What an import leaves may differ each time (a start time), but not in its outline.
            if len(self._walk.segments[LOCAL + name]) != count or (
                was_loaded and self._walk.token(LOCAL + name) != token
            ):
                raise Unrestorable(f"the state of {name} is not what its import leaves")

    def _verify(self) -> None:
        record, walk = self._record, self._walk
        if record.layouts:
            walk.look_behind()
        for segment, layout in record.layouts.items():
            if segment.removeprefix(LOCAL) not in record.imported and walk.layout(segment) != layout:
                self._shifted.add(segment)
        for ref, _ in record.refilled + record.rebuilt:
            self._refuse_if_shifted(ref)
        if self._shifted and any(walk.sharing_behind() & {BEHIND + each} for each in self._shifted) and record.refilled:
            raise Unrestorable("the values that it changed in place share their memory in another way")

    def _refuse_if_shifted(self, ref: Ref) -> None:
        if (segment := ref[0].removeprefix(BEHIND)) in self._shifted:
            name = segment.partition(":")[2]
            raise Unrestorable(f"its results are bound up with `{name}`, which is not laid out as it was")

    def _older(self, ref: Ref) -> Any:
        if ref[0].removeprefix(BEHIND) in self._shifted and (name := self._record.definitions.get((ref[0], ref[1]))):
            known = (node.obj for node in self._walk.nodes() if isinstance(node.obj, type | FunctionType))
            found = [each for each in known if f"{each.__module__}:{each.__qualname__}" == name]
            if len(found) == 1:
                return found[0]
        self._refuse_if_shifted(ref)
        obj = self._walk.node(ref).obj
        if type(obj) is Chunk:
            obj.shared = None
        return obj

    def _mend(self, obj: Any, mend: Callable[[Any], None], undo: ExitStack) -> None:
        target = obj.members() if type(obj) is Chunk else obj
        was = describe_again(obj, self._walk.namespace)
        if was.fill is objects.fill_reduced and objects.can_take_over(type(obj)):
            was = objects.by_attributes(type(obj))(obj)  # exact, where pickling may leave things out
        if was.fill:
            undo.callback(was.fill, target, *(each.value if type(each) is Packed else each for each in was.state))
        mend(target)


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

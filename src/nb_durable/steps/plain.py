"""A plain cell. It always executes, but its calls are recorded, and the steps' files and the plan take note of it."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from nb_durable.analysis.cells import Cell
from nb_durable.analysis.usage import globals_behind, may_change
from nb_durable.faults import contained
from nb_durable.inputs import InputKind, kind_of, subject_of
from nb_durable.inside.context import CallContext, Notes
from nb_durable.inside.counter import CallCounter
from nb_durable.observe import Seen
from nb_durable.runs import records
from nb_durable.session.pinning import pin_used_files, require_current
from nb_durable.session.position import PassedCell
from nb_durable.session.session import Session
from nb_durable.steps import report
from nb_durable.steps.arrival import Arrival
from nb_durable.steps.shell import Shell

# Identical calls are numbered on from the plain cells above.
_counters: weakref.WeakKeyDictionary[PassedCell, CallCounter] = weakref.WeakKeyDictionary()


class PlainExecution:
    def __init__(self, session: Session, cell: Cell, shell: Shell) -> None:
        self._session, self._cell, self._shell = session, cell, shell
        session.arrive(cell)
        self._passed = session.position.cells[-1]
        above = (
            [_counters[each] for each in session.position.cells if each in _counters and not each.repeated]
            if _counters
            else []
        )
        self._context = CallContext(session, cell, shell.screen, Notes(), above=above)
        self._context.open()
        session.scope.executing(cell.code)
        self._watch = session.observer.watch(
            digest=None,
            on_mark=partial(session.note_plain_write, cell),
            on_read=partial(require_current, session),
            only=_FollowedPaths(session, self._passed.used),
        )

    async def run(self) -> None:
        await self._shell.run(self._shell.statements)

    def finish(self) -> None:
        session, context = self._session, self._context
        try:
            session.notes += [*report.remarks(context), *session.scope.ledger.faults[:1]]
            if not self._shell.error:
                with contained(session.notes.append):
                    context.audit()
        finally:
            context.close()
            session.leave()
            if context.counter.counts:
                _counters[self._passed] = context.counter
            with session.observer.quiet(), contained(session.notes.append):
                try:
                    seen = self._watch.stop()  # it may refuse a native read, which is only known now
                finally:
                    session.scope.executed(self._cell.code, self._passed.used)
                self._passed.unsteady = seen.remote or bool(seen.marks)
                session.notes += [seen.fault] if seen.fault else []
                if session.attempt and not session.attempt.journal.failure:
                    session.position.note_read(self._watch.files.reads)
                    _take_note(session, self._cell, seen)
                    session.catch_up(session.attempt)


class _FollowedPaths:
    """Following a file costs a little, so it is only the steps' own, unless a `keep` must know what has changed.

    It notes every path that it is asked about, which tells the plan what the cell has opened.
    """

    def __init__(self, session: Session, asked: set[str]) -> None:
        steps = session.attempt.run.steps.values() if session.attempt else ()
        self._asked, self._every = asked, any(step.keep for step in steps)
        self._written: Collection[str] = session.files.writers if session.attempt else ()

    def __contains__(self, path: object) -> bool:
        self._asked.add(str(path))
        return self._every or path in self._written

    def __iter__(self) -> Iterator[str]:
        return iter(self._written)

    def __len__(self) -> int:
        return len(self._written)

    def __bool__(self) -> bool:
        return True


def treat_as_plain(at: Arrival, seen: Seen, marks: Sequence[str]) -> None:
    """Auto mode has found the cell not worth a record, so it counts as a plain one."""
    at.attempt.write(records.Passed(step=at.step.key))
    at.session.files.unsettled.forget(at.step.key, lambda change: True)
    if marks:
        at.session.note_plain_write(at.cell, marks[0])
    read = (subject_of(key) for key in seen.inputs if kind_of(key) is InputKind.FILE)
    at.session.position.cells[-1].used.update(read, seen.wrote)
    _take_note(at.session, at.cell, seen)


def _take_note(session: Session, cell: Cell, seen: Seen) -> None:
    pin_used_files(session, seen)
    if session.redone and cell.code:
        read = map(InputKind.VARIABLE.key, globals_behind(cell.code.reads, session.namespace))
        made = map(InputKind.VARIABLE.key, cell.code.binds | may_change(cell.python, session.namespace))
        session.redone.plain_cell_executed([*read, *seen.inputs], made)

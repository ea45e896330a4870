"""Which version of a file a step should see, when the run's own steps write it.

A resumed run finds each file as the run last left it, which may be later than the step being replayed. So a file
counts as the version left by the last step above, and a later step's version on disk is no change. That holds also
for a later step that did not settle (`unsettled.py`).
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from nb_durable.inputs import InputKey, InputKind, Inputs, is_outside, kind_of, shorten, subject_of
from nb_durable.observe import file_is, holds, same_version
from nb_durable.runs.archive import Archive
from nb_durable.runs.model import Step, StepResult
from nb_durable.runs.recording import Recording
from nb_durable.validity.unsettled import ChangeKind, FileChange, Unsettled


class FileVersions:
    def __init__(self, archive: Archive, exists: Callable[[str], bool]) -> None:
        """`exists` says whether the notebook still has the step with that key."""
        self._archive, self._exists, self.workspace = archive, exists, archive.workspace
        self.digest = archive.reader.digest
        self.writers: dict[str, list[StepResult]] = {}  # oldest first
        self._above: dict[str, StepResult | None] = {}  # the last writer passed; None: a plain cell
        self._passed: set[int] = set()
        self._reached: set[str] = set()  # the keys of the steps that have replayed or begun to execute
        self.unsettled = Unsettled.of(archive)
        self._looked_at: set[str] = set()  # by any result passed in this kernel
        self._listed: tuple[str, ...] = ()  # likewise: how the paths in their listings begin
        self._to_index: dict[int, StepResult] = {}  # the results that are not yet in those two
        self._indexed: set[int] = set()
        results = (result for step in archive.run.steps.values() for result in step.results)
        for result in sorted(results, key=lambda result: result.seq):
            self._add_writer(result)

    def add(self, result: StepResult) -> None:
        """A new result, which accounts for its step's changes to the files that it wrote."""
        self._add_writer(result)
        wrote, lasting = self._wrote(result), (ChangeKind.SENT, ChangeKind.LOOP)
        self.unsettled.forget(result.step.key, lambda change: change.path in wrote and change.kind not in lasting)

    def _add_writer(self, result: StepResult) -> None:
        for path in self._wrote(result):
            self.writers.setdefault(path, []).append(result)

    def rewind(self) -> None:
        """Execution goes back to the top of the notebook."""
        self._above.clear()
        self._passed.clear()
        self._reached.clear()

    def advance(self, result: StepResult | None, paths: Iterable[str] = ()) -> None:
        """Execution passed this result, or a plain cell that wrote these paths."""
        self._above.update(dict.fromkeys(self._wrote(result) if result else paths, result))
        if result:
            self._passed.add(result.seq)
            self.reach(result.step)
            if result.seq not in self._indexed:
                self._to_index[result.seq] = result

    def reach(self, step: Step) -> None:
        """From this step on, a file counts with the unsettled changes that the step has made to it for good."""
        self._reached.add(step.key)
        for change in self.unsettled.of_step(step.key):
            writer = self._above.get(change.path)
            if writer and writer.seq < change.seq and change.kind in (ChangeKind.SENT, ChangeKind.BUILT_UPON):
                del self._above[change.path]

    def put_back(self, result: StepResult) -> list[str]:
        """It has replayed: undo what a later step that did not settle did to its files. Returns notes on that."""
        paths = [
            path
            for path, version in self._wrote(result).items()
            if self.unsettled.put_back(path, version, self._is_by_unreached_step)
        ]
        return [f"{shorten(path, self.workspace)} was put back as this step left it" for path in paths[:3]]

    def writer(self, path: str) -> StepResult | None:
        return self._above.get(path)

    def is_used(self, path: str) -> bool:
        """Whether a change to it could put a settled step out of date."""
        while self._to_index:
            seq, result = self._to_index.popitem()
            self._indexed.add(seq)
            for key in self._archive.recording(result.blob).inputs if result.may_replay else ():
                kind, name = kind_of(key), subject_of(key)
                if kind in (InputKind.FILE, InputKind.EXISTS):
                    self._looked_at.add(name)
                elif kind is InputKind.FOLDER:
                    self._listed = (*{*self._listed, re.split(r"[*?[]", name)[0]},)
        return path in self.writers or path in self._looked_at or path.startswith(self._listed)

    def starts_afresh(self, path: str, besides: Step) -> bool:
        """Whether another step writes this file with no regard to what it held."""
        return any(
            path not in self.unsettled.consulted.get(result.step.key, ())
            and InputKind.FILE.key(path) not in self._archive.recording(result.blob).inputs
            for result in self.writers.get(path, ())
            if result.step is not besides
        )

    def is_last_version(self, path: str, version: str) -> bool:
        return same_version(version, self._wrote(self._above.get(path) or self.writers[path][-1])[path])

    def outdated(self, path: str) -> StepResult | None:
        """The step above whose version of the file a later step has replaced."""
        writer = self._above.get(path)
        if not writer or file_is(path, version := self._wrote(writer)[path]):
            return None
        # No redo takes a declared write back, and one that starts the file afresh would lose it.
        if self._was_before_changes(path, version, lambda change: change.kind is ChangeKind.SENT):
            return None

        def replaces(change: FileChange) -> bool:
            return self._is_by_unreached_step(change) or (
                change.kind is ChangeKind.REPLACED and change.seq > writer.seq
            )

        return (
            writer
            if self._was_before_changes(path, version, replaces) or self._left_by_later_result(path, writer.seq)
            else None
        )

    def stranded(self, step: Step) -> list[tuple[str, StepResult]]:
        """The files that stand as this step once left them, with the step above whose version they should be."""
        paths = {path for path, writers in self.writers.items() if writers[-1].step is step and step.results}
        paths |= {change.path for change in self.unsettled.of_step(step.key) if change.kind is ChangeKind.REPLACED}
        others = (path for path in sorted(paths) if (above := self.writer(path)) and above.step is not step)
        return [(path, writer) for path in others if (writer := self.outdated(path))]

    def changed(self, inputs: Inputs, seq: int) -> list[InputKey]:
        """The outside inputs that no longer hold, of an execution recorded at `seq`."""
        later = _Later(self, seq)
        return [key for key, token in inputs.items() if is_outside(key) and not self._holds(key, token, seq, later)]

    def is_as_left(self, result: StepResult, path: str, version: str) -> bool:
        """Whether a file that the result wrote is as the run last left it."""

        def later(change: FileChange) -> bool:
            return self._is_by_unreached_step(change) and (
                change.step != result.step.key or change.kind is ChangeKind.SENT
            )

        def spares_plain_cells(change: FileChange) -> bool:
            return later(change) and change.kind in (ChangeKind.SENT, ChangeKind.COPIED)

        if file_is(path, version):
            return True
        if self._differs_since(result, lambda later: later.wrote.get(path), version):
            return False
        if shorten(path, self.workspace) in result.step.pinned:
            return self._was_before_changes(path, version, spares_plain_cells)
        return self._was_before_changes(path, version, later) or self._left_by_later_result(path, result.seq, later)

    def is_as_left_at(self, seq: int, path: str, version: str) -> bool:
        """Likewise, for a file that a condition wrote."""
        return (
            file_is(path, version)
            or self._was_before_changes(path, version, self._is_by_unreached_step)
            or self._left_by_later_result(path, seq)
        )

    def follows_checkpoint(self, path: str, version: str, step: Step, seq: int) -> bool:
        """Whether the file was changed after a loop's checkpoint only by that execution, or by later steps."""

        def since(change: FileChange) -> bool:
            return (
                change.kind in (ChangeKind.LOOP, ChangeKind.SENT)
                if change.step == step.key
                else self._is_by_unreached_step(change)
            )

        return self._was_before_changes(path, version, since) or self._left_by_later_result(path, seq)

    def _holds(self, key: InputKey, token: str, seq: int, later: _Later) -> bool:
        path = subject_of(key)
        if kind_of(key) is not InputKind.FILE:
            return holds(key, token, self.digest, later)
        if writer := self.outdated(path):
            return same_version(token, self._wrote(writer)[path])
        if holds(key, token, self.digest) or self._was_before_changes(path, token, self._is_by_unreached_step):
            return True
        if path in self._above or not self._left_by_later_result(path, seq):
            return False
        result = self._archive.run.results.get(seq)
        if result and self._differs_since(result, lambda later: later.inputs.get(key), token):
            return False
        # It read the file as the run found it, unless that version came from another step on the same way down.
        attempt, own = next(each.used for each in self.writers[path] if each.seq >= seq), result and result.step
        before = [each for each in self.writers[path] if each.seq < seq and each.used >= attempt]
        return not any(same_version(token, self._wrote(each)[path]) for each in before if each.step is not own)

    def _differs_since(self, result: StepResult, version_in: Callable[[Recording], str | None], version: str) -> bool:
        """Whether a later execution of its step had another version of a file, or may have had and was pruned.

        What later steps have made of the file then rests on that version, and excuses nothing.
        """
        executions = result.step.executions
        for later in executions[executions.index(result) + 1 :]:
            if not later.kept:
                return True
            if (found := version_in(self._archive.recording(later.blob))) and not same_version(version, found):
                return True
        return False

    def _left_by_later_result(self, path: str, seq: int, counts: Callable[[FileChange], bool] | None = None) -> bool:
        """Whether the file is as a result left it that execution has yet to reach."""
        if path not in self.writers:
            return False
        last = self.writers[path][-1]
        coming = last.seq >= seq and last.seq not in self._passed and last.may_replay
        if not (coming and self._exists(last.step.key)):
            return False
        version = self._wrote(last)[path]
        return file_is(path, version) or self._was_before_changes(path, version, counts or self._is_by_unreached_step)

    def _is_by_unreached_step(self, change: FileChange) -> bool:
        """Whether it is the work of a step that execution has yet to reach."""
        usable = change.kind not in (ChangeKind.LOOP, ChangeKind.SPOILT)
        return usable and change.step not in self._reached and self._exists(change.step)

    def _was_before_changes(self, path: str, version: str, counts: Callable[[FileChange], bool]) -> bool:
        """Whether the file would have this version, but for unsettled changes that count."""
        return any(same_version(version, hidden) for hidden in self.unsettled.hidden(path, counts))

    def _wrote(self, result: StepResult) -> dict[str, str]:
        return self._archive.recording(result.blob).wrote if result.files else {}


class _Later:
    """The paths that stand as the result at `seq`, or a later step, left them."""

    def __init__(self, files: FileVersions, seq: int) -> None:
        self._file_versions, self._seq = files, seq

    def __contains__(self, path: object) -> bool:
        files = self._file_versions
        return isinstance(path, str) and (
            files._left_by_later_result(path, self._seq)
            or bool(files.unsettled.hidden(path, files._is_by_unreached_step))
        )

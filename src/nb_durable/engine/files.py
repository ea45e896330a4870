"""Which version of a file a step should see, when the run's own steps write it.

A resumed run finds each file as the run last left it, which may be later than the step being replayed. So a file
counts as the version left by the last step above, and a later step's version on disk is no change.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from nb_durable.engine.archive import Archive
from nb_durable.engine.decide import OUTSIDE_KINDS, shorten
from nb_durable.engine.run import Answer, Step
from nb_durable.observe import file_version, holds, same_version


class Ledger:
    def __init__(self, archive: Archive, exists: Callable[[str], bool]) -> None:
        """`exists` says whether the notebook still has the step with that key."""
        self._archive, self._exists = archive, exists
        self.writers: dict[str, list[Answer]] = {}  # oldest first
        self._above: dict[str, Answer | None] = {}  # the last writer passed; None: a plain cell
        self._passed: set[int] = set()
        answers = (answer for step in archive.run.steps.values() for answer in step.answers)
        for answer in sorted(answers, key=lambda answer: answer.seq):
            self.add(answer)

    def add(self, answer: Answer) -> None:
        for path in self._wrote(answer):
            self.writers.setdefault(path, []).append(answer)

    def rewind(self) -> None:
        """Execution goes back to the top of the notebook."""
        self._above.clear()
        self._passed.clear()

    def advance(self, answer: Answer | None, paths: Iterable[str] = ()) -> None:
        """Execution passed this answer, or a plain cell that wrote these paths."""
        if answer:
            self._passed.add(answer.seq)
        self._above.update(dict.fromkeys(self._wrote(answer) if answer else paths, answer))

    def writer(self, path: str) -> Answer | None:
        return self._above.get(path)

    def outdated(self, path: str) -> Answer | None:
        """The step above whose version of the file a later step has replaced."""
        writer = self._above.get(path)
        if writer and not self._on_disk(writer, path) and self._ahead(path, writer.seq):
            return writer
        return None

    def stranded(self, step: Step) -> list[tuple[str, Answer]]:
        """The files that stand as this step once left them, with the step above whose version they should be."""
        paths = {path for answer in step.answers for path in self._wrote(answer)}
        return [
            (path, writer)
            for path in sorted(paths)
            if self.writers[path][-1].step is step and (writer := self.outdated(path)) and writer.step is not step
        ]

    def changed(self, inputs: dict[str, str], seq: int) -> list[str]:
        """The outside inputs that no longer hold, of an execution recorded at `seq`."""
        later = _Later(self, seq)
        return [
            key
            for key, token in inputs.items()
            if key.partition(":")[0] in OUTSIDE_KINDS and not self._holds(key, token, seq, later)
        ]

    def lost(self, answer: Answer) -> str | None:
        for path in self._wrote(answer):
            pinned = shorten(path, self._archive.workspace) in answer.step.pinned
            if not self._on_disk(answer, path) and (pinned or not self._ahead(path, answer.seq)):
                return path
        return None

    def _holds(self, key: str, token: str, seq: int, later: _Later) -> bool:
        kind, _, path = key.partition(":")
        if kind != "file" or path not in self.writers:
            return holds(key, token, self._archive.reader.digest, later)
        if writer := self.outdated(path):
            return same_version(token, self._wrote(writer)[path])
        if holds(key, token, self._archive.reader.digest):
            return True
        if path in self._above or path not in later:
            return False
        # It read the file as the run found it, unless that version came from a writer on the same way down.
        attempt = next(answer.used for answer in self.writers[path] if answer.seq >= seq)
        before = [answer for answer in self.writers[path] if answer.seq < seq and answer.used >= attempt]
        return not any(same_version(token, self._wrote(answer)[path]) for answer in before)

    def _ahead(self, path: str, seq: int) -> bool:
        """Whether the file is as an answer left it that execution has yet to reach."""
        last = self.writers[path][-1]
        coming = last.seq >= seq and last.seq not in self._passed and last in last.step.answers
        return coming and self._exists(last.step.key) and self._on_disk(last, path)

    def _on_disk(self, answer: Answer, path: str) -> bool:
        version = self._wrote(answer)[path]
        return holds(f"file:{path}", version, self._archive.reader.digest) or same_version(version, file_version(path))

    def _wrote(self, answer: Answer) -> dict[str, str]:
        return self._archive.recording(answer.blob).wrote if answer.files else {}


class _Later:
    """The paths that stand as the answer at `seq`, or a later one, left them."""

    def __init__(self, ledger: Ledger, seq: int) -> None:
        self._ledger, self._seq = ledger, seq

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and path in self._ledger.writers and self._ledger._ahead(path, self._seq)

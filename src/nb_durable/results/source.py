"""A run that is open for its results: loads values from it, and words what goes wrong."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from nb_durable.errors import DurableError, Problem
from nb_durable.journal import RunRef
from nb_durable.results.rebuilding import Failure, NotHeld, Rebuilding
from nb_durable.results.trail import ResultTrail
from nb_durable.runs.archive import KEYRING, Archive
from nb_durable.runs.model import StepResult
from nb_durable.runs.records import Status
from nb_durable.secrets.keyring import Keyring

T = TypeVar("T")


class ResultSource:
    """It shows the run as it was when opened, whatever its owner does meanwhile."""

    def __init__(self, ref: RunRef) -> None:
        self.ref, self.archive = ref, Archive(reader := ref.read())
        self.run = self.archive.run
        if ref.owner() is None:
            self.run.abandon()
        self._has_moved = False
        self._keyring = Keyring(reader.digest, reader.entries(KEYRING))

    def current(self) -> list[StepResult]:
        """The result that each step last used, in the order in which they took effect."""
        run, order, before = self.run, dict[str, tuple[int, StepResult]](), (0, 0)  # by step: its rank, and its result
        for index, (attempt, result) in enumerate(run.passes):
            if result.outcome is not Status.STOPPED:
                rank, last = order.get(result.step.key, (index, None))
                # A resume that has yet to reach the later steps does not put this one after them.
                if last is not result or before > (attempt, rank):
                    order[result.step.key] = (rank := index), result
                before = attempt, rank
        results = (result for _, result in sorted(order.values(), key=lambda each: each[0]))
        return [each for each in results if each.kept and each.step.status is not Status.SKIPPED and run.has(each.step)]

    def trail(self, result: StepResult, then: Collection[StepResult] = ()) -> list[StepResult]:
        """What the kernel that last used this result had passed by then, and those of `then` that followed it."""
        passes, then = self.run.passes, set(then)
        end = next(index for index in reversed(range(len(passes))) if passes[index][1] is result)
        attempt = passes[end][0]
        while end + 1 < len(passes) and passes[end + 1][0] == attempt and passes[end + 1][1] in then:
            end += 1
        return [each for number, each in passes[: end + 1] if number == attempt]

    def values(
        self, trail: Sequence[StepResult], names: Collection[str], live: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """Each name's value, or a `Failure` with its NBD error. With `live`, also what that namespace lacks."""

        def build(generous: bool) -> dict[str, Any]:
            rebuilding = self.rebuilding(trail, live)
            found = rebuilding.values(names, generous=generous)
            if live is not None:
                return rebuilding.plain_values() | found
            lacking = any(type(each) is Failure and isinstance(each.error, NotHeld) for each in found.values())
            return build(True) if lacking and not generous else found

        found = self.guarded(", ".join(f"`{name}`" for name in names), partial(build, live is not None))
        return {
            name: Failure(self._worded(f"`{name}`", each.error)) if type(each) is Failure else each
            for name, each in found.items()
        }

    def small_inputs(self, result: StepResult) -> dict[str, Any]:
        def load() -> dict[str, Any]:
            return self.rebuilding(self.trail(result)).data_read()

        return self.guarded("its inputs", load)

    def small_results(self, result: StepResult) -> dict[str, Any]:
        names = self.guarded("its variables", lambda: ResultTrail(self.archive, [result]).small(0))
        return {name: value for name, value in self.values([result], names).items() if type(value) is not Failure}

    def rebuilding(self, trail: Sequence[StepResult], live: dict[str, Any] | None = None) -> Rebuilding:
        return Rebuilding(ResultTrail(self.archive, trail), live, partial(self.guarded, "a function of the notebook"))

    def guarded(self, what: str, load: Callable[[], T]) -> T:
        """An owner that frees space moves what it keeps, so a load that is overtaken looks again."""
        try:
            with self._keyring.in_use(), _importing_from(self.archive.workspace):
                return load()
        except DurableError as error:
            if self._has_moved and error.problem is Problem.DAMAGED and "has no blob" in error.message:
                raise self._pruned(f"the record of {what}") from None
            if error.problem is not Problem.IN_USE:
                raise
        except Exception as error:
            raise self._worded(what, error) from error
        if not (self.ref.mirrored or self.ref.path.exists()):
            raise self._pruned("it")
        self.archive.reader, self._has_moved = self.ref.read(), True
        return self.guarded(what, load)

    def _pruned(self, what: str) -> DurableError:
        message = (
            f"since run {self.ref.id[:8]} was opened, {what} has been pruned. `nb-durable runs` lists what is left."
        )
        return DurableError(Problem.NO_SUCH_RUN, message)

    def _worded(self, what: str, error: Exception) -> DurableError:
        short = self.ref.id[:8]
        if isinstance(error, NotHeld):
            needs = (
                f"needs `{error}` as a plain cell"
                if what != f"`{error}`"
                else "was changed in place after a plain cell"
            )
            return DurableError(
                Problem.USAGE,
                f"{what} {needs} or a pruned execution left it, and run {short} does not hold that. Make `{error}` in "
                f"a step, or execute the plain cells in a kernel and then run `%durable load {short}`.",
            )
        if isinstance(error, ImportError | AttributeError):
            recordings = (self.archive.recording(each.blob) for each in self.current())
            used = {key[4:]: token for each in recordings for key, token in each.inputs.items() if key[:4] == "lib:"}
            versions = ", ".join(f"{name} {version}" for name, version in sorted(used.items()) if version)
            return DurableError(
                Problem.LIBRARIES_CHANGED,
                f"{what} needs what {sys.executable} lacks: {error}. "
                f"Install that, or use the notebook's Python{versions and f', which had {versions}'}.",
            )
        return DurableError(Problem.USAGE, f"{what} cannot be loaded: {error or type(error).__name__}.")


@contextmanager
def _importing_from(workspace: str) -> Iterator[None]:
    """The notebook's local modules can be found meanwhile, and get no byte code written beside them."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.append(workspace)
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(workspace)]

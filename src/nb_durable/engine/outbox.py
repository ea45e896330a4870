"""The declared writes of one execution of a step: their keys, and what may be done about each."""

from __future__ import annotations

import base64
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, cast

import xxhash

from nb_durable.engine.decide import Cause
from nb_durable.engine.frame import Frame, Slot
from nb_durable.engine.run import Write
from nb_durable.engine.units import age
from nb_durable.engine.write_keys import identify
from nb_durable.errors import DurableError, DurableStop, Problem
from nb_durable.state import Unrestorable, Unsaveable

if TYPE_CHECKING:
    from nb_durable.engine.writes import Declaration


class Outbox:
    def __init__(self, frame: Frame) -> None:
        assert frame.visit
        self.frame, self.visit, self.step, self.scope = frame, frame.visit, frame.step, frame.runtime.scope
        self.spared: list[Write] = []  # not sent again
        self._declarations: dict[str, Declaration] = {}
        self.basis = [frame.cell.digest, frame.visit.given]
        last = max(self.step.writes.values(), key=lambda write: write.seq, default=None)
        same = last is not None and self._unchanged(last)
        self.round = last.round + (not same) if last else 0
        self.expected = [write for write in self.step.writes.values() if same and write.round == self.round]

    def _unchanged(self, last: Write) -> bool:
        """Whether this execution should make the same writes as the one that made `last`."""
        visit = self.visit
        if last.seq >= visit.first_seq or visit.verdict.replays:
            return True  # an earlier try of this very visit, or the execution that is being replayed
        if last.basis[0] != self.basis[0] or visit.may_repeat:
            return False
        if visit.verdict.cause is Cause.EDIT and visit.verdict.changed:
            return False
        return last.basis == self.basis or not (visit.again or visit.runtime.edited_since(last.seq))

    def prepare(self, declaration: Declaration, args: Any, kwargs: Any) -> Sending:
        self.frame.check()
        name = getattr(declaration.function, "__name__", type(declaration.function).__name__)
        arguments = identify(self.scope, declaration.function, declaration.key, args, kwargs)
        slot = self.frame.slots.take(xxhash.xxh3_128_hexdigest(f"write {name} {arguments}".encode()))
        key = self.frame.attempt.journal.digest(f"{self.frame.cell.key} {slot}".encode())[:32]
        # Counting the key too tells which writes this execution has made, replayed calls' and iterations' included.
        return Sending(self, declaration, name, key, [slot, self.frame.slots.take(key)], self.frame.ordered)

    def defer(self, declaration: Declaration, args: Any, kwargs: Any) -> None:
        sending = self.prepare(declaration, args, kwargs)
        variable = next((n for n, v in self.frame.runtime.namespace.items() if _declared(v) is declaration), "")
        try:
            data = self.scope.dumps((None if variable else declaration, args, kwargs))
        except Unsaveable as error:
            message = f"`{sending.name}.defer` must save what it will send, and {error}. Pass plain data."
            raise DurableError(Problem.USAGE, message) from None
        self._declarations[sending.key] = declaration
        self.frame.defer([[sending.key, sending.name, variable, base64.b64encode(data).decode(), sending.ordered]])

    def deferred(self) -> Iterator[tuple[Declaration, Sending, Any, Any]]:
        namespace = self.frame.runtime.namespace
        self.expected = []  # they were vetted before the step settled
        for key, name, variable, data, ordered in self.frame.deferred:
            saved, args, kwargs = cast(Any, self.scope.loads(base64.b64decode(data)))
            declaration = self._declarations.get(key) or saved or _declared(namespace.get(variable))
            if declaration is None:
                raise DurableError(Problem.USAGE, f"`{variable}` is no longer a durable.write. Define it again.")
            yield declaration, Sending(self, declaration, name, key, [], ordered), args, kwargs

    def vet(self, key: str, name: str, ordered: bool) -> None:
        """Refuse a new write while an unchanged step has yet to make one that it made before."""
        if key in self.step.writes or not ordered:
            return
        if missing := next((write for write in self._missing() if write.ordered), None):
            what = f"is unchanged, but calls `{name}` in place of the `{missing.function}` that it sent before"
            advice = "If its arguments hold a time or a random value, give the write a `key=` that does not."
            raise self.refuse(what, advice)

    def vet_deferred(self) -> None:
        for key, name, _, _, ordered in self.frame.deferred:
            self.vet(key, name, ordered)

    def _missing(self) -> list[Write]:
        self.expected = [write for write in self.expected if write.key not in self.frame.slots.counts]
        return self.expected

    def refuse(self, what: str, advice: str) -> DurableStop:
        name = self.frame.cell.key
        self.frame.stop = DurableStop(
            Problem.UNCONFIRMED_WRITE,
            f'step "{name}" {what}.\n{advice} To send it, run `%durable allow-repeat-writes {name}`'
            + (", or pass `--allow-repeat-writes` to nb-durable." if self.frame.runtime.headless else "."),
        )
        return self.frame.stop

    def summary(self) -> list[str]:
        now = time.time()
        lines = [f"`{write.function}` not sent again (sent {age(now - write.at)} ago)" for write in self.spared[:3]]
        if len(self.spared) > 3:
            lines.append(f"{len(self.spared) - 3:,} more writes not sent again")
        if missing := self._missing():
            lines.append(f"{len(missing):,} of its earlier writes did not come up again")
        return lines


def _declared(value: object) -> Any:
    return value.__dict__.get("nb_durable_write") if type(value) is type(_declared) else None


class Sending:
    """One write on its way. As a context manager it hides the call from the watch for undeclared writes."""

    def __init__(
        self, outbox: Outbox, declaration: Declaration, name: str, key: str, slots: list[Slot], ordered: bool
    ) -> None:
        self.name, self.key, self.ordered = name, key, ordered
        self._outbox, self._declaration, self._slots = outbox, declaration, slots
        self._earlier = earlier = outbox.step.writes.get(key)
        self.started = earlier.at if earlier else time.time()
        self.in_doubt = earlier is not None and earlier.receipt is None
        self.receipt: Any = None
        self._doubt = "it has no lookup"
        self._answered = False
        self._stack = ExitStack()

    def __enter__(self) -> None:
        self._stack.enter_context(self._outbox.frame.stopping())
        self._stack.enter_context(self._outbox.frame.runtime.observer.declared())

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error:
            self._outbox.frame.slots.release(self._slots)
        self._stack.__exit__(kind, error, traceback)

    @contextmanager
    def looking(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._doubt = f"its lookup raised {type(error).__name__}: {error}"

    def found(self, receipt: Any) -> None:
        self.in_doubt = False
        if receipt is not None and receipt is not False:
            self.sent(receipt)
            self._outbox.spared.append(self._outbox.step.writes[self.key])

    def must_send(self) -> bool:
        """Put the intent on disk, unless the write has been sent or must not be."""
        outbox, earlier, declaration = self._outbox, self._earlier, self._declaration
        if self._answered:
            return False
        if earlier and earlier.receipt:
            self._recall(earlier, earlier.receipt)
            return False
        excused = outbox.visit.may_repeat and earlier is not None and earlier.seq < outbox.visit.first_seq
        if self.in_doubt and not (declaration.idempotent or excused):
            what = f"tried `{self.name}` {age(time.time() - self.started)} ago and has no receipt, and {self._doubt}"
            raise outbox.refuse(what, "Check whether it arrived.")
        outbox.vet(self.key, self.name, self.ordered)
        blind = not (declaration.lookup or declaration.idempotent)
        facts = {"round": outbox.round, "basis": outbox.basis, "ordered": self.ordered, "blind": blind}
        outbox.frame.attempt.record("intent", step=outbox.step.key, write=self.key, function=self.name, **facts)
        return True

    def _recall(self, earlier: Write, blob: str) -> None:
        outbox = self._outbox
        outbox.spared.append(earlier)
        try:
            saved, self.receipt = cast(Any, outbox.scope.loads(outbox.frame.attempt.journal.blobs.get(blob)))
        except Unrestorable as error:
            saved, self.receipt = False, str(error)
        if not saved:
            self.receipt = LostReceipt(self.name, self.receipt)

    def sent(self, receipt: Any) -> None:
        outbox, attempt = self._outbox, self._outbox.frame.attempt
        self.receipt, self._answered = receipt, True
        try:
            data = outbox.scope.dumps((True, receipt))
        except Unsaveable as error:
            data = outbox.scope.dumps((False, str(error)))
        attempt.record_with(data, "receipt", step=outbox.step.key, write=self.key)


class LostReceipt:
    """Stands for a receipt that could not be saved. The write was sent; only using its receipt fails."""

    def __init__(self, function: str, why: str) -> None:
        self._message = (
            f"`{function}` was sent earlier, but its receipt was not kept: {why}. Have it return plain data."
        )

    def __repr__(self) -> str:
        return f"<{self._message}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise DurableError(Problem.USAGE, self._message)

    def __getitem__(self, key: object) -> Any:
        raise DurableError(Problem.USAGE, self._message)

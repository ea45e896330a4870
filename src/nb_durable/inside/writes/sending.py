"""One write on its way: looked up if it is in doubt, then its intent, the call and its receipt."""

from __future__ import annotations

import time
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple, cast

from nb_durable.errors import DurableError, Problem
from nb_durable.faults import contained
from nb_durable.inside.context import CallContext
from nb_durable.inside.counter import CallScope, Slot, current_scope
from nb_durable.inside.value_traits import name_of
from nb_durable.inside.writes.expected import ExpectedWrites
from nb_durable.journal.signed import FORMAT
from nb_durable.locality import is_a
from nb_durable.redact import redact
from nb_durable.runs import records
from nb_durable.runs.model import Write
from nb_durable.state import Unrestorable, Unsaveable
from nb_durable.units import age

_GRACE, _POLL = 3.0, 0.02  # for other threads and tasks to show that a time-like value is data
_under_way: set[str] = set()  # by key; a thread that a timeout left behind may still be sending


class Declaration(NamedTuple):
    function: Callable[..., Any]
    lookup: Callable[..., Any] | None
    idempotent: bool
    key: Callable[..., Any] | None


class Sending:
    """As a context manager it hides the call from the watch for undeclared writes. A deferred one has no slot."""

    def __init__(
        self,
        context: CallContext,
        expected: ExpectedWrites,
        declaration: Declaration,
        key: str,
        slot: Slot | None = None,
        after_call: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self.key = name_of(declaration.function), key
        self.ordered, self.likeness = True, ""
        self._context, self._expected, self._declaration = context, expected, declaration
        self._slot, self._after_call = slot, after_call
        self._earlier = earlier = context.step.writes.get(key)
        self.started = earlier.at if earlier else time.time()
        self.receipt: Any = None
        self._unconfirmed = earlier is not None and earlier.receipt is None
        self._doubt = "it is still under way" if key in _under_way else ""
        self._has_receipt = False
        self._interrupts: int | None = None  # how many there had been when the call was made
        self._stack = ExitStack()

    def __enter__(self) -> None:
        self._stack.enter_context(self._context.stopping())
        self._stack.enter_context(self._context.session.observer.declared())
        self._call_scope = CallScope(self._context, self.key)
        self._token = current_scope.set(self._call_scope)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        __tracebackhide__ = True
        current_scope.reset(self._token)
        self._context.leave(self._call_scope, failed=error is not None)
        if error and self._slot:
            self._context.counter.give_up(self._slot, self._call_scope.slots)
        self._stack.__exit__(kind, error, traceback)

    @property
    def needs_lookup(self) -> bool:
        return self._unconfirmed and not self._doubt and self._declaration.lookup is not None

    @contextmanager
    def looking(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._doubt = redact(f"its lookup raised {type(error).__name__}: {error}")

    def found(self, receipt: Any) -> None:
        if receipt is None or receipt is False:
            self._unconfirmed = False
        elif is_a(receipt, (list, tuple, set, dict, str)) and not receipt:
            self._doubt = f"its lookup returned {receipt!r}, which is neither a receipt nor None"
        else:
            self.sent(receipt)
            self._expected.spared.append(self._context.step.writes[self.key])

    def pauses(self) -> Iterator[float]:
        """A new write that looks like an earlier one with another timestamp waits for that one, then is refused."""
        expected, patience = self._expected, time.monotonic() + _GRACE * (not self.ordered)
        if self._earlier or not self._slot:
            return
        while earlier := (self.ordered and expected.overtaken()) or expected.twin(self.likeness):
            self._context.check()
            if time.monotonic() >= patience:
                raise self._expected.refuse_other(self.name, earlier)
            yield _POLL

    def must_send(self) -> bool:
        """Put the intent on disk, unless the write has been sent or must not be."""
        start, earlier, declaration = self._expected.start, self._earlier, self._declaration
        if self._has_receipt:
            return False
        if earlier and earlier.receipt:
            self._recall(earlier, earlier.receipt)
            return False
        allowed = start.may_repeat and earlier is not None and earlier.intent.seq < start.first_seq
        if self._unconfirmed and not (declaration.idempotent or allowed):
            what = f"tried `{self.name}` {age(time.time() - self.started)} ago and has no receipt"
            raise self._expected.refuse(f"{what}, and {self._doubt or 'it has no lookup'}", "Check whether it arrived.")
        self._context.check()
        self._announce()
        self._interrupts = self._context.session.interrupts.count
        _under_way.add(self.key)
        self._stack.callback(_under_way.discard, self.key)
        self._stack.callback(self._after_call)
        return True

    def _announce(self) -> None:
        """Record the intent. If that fails half way, as when the mirror is out, a first try is known to be unmade."""
        attempt, step, declaration = self._context.attempt, self._context.step, self._declaration
        with attempt.lock:
            try:
                with nullcontext() if self._earlier else attempt.journal.announcing(self.key):
                    attempt.write(
                        records.Intent(
                            step=step.key,
                            write=self.key,
                            function=self.name,
                            round=self._expected.round,
                            basis=self._expected.basis,
                            ordered=self.ordered,
                            likeness=self.likeness,
                            blind=not (declaration.lookup or declaration.idempotent),
                            format=FORMAT,
                        )
                    )
            except BaseException:
                if not self._earlier:
                    step.writes.pop(self.key, None)
                raise

    def _recall(self, earlier: Write, blob: str) -> None:
        scope = self._context.session.scope
        self._expected.spared.append(earlier)
        data, lost, slots, deferred = cast(Any, scope.loads(self._context.attempt.journal.blobs.get(blob)))
        self._context.repeat(slots, deferred)
        try:
            self.receipt = LostReceipt(self.name, lost) if lost else scope.loads(data)
        except Unrestorable as error:
            self.receipt = LostReceipt(self.name, str(error))

    def sent(self, receipt: Any) -> None:
        if type(receipt) is types.CoroutineType:
            receipt.close()
            message = f"`{self.name}` returned a coroutine, so it has sent nothing. Declare it with `async def`."
            raise DurableError(Problem.USAGE, message)
        scope, call_scope = self._context.session.scope, self._call_scope
        self.receipt, self._has_receipt = receipt, True
        if receipt is None and self._interrupts not in (None, self._context.session.interrupts.count):
            return  # it swallowed an interrupt, and has nothing to show that it got to the end
        data, lost = b"", list[str]()
        with contained(lost.append):  # it has been sent, and that is recorded whatever becomes of its receipt
            try:
                data = scope.dumps(receipt)
            except (Unsaveable, DurableError) as error:
                lost.append(str(error))
        data = scope.dumps(
            (data, "".join(lost), tuple(sorted(call_scope.slots)), tuple(map(list, call_scope.deferred)))
        )
        self._context.attempt.write_receipt(self._context.step.key, self.key, data)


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

"""Tells whether native code keeps an object that it is given, as a registry does, by the object's reference count."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from nb_durable.locality import is_a
from nb_durable.state.setup.calls import is_record, key_of


class LoanReport(tuple[Any, ...]):
    """The callee's text, the count before the call, its result, and the count after."""

    def read(self) -> tuple[object, str | None]:
        """The result, and the callee if it has kept the object."""
        if len(self) < 4:  # the call raised this, which `map` takes for its end
            raise StopIteration
        text, before, result, after = self
        return result, text if result is None and after > before else None


class Loan(NamedTuple):
    text: str
    lent: object

    @classmethod
    def of(cls, text: str, callee: object, arguments: Iterable[object]) -> Loan | None:
        """Only where there is one object: of several, one may come to hold another."""
        if type(getattr(callee, "__func__", callee)) is FunctionType or is_a(callee, type):
            return None
        objects = list(filter(_is_object, arguments))
        return cls(text, objects[0]) if len(objects) == 1 else None

    def around(self, call: Callable[[], object]) -> Callable[[], LoanReport]:
        """All of it is native, so the call still comes from the user's frame."""
        count = partial(sys.getrefcount, self.lent)
        steps: Any = partial(str, self.text), count, call, count
        return partial(LoanReport, map(operator.call, steps))


def _is_object(value: object) -> bool:
    try:
        key_of(value)
    except (ValueError, RecursionError):
        return True
    return is_record(value)

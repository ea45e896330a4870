"""A deferred write as text, fit to be sent by a later kernel: its arguments as they were when it was deferred."""

from __future__ import annotations

import base64
import types
from typing import Any, NamedTuple, cast

from nb_durable.errors import DurableError, Problem
from nb_durable.inside.value_traits import is_or_holds_a_tool
from nb_durable.inside.writes.sending import Declaration
from nb_durable.state import Scope, Unsaveable


class Variable(NamedTuple):
    """Stands for the write itself, or for a client, which cannot be saved but can be found again."""

    name: str


class DeferredPayloads:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._namespace = scope, scope.namespace
        self._named: list[tuple[str, object]] = []

    def pack(self, name: str, declaration: Declaration, args: Any, kwargs: Any) -> str:
        wrapper = self._namespace.get(name)
        # By name, so that a write which is mended after a failure is sent as mended.
        write = self._name(name, wrapper) if _declared(wrapper) is declaration else self._portable(declaration)
        try:
            data = self._scope.dumps(
                (write, [*map(self._portable, args)], {name: self._portable(each) for name, each in kwargs.items()})
            )
        except Unsaveable as error:
            message = f"`{name}.defer` must save what it will send, and {error}. Keep that in a variable of its own."
            raise DurableError(Problem.USAGE, message) from None
        return base64.b64encode(data).decode()

    def verify(self) -> None:
        for name, value in self._named:
            if self._namespace.get(name) is not value:
                message = f"a deferred write uses `{name}`, which the step then binds again. Give each its own name."
                raise DurableError(Problem.USAGE, message)

    def unpack(self, payload: str) -> tuple[Declaration, list[Any], dict[str, Any]]:
        write, args, kwargs = cast(Any, self._scope.loads(base64.b64decode(payload)))
        declaration = _declared(self._found(write)) if type(write) is Variable else write
        if declaration is None:
            raise DurableError(Problem.USAGE, f"`{write.name}` is no longer a durable.write. Define it again.")
        return declaration, [*map(self._found, args)], {name: self._found(each) for name, each in kwargs.items()}

    def _portable(self, value: object) -> object:
        if is_live(self._scope, value):
            for name, bound in list(self._namespace.items()):
                if (bound is value or _declared(bound) is value) and not self._scope.hidden(name):
                    return self._name(name, bound)
        return value

    def _name(self, name: str, value: object) -> Variable:
        self._named.append((name, value))
        return Variable(name)

    def _found(self, value: object) -> object:
        if not isinstance(value, Variable):
            return value
        if value.name not in self._namespace:
            raise DurableError(Problem.USAGE, f"a deferred write uses `{value.name}`. Define it again.")
        return self._namespace[value.name]


def is_live(scope: Scope, value: object) -> bool:
    try:
        scope.dumps(value)
    except Unsaveable:
        return True
    return is_or_holds_a_tool(value, scope.namespace)


def _declared(value: object) -> Any:
    return vars(value).get("nb_durable_write") if type(value) is types.FunctionType else None

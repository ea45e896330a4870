"""What stands where a replayed step's value was not recorded."""

from __future__ import annotations

from typing import Any, NoReturn

from nb_durable.errors import DurableError, Problem

Answers = tuple[tuple[str, object, bool], ...]
_OPERATORS = [
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]
_USES = [
    *("call", "iter", "next", "aiter", "anext", "await", "enter", "exit", "aenter", "aexit", "len", "bool", "contains"),
    *("getitem", "setitem", "delitem", "setattr", "delattr", "eq", "ne", "lt", "le", "gt", "ge", "str", "format"),
    *("int", "float", "index", "neg", "abs", "invert", "fspath", "array", "reduce_ex"),
    *_OPERATORS,
    *(f"r{name}" for name in _OPERATORS),
]


class NotRecorded:
    """Any use raises an error that says what is missing. Only `repr` works, for variable inspectors.

    One that stands for something closed still says so. `answers` has the name of each such question, its answer, and
    whether it is a method.
    """

    __slots__ = ("_nb_durable_answers", "_nb_durable_why")
    _nb_durable_answers: Answers
    _nb_durable_why: str

    def __init__(self, why: str, answers: Answers = ()) -> None:
        object.__setattr__(self, "_nb_durable_why", why)
        object.__setattr__(self, "_nb_durable_answers", answers)

    def __repr__(self) -> str:
        return f"<not recorded: {self._nb_durable_why}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)  # IPython and libraries probe for hooks
        for question, answer, is_method in self._nb_durable_answers:
            if question == name:
                return (lambda answer=answer: answer) if is_method else answer
        _refuse(self)


def _refuse(self: NotRecorded, *args: object, **kwargs: object) -> NoReturn:
    raise DurableError(
        Problem.USAGE,
        f"{self._nb_durable_why}, so the replay of its step did not bring it back. "
        "Run `%durable redo STEP` and that step again, or make the value in a plain cell.",
    )


for _use in _USES:
    setattr(NotRecorded, f"__{_use}__", _refuse)

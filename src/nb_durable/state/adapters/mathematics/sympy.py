"""SymPy. Unpickling an expression evaluates it, so `Add(x, x, evaluate=False)` would come back as `2*x`."""

from __future__ import annotations

from typing import Any

from sympy import Dummy, Number, Symbol
from sympy.core.singleton import Singleton

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import objects
from nb_durable.state.describers.containers import flatten, pairs
from nb_durable.state.values.shape import Description, Shape, call


def make_expression(cls: Any, *flat: Any) -> Any:
    expression = object.__new__(cls)
    for name, value in (("_mhash", None), ("_assumptions", cls.default_assumptions), *pairs(flat)):
        object.__setattr__(expression, name, value)
    return expression


def _describe(expression: Any) -> Description:
    cls: Any = type(expression)
    if not getattr(expression, "_args", None) or isinstance(cls, Singleton):  # symbols and numbers are interned
        shape = objects.by_pickling(expression)
        if type(shape) is Shape and isinstance(expression, Number | Symbol):
            shape.alike = cls, expression, getattr(expression, "_prec", None)
        return shape
    attributes = objects.attributes_of(expression)
    del attributes["_mhash"]
    if not expression.assumptions0:  # then it holds only what SymPy has deduced so far
        del attributes["_assumptions"]
    # A few, such as a polyhedron, keep more than their arguments, and change it in place.
    frozen = attributes.keys() <= {"_args", "_assumptions", "is_commutative", "nargs"}
    args = (cls, *flatten(sorted(attributes.items())))
    return Shape(make_expression, args, frozen=frozen, alike=(cls, expression) if frozen else None)


def _describe_facts(facts: Any) -> Shape:
    """As they were given. SymPy deduces the rest, in a random order, by rules that all of them share."""
    return Shape(call, (type(facts), dict(sorted(facts.generator.items()))), frozen=True)


ADAPTER = Adapter(values={"Basic": _describe, "StdFactKB": _describe_facts}, numbered=(Dummy,))

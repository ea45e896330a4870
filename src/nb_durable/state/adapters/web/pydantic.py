"""pydantic. A model's class holds validators and schemas that name it by its address; they are built again."""

from __future__ import annotations

from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import definitions
from nb_durable.state.values.shape import Description, Shape

_DERIVED = frozenset(
    {
        *("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__", "__signature__"),
        *("__pydantic_parent_namespace__", "__pydantic_setattr_handlers__"),
    }
)


def fill_model(cls: Any, *state: Any) -> None:
    from pydantic._internal._mock_val_ser import set_model_mocks

    definitions.fill_class(cls, *state)
    cls.__pydantic_parent_namespace__, cls.__pydantic_setattr_handlers__ = None, {}
    set_model_mocks(cls)  # which build the real ones when first used
    cls.model_rebuild(force=True, raise_errors=False)


def _describe_model(cls: type) -> Shape:
    shape = definitions.describe_class(cls, ignore=_DERIVED)
    return Shape(shape.make, shape.args, fill_model, shape.state)


def _describe_decorator(decorator: Any) -> Description:
    fields = ("cls_var_name", "func", "shim", "info")
    return Shape(make_decorator, (type(decorator), *(getattr(decorator, name) for name in fields)), value=True)


def make_decorator(cls: Any, *fields: Any) -> Any:
    return cls("", *fields)


ADAPTER = Adapter(values={"ModelMetaclass": _describe_model, "Decorator": _describe_decorator})

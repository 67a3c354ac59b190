"""Turns the server's JSON into the generated models."""

import dataclasses
import functools
import typing
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, TypeVar

Json = dict[str, Any]
Model = TypeVar("Model")


def load(model: type[Model], fields: Json) -> Model:
    """Fields that only a newer server knows become plain attributes."""
    loaded: Model = _loader(model)(fields)  # type: ignore[arg-type, misc]
    return loaded


@functools.cache
def _loader(hint: Any) -> Callable[[Any], Any] | None:
    """`None` where the JSON value serves as it is."""
    if hint is float:
        # Numbers that are not finite come as text.
        return float
    if dataclasses.is_dataclass(hint):
        return _dataclass_loader(hint)
    origin = typing.get_origin(hint)
    inner = [choice for choice in typing.get_args(hint) if choice is not NoneType]
    if origin is list and (convert := _loader(inner[0])):
        return lambda items: [convert(item) for item in items]
    if origin in (UnionType, typing.Union) and len(inner) == 1:
        return _loader(inner[0])
    return None


def _dataclass_loader(model: Any) -> Callable[[Json], Any]:
    """It adopts the fields, which is faster than calling the model."""
    hints = typing.get_type_hints(model)
    parts = [(name, convert) for name, hint in hints.items() if (convert := _loader(hint))]

    def load_one(fields: Json) -> Any:
        loaded = object.__new__(model)
        loaded.__dict__ = own = fields.copy()
        for name, convert in parts:
            if (value := own.get(name)) is not None:
                own[name] = convert(value)
        return loaded

    return load_one

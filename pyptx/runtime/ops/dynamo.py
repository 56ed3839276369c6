"""All of pyptx that torch.compile reads. It leaves the call itself to the later stages.

Those take only tensors, numbers, text and Python's own containers. Any other object goes as its
number in a table.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import torch

from pyptx.runtime.ops import trees
from pyptx.runtime.ops.launching import operation_for
from pyptx.runtime.ops.torch import operators  # noqa: F401 (they must exist before tracing)
from pyptx.runtime.support.pytorch import outside_dynamo

_OBJECT, _STRUCT = "<pyptx object>", "<pyptx struct>"
_PLAIN = (torch.Tensor, torch.dtype, torch.SymInt, torch.SymFloat, bool, type(None))

_objects: dict[int, Any] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _number_of(thing: Any) -> int:
    _objects[id(thing)] = thing
    return id(thing)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _number_of_launch(kernel: Any) -> int:
    return int(_number_of(operation_for(kernel)))


def _encoded(value: Any, arrays: list[Any]) -> Any:
    if hasattr(type(value), "__dlpack__"):
        arrays.append(value)
        return value
    if isinstance(value, _PLAIN) or type(value) in (int, float, str):
        return value
    if type(value) is dict:
        return {key: _encoded(x, arrays) for key, x in value.items()}
    if type(value) is list:
        return [_encoded(x, arrays) for x in value]
    if isinstance(value, tuple):
        items = tuple([_encoded(x, arrays) for x in value])
        return (_STRUCT, _number_of(type(value)), (), items) if hasattr(value, "_fields") else items
    if hasattr(type(value), "__dataclass_fields__"):
        names = tuple([field.name for field in dataclasses.fields(value)])
        items = tuple([_encoded(getattr(value, name), arrays) for name in names])
        return _STRUCT, _number_of(type(value)), names, items
    id(value)  # which makes the compiled code depend on its being this object
    return _OBJECT, _number_of(value)


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _decoded(x) for key, x in value.items()}
    if isinstance(value, list):
        return [_decoded(x) for x in value]
    if not isinstance(value, tuple):
        return value
    if not (value and isinstance(value[0], str) and value[0] in (_OBJECT, _STRUCT)):
        return tuple([_decoded(x) for x in value])
    found = _objects[value[1]]
    if value[0] == _OBJECT:
        return found
    items = [_decoded(x) for x in value[3]]
    if not value[2]:
        return found(*items)
    return trees.assemble(trees.Kind.DATACLASS, found, value[2], items)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_later(number: int, args: Any, keywords: Any) -> Any:
    return _encoded(_objects[number].entry(*_decoded(args), **_decoded(keywords)), [])


def _are_all_tensors(arrays: list[Any]) -> bool:
    """A graph cannot hold other arrays, so a call with any is made outside it."""
    return len(arrays) > 0 and all([isinstance(x, torch.Tensor) for x in arrays])  # noqa: C419


def call(operation: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    arrays: list[Any] = []
    encoded = _encoded(args, arrays), _encoded(keywords, arrays)
    if not _are_all_tensors(arrays):
        return outside_dynamo(_call_now, operation, args, keywords)
    return _decoded(_call_later(_number_of(operation), *encoded))


def launch(kernel: Any, args: tuple[Any, ...]) -> None:
    arrays: list[Any] = []
    encoded = _encoded(args, arrays)
    if _are_all_tensors(arrays):
        _call_later(_number_of_launch(kernel), encoded, {})
    else:
        outside_dynamo(_launch_now, kernel, args)


def _call_now(operation: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return operation.entry(*args, **keywords)


def _launch_now(kernel: Any, args: tuple[Any, ...]) -> None:
    operation_for(kernel).entry(*args)

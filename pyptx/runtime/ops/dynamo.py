"""All of pyptx that torch.compile reads. It leaves the call itself to the later stages.

Those take only tensors, numbers, text and Python's own containers. Any other object goes as its
number in a table.
"""

from __future__ import annotations

import ctypes
import dataclasses
import enum
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
import torch
from torch._dynamo.variables import VariableTracker

from pyptx.runtime.ops import trees
from pyptx.runtime.ops.launching import operation_for
from pyptx.runtime.ops.torch import operators  # noqa: F401 (they must exist before tracing)
from pyptx.runtime.support.pytorch import outside_dynamo

_OBJECT, _STRUCT = "<pyptx object>", "<pyptx struct>"
_PLAIN = (torch.dtype, torch.SymInt, torch.SymFloat, bool, type(None))
_CONSTANT = (type, enum.Enum, FunctionType, BuiltinFunctionType, np.ufunc)

_objects: dict[int, Any] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep(thing: Any) -> int:
    _objects[id(thing)] = thing
    return id(thing)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep_instance(number: int, attributes: int | None) -> bool:
    """PyTorch 2.11 cannot pass an instance to such a function, but it can pass its `id`.

    Gives False for one that the compiled code makes, which is an empty shell until that code runs.
    """
    thing = ctypes.cast(number, ctypes.py_object).value
    is_real = attributes is None or attributes == len(getattr(thing, "__dict__", ()))
    if not is_real or isinstance(thing, VariableTracker):
        return False
    _keep(thing)
    return True


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _number_of_launch(number: int) -> int:
    return int(_keep(operation_for(_objects[number])))


def _number_of_own(thing: Any) -> int:
    _keep_instance(id(thing), None)
    return id(thing)


def _number_of(thing: Any, found: list[Any]) -> int:
    """`id` also makes the compiled code depend on its being this very object."""
    if not _keep_instance(id(thing), len(getattr(thing, "__dict__", ()))):
        found.append(thing)
    return id(thing)


def _encoded(value: Any, found: list[Any]) -> Any:
    """`found` gets each array, and each object that the table cannot hold."""
    if isinstance(value, torch.Tensor):
        found.append(value)
        return value
    if isinstance(value, _PLAIN) or type(value) in (int, float, str):
        return value
    if isinstance(value, _CONSTANT):
        return _OBJECT, _keep(value)
    if type(value) is dict:
        return {key: _encoded(x, found) for key, x in value.items()}
    if type(value) is list:
        return [_encoded(x, found) for x in value]
    if isinstance(value, tuple):
        items = tuple([_encoded(x, found) for x in value])
        return (_STRUCT, _keep(type(value)), (), items) if hasattr(value, "_fields") else items
    if hasattr(type(value), "__dlpack__"):
        found.append(value)
        return value
    if hasattr(type(value), "__dataclass_fields__"):
        names = tuple([field.name for field in dataclasses.fields(value)])
        items = tuple([_encoded(getattr(value, name), found) for name in names])
        return _STRUCT, _keep(type(value)), names, items
    return _OBJECT, _number_of(value, found)


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _decoded(x) for key, x in value.items()}
    if isinstance(value, list):
        return [_decoded(x) for x in value]
    if not isinstance(value, tuple):
        return value
    if not (value and isinstance(value[0], str) and value[0] in (_OBJECT, _STRUCT)):
        return tuple([_decoded(x) for x in value])
    thing = _objects[value[1]]
    if value[0] == _OBJECT:
        return thing
    items = [_decoded(x) for x in value[3]]
    if not value[2]:
        return thing(*items)
    return trees.assemble(trees.Kind.DATACLASS, thing, value[2], items)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_later(number: int, args: Any, keywords: Any) -> Any:
    return _encoded(_objects[number].entry(*_decoded(args), **_decoded(keywords)), [])


def _are_all_tensors(found: list[Any]) -> bool:
    """A graph cannot hold anything else, so such a call is made outside it."""
    return len(found) > 0 and all([isinstance(x, torch.Tensor) for x in found])  # noqa: C419


def call(operation: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    found: list[Any] = []
    encoded = _encoded(args, found), _encoded(keywords, found)
    if not _are_all_tensors(found):
        return outside_dynamo(_call_now, operation, args, keywords)
    return _decoded(_call_later(_number_of_own(operation), *encoded))


def launch(kernel: Any, args: tuple[Any, ...]) -> None:
    found: list[Any] = []
    encoded = _encoded(args, found)
    if _are_all_tensors(found):
        _call_later(_number_of_launch(_number_of_own(kernel)), encoded, {})
    else:
        outside_dynamo(_launch_now, kernel, args)


def _call_now(operation: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return operation.entry(*args, **keywords)


def _launch_now(kernel: Any, args: tuple[Any, ...]) -> None:
    operation_for(kernel).entry(*args)

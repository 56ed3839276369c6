"""All of pyptx that torch.compile reads. It leaves the call itself to the later stages.

Those take and give only tensors, numbers and tuples. Any other object goes as its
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

_OBJECT, _TUPLE, _LIST, _DICTIONARY, _NAMED_TUPLE, _DATACLASS = range(6)
_PLAIN = (torch.dtype, torch.SymInt, torch.SymFloat, bool, type(None))
_CONSTANT = (str, type, enum.Enum, FunctionType, BuiltinFunctionType, np.ufunc)


class _Table:
    """Its entries are attributes: Dynamo would read a dictionary once, and miss later ones."""


_table = _Table()
_names: dict[tuple[Any, ...], tuple[Any, ...]] = {}  # one copy of each


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep(thing: Any) -> int:
    setattr(_table, f"at_{id(thing)}", thing)
    return id(thing)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep_instance(number: int, has_attributes: bool) -> bool:
    """PyTorch 2.11 cannot pass an instance to such a function, but it can pass its `id`.

    Gives False for one that the compiled code makes, which is an empty shell until that code runs.
    """
    thing = ctypes.cast(number, ctypes.py_object).value
    if isinstance(thing, VariableTracker) or (has_attributes and not vars(thing)):
        return False
    _keep(thing)
    return True


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _number_of_launch(number: int) -> int:
    return int(_keep(operation_for(_kept(number))))


def _number_of_own(thing: Any) -> int:
    _keep_instance(id(thing), False)
    return id(thing)


def _number_of(thing: Any, found: list[Any]) -> int:
    """`id` also makes the compiled code depend on its being this very object."""
    has_attributes = isinstance(thing, torch.nn.Module) or len(getattr(thing, "__dict__", ())) > 0
    if not _keep_instance(id(thing), has_attributes):
        found.append(thing)
    return id(thing)


def _kept(number: int) -> Any:
    return getattr(_table, f"at_{number}")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep_names(names: tuple[Any, ...]) -> int:
    return int(_keep(_names.setdefault(names, names)))


def _encoded(value: Any, found: list[Any]) -> Any:
    """A tensor, a number or None as it is, and all else as a tuple that starts with its kind.

    `found` gets each array, and each object that the table cannot hold.
    """
    if isinstance(value, torch.Tensor):
        found.append(value)
        return value
    if isinstance(value, _PLAIN) or type(value) in (int, float):
        return value
    if isinstance(value, _CONSTANT):
        return _OBJECT, _keep(value)
    if type(value) is dict:
        return _DICTIONARY, _all_encoded(value.values(), found), _keep_names(tuple(value))
    if type(value) is list:
        return _LIST, _all_encoded(value, found)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _NAMED_TUPLE, _all_encoded(value, found), _keep(type(value))
    if isinstance(value, tuple):
        return _TUPLE, _all_encoded(value, found)
    if hasattr(type(value), "__dlpack__"):
        found.append(value)
        return value
    if hasattr(type(value), "__dataclass_fields__"):
        names = tuple([field.name for field in dataclasses.fields(value)])
        items = _all_encoded([getattr(value, name) for name in names], found)
        return _DATACLASS, items, _keep(type(value)), _keep_names(names)
    return _OBJECT, _number_of(value, found)


def _all_encoded(values: Any, found: list[Any]) -> tuple[Any, ...]:
    return tuple([_encoded(x, found) for x in values])


def _decoded(value: Any) -> Any:
    if not isinstance(value, (tuple, list)):
        return value
    kind = value[0]
    if kind == _OBJECT:
        return _kept(value[1])
    items = [_decoded(x) for x in value[1]]
    if kind == _DICTIONARY:
        return dict(zip(_kept(value[2]), items, strict=True))
    if kind == _NAMED_TUPLE:
        return _kept(value[2])(*items)
    if kind == _DATACLASS:
        return trees.assemble(trees.Kind.DATACLASS, _kept(value[2]), _kept(value[3]), items)
    return items if kind == _LIST else tuple(items)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_later(number: int, args: Any, keywords: Any) -> Any:
    return _encoded(_kept(number).entry(*_decoded(args), **_decoded(keywords)), [])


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
        _call_later(_number_of_launch(_number_of_own(kernel)), encoded, _encoded({}, found))
    else:
        outside_dynamo(_launch_now, kernel, args)


def _call_now(operation: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return operation.entry(*args, **keywords)


def _launch_now(kernel: Any, args: tuple[Any, ...]) -> None:
    operation_for(kernel).entry(*args)

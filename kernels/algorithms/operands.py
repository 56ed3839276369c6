"""On the host: the mixed arrays and numbers that `px.elementwise` and `px.reduce` take and give."""

from __future__ import annotations

import numbers
from typing import TypeAlias, TypeVar

import numpy as np

import pyptx as px

from ..support.arguments import Call
from ..support.dtypes import is_scalar_type
from ..support.layouts import (
    broadcast_shape,
    is_contiguous,
)
from ..support.types import ArrayLike, DType, HostNumber, Shape

T = TypeVar("T")

Operand: TypeAlias = ArrayLike | HostNumber
Out: TypeAlias = ArrayLike | tuple[ArrayLike, ...] | None  # what a caller may give as `out`
Outputs: TypeAlias = tuple[px.Array, ...]
ResultTypes: TypeAlias = DType | tuple[DType, ...]  # a tuple for a function that returns one

NUMBERS = (int, float, complex, np.generic, numbers.Number)


def as_tuple(value: T | tuple[T, ...]) -> tuple[T, ...]:
    return value if isinstance(value, tuple) else (value,)


def first_array(out: Out) -> ArrayLike | None:
    if isinstance(out, tuple):
        return out[0] if out else None
    return out


def start_call(name: str, args: tuple[Operand, ...], out: Out) -> Call:
    """A call whose `arrays` have None in the place of each number."""
    arrays = [None if isinstance(arg, NUMBERS) else arg for arg in args]
    return Call(name, *arrays, out=first_array(out))


def common_shape(call: Call) -> Shape:
    shape = broadcast_shape(*[array.shape for array in call.arrays if array is not None])
    if shape is None:
        call.fail("the shapes do not broadcast", "add axes of length 1")
    return shape


def argument_types(call: Call, args: tuple[Operand, ...]) -> list[type]:
    """The type of each number, and of each array's elements."""
    types = []
    for array, arg in zip(call.arrays, args, strict=True):
        if array is None:
            types.append(type(arg))
        else:
            is_numbers = is_scalar_type(array.dtype)
            call.require(is_numbers, "the elements must be numbers", "pass a field")
            types.append(array.dtype)
    return types


def launch_arguments(call: Call, args: tuple[Operand, ...]) -> tuple[Operand, ...]:
    """`args`, with each array on the call's device."""
    pairs = zip(call.arrays, args, strict=True)
    return tuple([arg if array is None else array for array, arg in pairs])


def outputs(call: Call, shape: Shape, types: ResultTypes, out: Out, in_place: bool) -> Outputs:
    """A contiguous array for each of `types`. One that is given may have another type."""
    dtypes = as_tuple(types)
    given = (None,) * len(dtypes) if out is None else as_tuple(out)
    call.require(len(given) == len(dtypes), f"`out` needs {len(dtypes)} arrays", "pass a tuple")
    arrays = []
    for dtype, array in zip(dtypes, given, strict=True):
        wanted = dtype if array is None else None
        arrays.append(call.output(shape, wanted, is_contiguous, in_place=in_place, out=array))
    return tuple(arrays)


def finish_call(call: Call, outs: Outputs, types: ResultTypes, out: Out) -> Out:
    """What the caller gets, once `outs` have been written."""
    call.finish(None)
    if out is not None:
        return out
    return outs if isinstance(types, tuple) else outs[0]

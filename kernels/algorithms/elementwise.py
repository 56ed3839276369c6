"""`px.elementwise`: a scalar function as one kernel, with broadcasting and 16-byte accesses."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import pyptx as px

from ..support.indexing import ceil_div
from ..support.layouts import (
    broadcast_shape,
)
from ..support.types import ArrayLike, Shape
from .broadcasting import Access, Argument, choose_access, read_one, read_run
from .operands import (
    Operand,
    Out,
    Outputs,
    argument_types,
    as_tuple,
    common_shape,
    finish_call,
    first_array,
    launch_arguments,
    outputs,
    start_call,
)

_THREADS = 128
_RUNS_PER_THREAD = 2
_RUNS_PER_BLOCK = _THREADS * _RUNS_PER_THREAD


@px.kernel(max_threads=_THREADS)
def _apply(
    function: px.Const[Callable[..., object]],
    access: px.Const[Access],
    outs: Outputs,
    args: tuple[Argument, ...],
) -> None:
    """A block takes a stretch of the results in C order, and each thread a few runs of it.

    Neighbouring threads have neighbouring runs, so a warp's accesses are wide and adjacent. A
    thread starts all its loads before it computes, to wait for them together. The last block, if it
    is not full, goes element by element, so that the others need no tests of bounds.
    """
    width, kinds = access
    shape, size = outs[0].shape, outs[0].size
    sources = list(zip(args, kinds, strict=True))
    first_run = px.block_idx.x * _THREADS * _RUNS_PER_THREAD

    if (first_run + _RUNS_PER_BLOCK) * width > size:
        for i in px.unroll(range(first_run * width + px.thread_idx.x, size, _THREADS), by=1):
            elements = [read_one(arg, kind, shape, i) for arg, kind in sources]
            for out, result in zip(outs, as_tuple(function(*elements)), strict=True):
                out.reshape(-1)[i] = result
        return

    runs = [first_run + px.thread_idx.x + i * _THREADS for i in range(_RUNS_PER_THREAD)]
    loaded = [[read_run(arg, kind, shape, run, width) for arg, kind in sources] for run in runs]
    for run, inputs in zip(runs, loaded, strict=True):
        results = [as_tuple(function(*[values[i] for values in inputs])) for i in range(width)]
        for n, out in px.unroll(enumerate(outs)):
            px.store(out.reshape(-1), run * width, [result[n] for result in results])


def _shape_to_fill(shape: Shape, out: ArrayLike | None) -> Shape:
    """That of `out`, if the arguments' `shape` broadcasts to it."""
    if isinstance(out, px.Array) and broadcast_shape(shape, out.shape) == out.shape:
        return out.shape
    return shape


class Elementwise(px.Op[..., Any]):
    """`f(*args, out=None)` gives an array, or a tuple of them. In a kernel it is the function."""

    _stands_for_wrapped = True  # tells the compiler to call `__wrapped__`

    def __init__(self, function: Callable[..., object]) -> None:
        name = getattr(function, "__name__", "elementwise")

        @functools.wraps(function, updated=())
        def apply(*args: Operand, out: Out = None) -> Any:
            call = start_call(name, args, out)
            shape = _shape_to_fill(common_shape(call), first_array(out))
            types = px.result_type(function, *argument_types(call, args))
            outs = outputs(call, shape, types, out, in_place=True)
            access = choose_access(shape, call.arrays, tuple([x.itemsize for x in outs]))
            grid = ceil_div(outs[0].size, _RUNS_PER_BLOCK * access.width)
            _apply[grid, _THREADS](function, access, outs, launch_arguments(call, args))
            return finish_call(call, outs, types, out)

        super().__init__(apply)
        self.__wrapped__ = function

    def __reduce__(self) -> Any:
        """A decorator leaves it under its function's name."""
        if getattr(sys.modules.get(self.__module__), self.__name__, None) is self:
            return self.__name__
        return Elementwise, (self.__wrapped__,)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """For pickles from version 0.1.0."""
        Elementwise.__init__(self, state["__wrapped__"])


def elementwise(function: Callable[..., object]) -> Elementwise:
    """Make a function of numbers a function of arrays, which runs as one kernel.

    Arrays broadcast as in NumPy, and numbers may stand among them. The result has the type that
    the function gives in a kernel, or that of `out`.
    """
    if not callable(function):
        raise px.CompileError(f"@px.elementwise cannot take {function!r}", "decorate a function")
    return Elementwise(function)


_add = Elementwise(operator.add)


@px.op
def add(a: Operand, b: Operand, out: ArrayLike | None = None) -> Any:
    """`a + b`, with broadcasting."""
    return _add(a, b, out=out)

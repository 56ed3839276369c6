"""`px.elementwise`: a scalar function as one kernel, with broadcasting and 16-byte accesses."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import pyptx as px

from ..support.arguments import Call, Layout, interned, is_contiguous, layout_of
from ..support.dtypes import is_scalar_type
from ..support.hardware import VECTOR_BYTES
from ..support.indexing import broadcast_index, ceil_div, unravel

_THREADS = 128
_RUNS = 2  # for each thread
_MAX_BYTES = 64  # of one array, in a run

# How an argument is read: it is a number, or contiguous and not broadcast, or else it is indexed
# for each run (which has one element, or some along its last axis) or for each element.
NUMBER, FLAT, REPEATED, ROW, SCATTERED = range(5)


class Access(NamedTuple):
    width: int
    kinds: tuple[int, ...]


def is_number(value: Any) -> bool:
    return isinstance(value, (numbers.Number, np.generic))


def common_shape(call: Call) -> tuple[int, ...]:
    try:
        return _broadcast_shapes(*[x.shape for x in call.layouts if x])
    except ValueError:
        call.require(False, "the shapes do not broadcast", "add axes of length 1")
        raise


_broadcast_shapes = functools.lru_cache(1024)(np.broadcast_shapes)


@functools.lru_cache(1024)
def choose_access(
    shape: tuple[int, ...], layouts: tuple[Layout | None, ...], itemsizes: tuple[int, ...]
) -> Access:
    """For runs that start at a multiple of the width."""
    sizes = [*itemsizes, *(x.itemsize for x in layouts if x and x.size > 1)] or [VECTOR_BYTES]
    width = max(1, min(VECTOR_BYTES // min(sizes), _MAX_BYTES // max(sizes)))

    def kind(layout: Layout | None) -> int:
        if layout is None:
            return NUMBER
        if layout.is_contiguous and layout.shape == shape:
            return FLAT
        if layout.size > 1 and shape[-1] % width:
            return SCATTERED
        return REPEATED if layout.shape[-1:] in ((), (1,)) else ROW

    access: Access = interned(Access(width, tuple(map(kind, layouts))))
    return access


def read_run(value: Any, kind: px.Const[int], shape: Any, run: Any, width: px.Const[int]) -> Any:
    """Elements `run * width` and on, in C order, of an argument that is broadcast to `shape`."""
    start = run * width
    px.assume(run >= 0 and start >= 0)
    if kind == NUMBER:
        return (value,) * width
    if kind == FLAT:
        return px.load(value.reshape(-1), start, width)
    if kind == SCATTERED:
        return [read_one(value, kind, shape, start + i) for i in range(width)]
    if value.ndim == 0:
        return (value[()],) * width
    *outer, last = unravel(run, (*shape[:-1], max(shape[-1] // width, 1)))
    row = value[broadcast_index((*outer,), value.shape[:-1])]
    return (row[0],) * width if kind == REPEATED else px.load(row, last * width, width)


def read_one(value: Any, kind: px.Const[int], shape: Any, number: Any) -> Any:
    if kind == NUMBER:
        return value
    if kind == FLAT:
        return value.reshape(-1)[number]
    return value[broadcast_index(unravel(number, shape), value.shape)]


def as_tuple(value: Any) -> Any:
    return value if isinstance(value, tuple) else (value,)


@px.kernel(max_threads=_THREADS)
def _apply(function: px.Const[Any], access: px.Const[Access], outs: Any, args: Any) -> None:
    (width, kinds), shape, size = access, outs[0].shape, outs[0].size
    pairs, first = list(zip(args, kinds, strict=True)), px.block_idx.x * _THREADS * _RUNS
    if (first + _THREADS * _RUNS) * width > size:
        for i in px.unroll(range(first * width + px.thread_idx.x, size, _THREADS), by=1):
            results = function(*[read_one(x, kind, shape, i) for x, kind in pairs])
            for out, result in zip(outs, as_tuple(results), strict=True):
                out.reshape(-1)[i] = result
        return
    runs = [first + px.thread_idx.x + i * _THREADS for i in range(_RUNS)]
    loaded = [[read_run(x, kind, shape, run, width) for x, kind in pairs] for run in runs]
    for run, columns in zip(runs, loaded, strict=True):
        results = [as_tuple(function(*[x[i] for x in columns])) for i in range(width)]
        for n, out in px.unroll(enumerate(outs)):
            px.store(out.reshape(-1), run * width, [result[n] for result in results])


def argument_types(call: Call, args: tuple[Any, ...]) -> list[Any]:
    for layout in filter(None, call.layouts):
        call.require(is_scalar_type(layout.dtype), "the elements must be numbers", "pass a field")
    return [x.dtype if x else type(arg) for x, arg in zip(call.layouts, args, strict=True)]


def operands(call: Call, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([arg if x is None else x for x, arg in zip(call.arrays, args, strict=True)])


def outputs(call: Call, shape: tuple[int, ...], types: Any, out: Any, in_place: bool) -> Any:
    """A contiguous array for each of `types`. One that is given may have another type."""
    types, given = as_tuple(types), (None,) * len(as_tuple(types)) if out is None else as_tuple(out)
    call.require(len(given) == len(types), f"`out` needs {len(types)} arrays", "pass a tuple")
    return tuple(
        call.output(shape, dtype if x is None else None, is_contiguous, None, in_place, x)
        for dtype, x in zip(types, given, strict=True)
    )


class Elementwise:
    """`f(*args, out=None)` gives an array, or a tuple of them. In a kernel it is the function."""

    _stands_for_wrapped = True

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.__wrapped__ = function

    def __call__(self, *args: Any, out: Any = None) -> Any:
        function, first = self.__wrapped__, out[0] if isinstance(out, tuple) and out else out
        arrays = [None if is_number(x) else x for x in args]
        call = Call(getattr(self, "__name__", "elementwise"), *arrays, out=first)
        shape, types = common_shape(call), px.result_type(function, *argument_types(call, args))
        if hasattr(first, "shape") and len(shape) <= len(first.shape):
            pairs = zip(shape[::-1], first.shape[::-1], strict=False)
            shape = tuple(first.shape) if all(n in (1, m) for n, m in pairs) else shape
        outs = outputs(call, shape, types, out, in_place=True)
        layouts = [layout_of(x) for x in outs]
        access = choose_access(shape, tuple(call.layouts), tuple([x.itemsize for x in layouts]))
        grid = ceil_div(layouts[0].size, _THREADS * _RUNS * access.width)
        _apply[grid, _THREADS](function, access, outs, operands(call, args))
        call.finish(None)
        return out if out is not None else outs if isinstance(types, tuple) else outs[0]


def elementwise(function: Callable[..., Any]) -> Elementwise:
    """Make a function of numbers a function of arrays, which runs as one kernel.

    Arrays broadcast as in NumPy, and numbers may stand among them. The result has the type that
    the function gives in a kernel, or that of `out`.
    """
    if not callable(function):
        raise px.CompileError(f"@px.elementwise cannot take {function!r}", "decorate a function")
    return Elementwise(function)


_add = Elementwise(operator.add)


def add(a: Any, b: Any, out: Any = None) -> Any:
    """`a + b`, with broadcasting."""
    return _add(a, b, out=out)

"""The checks that every function here makes, and the choice of where it writes.

Each function is an op, so inside it all arrays are px.Arrays on one device.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

import pyptx as px

from .layouts import overlap
from .types import ArrayLike, DType, DTypeLike, Shape


def is_integer(value: Any, low: int, end: int) -> bool:
    if isinstance(value, px.Array):
        value = value.item()
    return isinstance(value, (int, np.integer)) and bool(low <= value < end)


def type_from(spelling: DTypeLike) -> DType:
    """pyptx's type, from NumPy's, PyTorch's or a name."""
    dtype: DType = px.empty(0, spelling).dtype
    return dtype


def _described(array: px.Array) -> str:
    return f"{array.dtype!r} of shape {array.shape}"


class Call:
    """One call. `arrays` are its inputs; lists become arrays too, and None stays None."""

    def __init__(self, name: str, *inputs: ArrayLike | None, out: ArrayLike | None = None) -> None:
        self._name = name
        self._out: Any = out
        self._copy_back: list[tuple[px.Array, px.Array]] = []
        self.arrays: list[Any] = [None if x is None else px.asarray(x) for x in inputs]
        self._inputs = [array for array in self.arrays if array is not None]
        self.device = px.Device()

    def require(self, condition: object, problem: str, hint: str, *values: object) -> None:
        """`values` fill the braces in `problem`. Formatting them now would fix the op's numbers."""
        if not condition:
            self.fail(problem.format(*values) if values else problem, hint)

    def fail(self, problem: str, hint: str) -> NoReturn:
        given = ", ".join(map(_described, self._inputs))
        raise px.LaunchError(f"{self._name}: {problem} (got {given or 'no arrays'})", hint)

    def require_type(self, *types: DType) -> None:
        """Of the first array."""
        if self.arrays[0].dtype not in types:
            names = ", ".join(x.__name__ for x in types)
            self.fail(f"the type must be one of {names}", "convert the array first")

    def output(
        self,
        shape: Shape,
        dtype: DType | None,
        suits: Callable[[px.Array], bool] | None = None,
        make: Callable[[Shape, Any], px.Array] = px.empty,
        in_place: bool = False,
        out: Any = ...,
    ) -> px.Array:
        """Where to write: `out` itself if it `suits` and overlaps no input, else what `make` gives.

        `in_place` allows an input that is the very same elements. A `dtype` of None is `out`'s.

        Call this before choosing a kernel: torch.compile depends on the tests made up to here.
        """
        if (out := self._out if out is ... else out) is None:
            return make(shape, dtype)
        if not isinstance(out, px.Array):
            self.fail(f"`out` cannot be a {type(out).__name__}", "pass an array")
        if out.shape != shape or not (dtype is None or out.dtype == dtype):
            problem = (
                f"`out` must be {dtype or out.dtype!r} of shape {shape}, not {_described(out)}"
            )
            self.fail(problem, "leave `out` out to get a new array")
        axes = zip(out.strides, shape, strict=True)
        if any(stride == 0 and length > 1 for stride, length in axes) and out.size:
            self.fail("`out` repeats its elements", "pass one that is not broadcast")
        clashes = (
            overlap(out, array) and not (in_place and _are_the_same(out, array))
            for array in self._inputs
        )
        if (suits is None or suits(out)) and not any(clashes):
            return out
        self._copy_back.append((out, make(shape, out.dtype)))
        return self._copy_back[-1][1]

    def finish(self, result: px.Array | None) -> Any:
        """What the caller gets, once `result` has been written."""
        for target, source in self._copy_back:
            target[...] = source
        return result if self._out is None else self._out


def _are_the_same(a: px.Array, b: px.Array) -> bool:
    return a.address == b.address and (a.shape, a.strides) == (b.shape, b.strides)

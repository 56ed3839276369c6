"""NumPy's rules for shapes, with its own messages."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pyptx.errors import CompileError
from pyptx.frontend.core import extents
from pyptx.frontend.core.aggregates import NotStatic, to_python
from pyptx.frontend.core.array_values import Shape
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Value, constant_int, integer, is_none
from pyptx.frontend.semantics import views


@contextmanager
def as_numpy_says() -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, TypeError) as error:
        raise CompileError(str(error), "shapes and indices follow NumPy's rules") from None


def setting(cx: Context, value: Value, what: str) -> Any:
    try:
        return to_python(cx, value)
    except NotStatic:
        hint = "use a literal, a global, or a parameter annotated `px.Const`"
        raise CompileError(f"{what} must be known at compile time", hint) from None


def shape_from(cx: Context, value: Value) -> Shape:
    lengths = views.shape_from(cx, value)
    extents.specialise(cx, lengths)
    shape = tuple(constant_int(integer(n), "a shape") for n in lengths)
    if any(n <= 0 for n in shape):
        raise CompileError(f"an array cannot have the shape {shape}", "use positive lengths")
    return shape


def broadcast(shapes: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        shown = " ".join(str(shape).replace(" ", "") for shape in shapes)
        problem = f"operands could not be broadcast together with shapes {shown}"
        raise CompileError(problem, "add an axis with `[:, None]`, or check the shapes") from None


def axes_from(cx: Context, axis: Value, ndim: int) -> tuple[int, ...]:
    if is_none(axis):
        return tuple(range(ndim))
    given = setting(cx, axis, "`axis`")
    with as_numpy_says():
        return tuple(sorted(normalize_axis_tuple(given, ndim)))


def product_shape(a: Shape, b: Shape) -> Shape:
    with as_numpy_says():
        blank: Callable[[Shape], Any] = lambda shape: np.zeros(shape, bool)  # noqa: E731
        return np.shape(np.matmul(blank(a), blank(b)))

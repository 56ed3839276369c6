"""The checks of what a caller passes, on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

import pyptx as px

FLOATS = px.f16, px.bf16, px.f32, px.f64
INTEGERS = px.i8, px.i16, px.i32, px.i64, px.u8, px.u16, px.u32, px.u64
MAX_COUNT = 1 << 30

_WITH_STREAMS = {"torch", "cupy"}


class Given(NamedTuple):
    """One of the caller's arrays."""

    array: px.Array  # to look at
    operand: px.Array  # to pass to an op


def given(
    name: str, data: object, types: Sequence[type], rows: Sequence[tuple[int, ...]], home: object
) -> Given:
    """`data`, if its type is one of `types` and the shape of its rows is one of `rows`.

    NumPy's data goes to the device of `home`, if that is a `px.Array`.
    """
    if not (hasattr(data, "__dlpack__") or hasattr(data, "__cuda_array_interface__")):
        raise TypeError(f"`{name}` must be an array, not a {type(data).__name__}")
    if detach := getattr(data, "detach", None):  # a structure has no gradient
        data = detach()
    device = home.device if isinstance(home, px.Array) and isinstance(data, np.ndarray) else None
    array = px.asarray(data, device=device)
    if array.dtype not in types:
        names = ", ".join(x.__name__ for x in types)
        raise TypeError(f"the type of `{name}` must be one of {names}, not {array.dtype!r}")
    if array.shape[1:] not in rows:
        shapes = " or ".join(f"(n, {', '.join(map(str, row))})" for row in rows)
        raise ValueError(f"the shape of `{name}` must be {shapes}, not {array.shape}")
    checked_count(array.shape[0])
    # An op follows the current stream of the framework whose arrays it gets.
    libraries = {cls.__module__.partition(".")[0] for cls in type(data).__mro__}
    has_stream = array.device.kind == "cuda" and libraries & _WITH_STREAMS
    return Given(array, cast(px.Array, data) if has_stream else array)


def checked_count(count: int) -> int:
    if not 0 <= count <= MAX_COUNT:
        raise ValueError(f"the number of items must be from 0 to {MAX_COUNT}, not {count}")
    return count


def built_count(count: int | None) -> int:
    if count is None:
        raise ValueError("only the object that built a tree can refit it; use update()")
    return count


def check_buffer(buffer: object, words: int) -> None:
    shape, dtype = getattr(buffer, "shape", None), getattr(buffer, "dtype", None)
    if shape is None or px.f32 != dtype:
        found = f"a {type(buffer).__name__}" if dtype is None else f"one of {dtype}"
        raise TypeError(f"the buffer must be an array of f32, not {found}")
    if len(shape) != 1 or shape[0] < words:
        raise ValueError(
            f"the buffer must have one axis of at least {words} words, not shape {tuple(shape)}"
        )


def check_alignment(words: px.Array) -> None:
    """In an op, where every framework's array has these attributes."""
    if not words.is_contiguous or words.address % 16:
        raise ValueError("the buffer must be contiguous, and start at a multiple of 16 bytes")

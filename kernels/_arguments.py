"""The checks and conversions that every function here makes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import pyptx as px


def _on_host(array: Any) -> bool:
    if isinstance(array, px.Array):
        return False
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return not hasattr(array, "__cuda_array_interface__")
    return int(array.__dlpack_device__()[0]) in (1, 3)  # pageable or pinned


class Call:
    """The arrays of one call. `inputs` are px.Arrays; `operands` are what to launch with.

    They differ for another library's GPU arrays, so that the launch follows that library's stream.
    """

    def __init__(self, name: str, *inputs: Any, out: Any) -> None:
        self._name, self._out = name, out
        placed = (px.asarray(x).device for x in (*inputs, out) if x is not None and not _on_host(x))
        self.device = next(placed, None) or px.Device()
        self.inputs = [px.asarray(x, device=self.device if _on_host(x) else None) for x in inputs]
        self.operands = [
            array if _on_host(x) else x for x, array in zip(inputs, self.inputs, strict=True)
        ]
        self.result: Any = out

    def require(self, condition: bool, problem: str, hint: str) -> None:
        if not condition:
            given = ", ".join(f"{x.dtype!r} of shape {x.shape}" for x in self.inputs)
            raise px.LaunchError(f"{self._name}: {problem} (got {given})", hint)

    @contextmanager
    def output(self, shape: tuple[int, ...], dtype: Any) -> Iterator[Any]:
        """Where to write: `out` itself, unless it is also an input."""
        out = self._out
        if out is None:
            self.result = px.empty(shape, dtype, self.device)
            yield self.result
            return
        seen = px.asarray(out, device="cpu" if _on_host(out) else None)
        if seen.shape != shape or seen.dtype != dtype:
            problem = (
                f"`out` must be {dtype!r} of shape {shape}, not {seen.dtype!r} of shape "
                f"{seen.shape}"
            )
            self.require(False, problem, "leave `out` out to get a new array")
        if any(_overlap(seen, x) for x in self.inputs):
            yield (temporary := px.empty(shape, dtype, self.device))
            seen[...] = temporary
        else:
            yield out


def _overlap(a: px.Array, b: px.Array) -> bool:
    def extent(x: px.Array) -> tuple[int, int]:
        low = high = x.address
        for stride, n in zip(x.strides, x.shape, strict=True):
            low, high = low + min(stride * (n - 1), 0), high + max(stride * (n - 1), 0)
        return low, high + x.itemsize

    (a_low, a_high), (b_low, b_high) = extent(a), extent(b)
    return a_low < b_high and b_low < a_high


def blocks(length: int, tile: int) -> int:
    return (length + tile - 1) // tile

"""Reads, from a launch's parameters, the arrays that its kernel copies by TMA."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyptx.abi import slots
from pyptx.abi.signature import SMALL, VECTOR_BYTES, TensorMap
from pyptx.errors import LaunchError

_MAX_STRIDE = 1 << 40


def _fields(spec: TensorMap, parameters: bytes) -> tuple[int, list[int], list[int]]:
    rank = len(spec.axes)
    address, *numbers = slots.array_format(rank, spec.small).unpack_from(parameters, spec.offset)
    return address, [numbers[i] for i in spec.axes], [numbers[rank + i] for i in spec.axes]


def describe(spec: TensorMap, parameters: bytes) -> tuple[Any, ...]:
    """The arguments of `driver.tensor_map.encode`."""
    address, shape, steps = _fields(spec, parameters)
    strides = [
        step * spec.itemsize if n > 1 else VECTOR_BYTES
        for n, step in zip(shape[1:], steps[1:], strict=True)
    ]
    return address, shape, strides, list(spec.box), list(spec.step), spec.itemsize, spec.swizzle


def check(specs: Sequence[Any], names: Sequence[str], parameters: bytes) -> None:
    """The CPU makes the same demands as a GPU, so that it finds what would fail there."""
    for spec in (TensorMap(*fields) for fields in specs):
        address, shape, strides, *_ = describe(spec, parameters)
        problem = None
        if not all(0 < n < SMALL for n in shape):
            problem = "it is empty, or an axis has 2³¹ elements or more"
        elif shape[0] > 1 and _fields(spec, parameters)[2][0] != 1:
            problem = f"the items along its axis {spec.axes[0]} are not adjacent"
        elif not all(0 <= stride < _MAX_STRIDE for stride in strides):
            problem = "a stride is negative, or 2⁴⁰ bytes or more"
        elif any(n % VECTOR_BYTES for n in (address, *strides)):
            problem = f"its address or a stride is not a multiple of {VECTOR_BYTES} bytes"
        elif shape[0] % spec.grain:
            problem = f"it is written, and its rows are not a multiple of {VECTOR_BYTES} bytes long"
        if problem:
            raise LaunchError(
                f"TMA cannot copy `{names[spec.array]}`: {problem}",
                "pad its rows to 16 bytes; for a column-major array, use the tile's `.T`",
            )

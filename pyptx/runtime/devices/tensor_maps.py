"""Reads, from a launch's parameters, the arrays that its kernel copies by TMA."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyptx.abi import slots
from pyptx.abi.signature import SMALL, VECTOR_BYTES, TensorMap
from pyptx.errors import LaunchError

_MAX_STRIDE = 1 << 40


class Fields(NamedTuple):
    """An array's slots, with its axes in the order of a map's."""

    address: int
    shape: list[int]
    steps: list[int]


def fields_in(spec: TensorMap, parameters: bytes) -> Fields:
    rank = len(spec.axes)
    address, *numbers = slots.array_format(rank, spec.small).unpack_from(parameters, spec.offset)
    return Fields(address, [numbers[i] for i in spec.axes], [numbers[rank + i] for i in spec.axes])


def describe(spec: TensorMap, fields: Fields) -> tuple[Any, ...]:
    """The arguments of `driver.tensor_map.encode`."""
    address, shape, steps = fields
    strides = [
        step * spec.itemsize if n > 1 else VECTOR_BYTES
        for n, step in zip(shape[1:], steps[1:], strict=True)
    ]
    return address, shape, strides, list(spec.box), list(spec.step), spec.itemsize, spec.swizzle


def problem_with(spec: TensorMap, fields: Fields) -> str | None:
    address, shape, strides, *_ = describe(spec, fields)
    if not all(0 < n < SMALL for n in shape):
        return "it is empty, or an axis has 2³¹ elements or more"
    if shape[0] > 1 and fields.steps[0] != 1:
        return f"the items along its axis {spec.axes[0]} are not adjacent"
    if not all(0 <= stride < _MAX_STRIDE for stride in strides):
        return "a stride is negative, or 2⁴⁰ bytes or more"
    if any(n % VECTOR_BYTES for n in (address, *strides)):
        return f"its address or a stride is not a multiple of {VECTOR_BYTES} bytes"
    if shape[0] % spec.grain:
        return f"it is written, and its rows are not a multiple of {VECTOR_BYTES} bytes long"
    return None


def check(specs: Sequence[Any], names: Sequence[str], parameters: bytes) -> None:
    """The CPU makes the same demands as a GPU, so that it finds what would fail there."""
    for spec in (TensorMap(*fields) for fields in specs):
        if problem := problem_with(spec, fields_in(spec, parameters)):
            raise LaunchError(
                f"TMA cannot copy `{names[spec.array]}`: {problem}",
                "pad its rows to 16 bytes; for a column-major array, use the tile's `.T`",
            )

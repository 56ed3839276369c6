"""The arrays that a user gives, of any framework, before they are copied into a scene."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import pyptx as px
from pyptx.abi.elements import numpy_dtype, public_type
from pyptx.runtime.memory.buffers import buffer_of


class Source(NamedTuple):
    value: object
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    element: object  # its type, as pyptx spells it
    device: px.Device | None  # None for the host

    def on(self, device: px.Device) -> px.Array:
        return px.asarray(self.value, device=device)


def source_of(value: object) -> Source | None:
    """None if it is no array. Lists of Python floats are f32, as everything about rays is."""
    if isinstance(value, list):
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
    if detach := getattr(value, "detach", None):  # a scene has no gradient
        value = detach()
    if isinstance(value, (type, np.generic)) or (buffer := buffer_of(value)) is None:
        return None
    element, shape, _ = buffer.layout
    return Source(value, shape, numpy_dtype(element), public_type(element), buffer.device)


def checked(
    name: str, value: object, shapes: Sequence[tuple[int | None, ...]], integers: bool = False
) -> Source:
    """An array of real numbers. In `shapes`, None stands for any length."""
    if isinstance(value, (tuple, int, float, np.number)):
        value = np.asarray(value)
    if isinstance(value, list) and not value:
        value = np.zeros([n or 0 for n in shapes[0]], np.int32)
    if (found := source_of(value)) is None:
        raise TypeError(f"{name} must be an array, not a {type(value).__name__}")
    is_real = found.dtype.kind in "iuf" or found.element is px.bf16
    if not is_real or (integers and found.dtype.kind not in "iu"):
        wanted = "integers" if integers else "real numbers"
        raise TypeError(f"{name} must be {wanted}, not {found.element!r}")
    if not any(_fits(found.shape, shape) for shape in shapes):
        wanted = " or ".join(str(shape).replace("None", "n") for shape in shapes)
        raise ValueError(f"the shape of {name} must be {wanted}, not {found.shape}")
    return found


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    if len(shape) != len(wanted):
        return False
    return all(n in (None, length) for length, n in zip(shape, wanted, strict=True))

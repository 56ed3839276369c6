"""What the layers share: checks, and views. Inside an op, every array is a px.Array."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from numpy.typing import NDArray

import pyptx as px
from pyptx import cuda, tile

Tensor: TypeAlias = Any  # an array of the caller's framework; they have no class in common
Tile: TypeAlias = NDArray[Any]  # in a kernel; NumPy's functions give no narrower type
DType: TypeAlias = Any  # such as `px.f32`

HALVES = px.f16, px.bf16
FACTORS = *HALVES, px.f32
FLOATS = *FACTORS, px.f64
INTEGERS = px.i8, px.i16, px.i32, px.i64, px.u8, px.u16, px.u32, px.u64
VECTOR_BYTES = 16
_THREADS, _CONVERTED = 256, 4096  # a block converts that many elements


class Checks(NamedTuple):
    """For one call of the function with this name."""

    name: str

    def fail(self, problem: str, hint: str, *arrays: px.Array | None) -> NoReturn:
        given = ", ".join(f"{x.dtype!r} of shape {x.shape}" for x in arrays if x is not None)
        raise px.LaunchError(f"{self.name}: {problem}" + (f" (got {given})" if given else ""), hint)

    def require(self, condition: object, problem: str, hint: str, *arrays: px.Array | None) -> None:
        if not condition:
            self.fail(problem, hint, *arrays)

    def types(self, allowed: Sequence[DType], **arrays: px.Array | None) -> None:
        for name, array in arrays.items():
            if array is not None and not isinstance(array, px.Array):
                self.fail(f"`{name}` cannot be a {type(array).__name__}", "pass an array")
            if array is not None and array.dtype not in allowed:
                names = ", ".join(x.__name__ for x in allowed)
                self.fail(f"the type of `{name}` must be one of {names}", "convert it", array)

    def same_type(self, allowed: Sequence[DType], **arrays: px.Array | None) -> None:
        self.types(allowed, **arrays)
        is_one = len({x.dtype for x in arrays.values() if x is not None}) == 1
        self.require(is_one, "the types differ", "convert them to one", *arrays.values())

    def lacks(self, **is_used: object) -> None:
        """Arguments that PyTorch has, and this has not."""
        for name, flag in is_used.items():
            self.require(not flag, f"`{name}` is not supported", "leave it at its default")


def autocast_type(array: Tensor) -> DType | None:
    """What PyTorch's autocast would convert it to."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(array, torch.Tensor)) or array.is_meta:
        return None
    is_converted = array.is_floating_point() and array.dtype != torch.float64
    if is_converted and torch.is_autocast_enabled(array.device.type):
        return torch.get_autocast_dtype(array.device.type)
    return None


def autocast(array: Tensor) -> Tensor:
    """For a layer that converts only some of its arguments."""
    dtype = autocast_type(array)
    return array if dtype is None else array.to(dtype)


def type_from(spelling: object) -> DType:
    return px.empty(0, spelling).dtype


def ceil_div(length: int, size: int) -> int:
    return (length + size - 1) // size


def round_up(length: int, size: int) -> int:
    return ceil_div(length, size) * size


def as_rows(array: px.Array, axes: int = 1) -> px.Array:
    """A matrix, whose rows are the last `axes` axes."""
    if array.ndim == 2 and axes == 1:
        return array
    first = array.ndim - axes
    shape = math.prod(array.shape[:first]), math.prod(array.shape[first:])
    return (array if array.is_contiguous else array.copy()).reshape(shape)


@px.kernel(max_threads=_THREADS)
def _convert(source: px.Array, out: px.Array) -> None:
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    start = px.block_idx.x * _CONVERTED
    tile.store(out, start, tile.load(source, start, _CONVERTED))


def converted(array: px.Array, dtype: DType) -> px.Array:
    """Autocast converts many small weights, so this launch overlaps with its neighbours."""
    if array.dtype == dtype or not array.is_contiguous:
        return px.asarray(array, dtype)
    out, size = px.empty(array.shape, dtype), array.size
    _convert[ceil_div(size, _CONVERTED), _THREADS](array.reshape(size), out.reshape(size))
    return out


def empty_with_vectors(shape: Sequence[int], dtype: DType) -> px.Array:
    """Its rows start at 16 bytes."""
    *outer, length = shape
    padded: px.Array = px.empty((*outer, round_up(length, VECTOR_BYTES // dtype.itemsize)), dtype)
    return padded[..., :length]  # type: ignore[no-any-return]


def with_vectors(array: px.Array) -> px.Array:
    """`array`, or a copy whose rows are adjacent items that start at 16 bytes."""
    *steps, step = array.strides
    is_aligned = array.address % VECTOR_BYTES == 0 and all(x % VECTOR_BYTES == 0 for x in steps)
    if is_aligned and step == array.itemsize:
        return array
    copy = empty_with_vectors(array.shape, array.dtype)
    copy[...] = array
    return copy

"""Matrices in shared memory, laid out as tensor cores and TMA want them.

A tile is stored as panels, each `swizzle` bytes wide and as high as the tile. Within a panel, bits
7 and up of an address are XORed onto bits 4 and up, which spreads a column over all the banks.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, overload

from pyptx.abi.types import ScalarType, part_count, scalar_type, u8, u32
from pyptx.errors import CompileError
from pyptx.lang import memory
from pyptx.lang.compile_time import Const
from pyptx.lang.internal import is_checked, is_known, require, shared_address, shared_at
from pyptx.lang.primitive import evaluated

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from pyptx import Array

CHUNK = 16  # bytes that a swizzle keeps together
_SWIZZLES = (128, 64, 32)
_PERIOD = 8  # rows after which a swizzle repeats
_TMA_ALIGN = 128
_TWIST_SHIFT = 3  # from bit 7 of an address to bit 4


@dataclass(frozen=True)
class SharedTile:
    """A matrix in shared memory. `tile[row, column]` reads or writes one element."""

    shape: Const[tuple[int, int]]
    dtype: Const[ScalarType]
    swizzle: Const[int]
    _is_transposed: Const[bool]  # the rest describe it as it is stored
    _pitch: Const[int]  # bytes in a panel's row
    _panel: Const[int]  # bytes in a panel
    _start: u32  # the address of its first row, in its first panel
    _left: u32  # bytes of that row that come before it

    @property
    def T(self) -> SharedTile:  # noqa: N802 (NumPy's name)
        """The same memory, with rows and columns exchanged."""
        return replace(self, shape=self.shape[::-1], _is_transposed=not self._is_transposed)

    @property
    def nbytes(self) -> int:
        """Its size, which is what a TMA copy of it reports to a barrier."""
        return int(self.shape[0] * self.shape[1] * self.dtype.itemsize)

    def part(self, shape: Const[tuple[int, int]], i: int = 0, j: int = 0) -> SharedTile:
        """Block `(i, j)` of this tile, cut into blocks of `shape`."""
        if self._is_transposed:
            return self.T.part(shape[::-1], j, i).T
        width = _part_width(self.shape, shape, self.dtype.itemsize, self._pitch)
        _require_inside(i, self.shape[0] // shape[0])
        _require_inside(j, self.shape[1] // shape[1])
        start = self._start + u32(i) * (shape[0] * self._pitch)
        left: int = self._left
        if width % self._pitch == 0:  # the part is made of whole panels
            start += u32(j) * (width // self._pitch * self._panel)
        else:
            panel, left = divmod(left + u32(j) * width, self._pitch)
            start += panel * self._panel
        return replace(self, shape=shape, _start=u32(start), _left=u32(left))

    def __getitem__(self, index: tuple[int, int]) -> Any:
        return self._element(*index)[()]

    def __setitem__(self, index: tuple[int, int], value: object) -> None:
        self._element(*index)[()] = value

    def _element(self, row: int, column: int) -> Array:
        """One element, as a 0-D array."""
        if is_checked():
            is_inside = 0 <= row < self.shape[0] and 0 <= column < self.shape[1]
            assert is_inside, f"index {(row, column)} is out of bounds for a tile of {self.shape}"
        element: Array = shared_at(self._address(row, column), (), self.dtype)
        return element

    def _stored(self) -> SharedTile:
        return self.T if self._is_transposed else self

    def _address(self, row: int, column: int) -> Any:
        if self._is_transposed:
            row, column = column, row
        panel, byte = divmod(self._left + u32(column) * self.dtype.itemsize, self._pitch)
        down = u32(row) * self._pitch
        return self._start + panel * self._panel + down + (byte ^ twist(down, self.swizzle))


def twist(address: int, swizzle: int) -> int:
    """What a swizzle XORs onto an address."""
    return (address >> _TWIST_SHIFT) & (swizzle - CHUNK) if swizzle else 0


@dataclass(frozen=True)
class Stages:
    """Several tiles of one shape. Its index may be a run-time value."""

    _count: Const[int]
    _stride: Const[int]
    _first: SharedTile

    def __len__(self) -> int:
        return self._count

    @property
    def T(self) -> Stages:  # noqa: N802
        """The same memory, with each tile transposed."""
        return replace(self, _first=self._first.T)

    def __getitem__(self, stage: int) -> SharedTile:
        _require_inside(stage, self._count)
        return replace(self._first, _start=u32(self._first._start + u32(stage) * self._stride))


def _require_inside(index: int, count: Const[int]) -> None:
    if is_known(index):
        require(0 <= index < count, f"there is no part {index} of {count}", "count from 0")
    elif is_checked():
        assert 0 <= index < count, f"there is no part {index} of {count}"


def require_tile(value: object, what: Const[str]) -> None:
    hint = "make one with px.tile.shared, and index it if it has stages"
    require(isinstance(value, SharedTile), f"{what} must be a shared tile", hint)


@evaluated
def _part_width(whole: tuple[int, int], part: tuple[int, int], itemsize: int, pitch: int) -> int:
    """The bytes in a row of the part."""
    is_pair = isinstance(part, tuple) and len(part) == 2
    if not is_pair or any(n <= 0 or m % n for m, n in zip(whole, part, strict=True)):
        raise CompileError(
            f"parts of {part} do not divide a tile of {whole}", "choose another shape"
        )
    width = int(part[1] * itemsize)
    fits_panels = width % pitch == 0 or pitch % width == 0
    if part[0] % _PERIOD or width % CHUNK or not fits_panels:
        raise CompileError(
            f"a part cannot be stored as {part[0]} rows of {width} bytes",
            f"use a multiple of {_PERIOD} rows, and of {CHUNK} bytes that divides {pitch} or is a "
            "multiple of it",
        )
    return width


@evaluated
def _layout(
    shape: tuple[int, ...], dtype: DTypeLike, swizzle: int | None
) -> tuple[ScalarType, int, int, int, int]:
    """The type, the swizzle, the pitch, the alignment and the bytes in a stage."""
    is_shape = isinstance(shape, tuple) and all(isinstance(n, int) and n > 0 for n in shape)
    if not (is_shape and len(shape) in (2, 3)):
        hint = "use (rows, columns) or (stages, rows, columns)"
        raise CompileError(f"a tile cannot have the shape {shape}", hint)
    scalar = scalar_type(dtype)
    if scalar is None or part_count(scalar) == 2:
        raise CompileError(f"a tile cannot hold {dtype!r}", "use a real type such as px.bf16")
    rows = shape[-2]
    width = shape[-1] * scalar.itemsize
    possible = [n for n in _SWIZZLES if width % n == 0 and rows % _PERIOD == 0]
    if width % CHUNK == 0:
        possible.append(0)
    if not possible or swizzle not in (None, *possible):
        raise CompileError(
            f"a tile of {rows} rows of {width} bytes cannot have `swizzle={swizzle}`",
            f"it is 128, 64 or 32 bytes, divides a row, and needs a multiple of {_PERIOD} rows; "
            f"with 0, a row is a multiple of {CHUNK} bytes",
        )
    swizzle = possible[0] if swizzle is None else swizzle
    align = max(_PERIOD * swizzle, _TMA_ALIGN)
    pitch = swizzle or width  # without a swizzle, the whole tile is one panel
    stage_bytes = math.ceil(rows * width / align) * align
    return scalar, swizzle, pitch, align, stage_bytes


@overload
def shared(shape: tuple[int, int], dtype: DTypeLike, swizzle: int | None = None) -> SharedTile: ...
@overload
def shared(shape: tuple[int, int, int], dtype: DTypeLike, swizzle: int | None = None) -> Stages: ...
def shared(
    shape: tuple[int, ...], dtype: DTypeLike, swizzle: int | None = None
) -> SharedTile | Stages:
    """An uninitialised tile of `(rows, columns)`, or `(stages, rows, columns)` for several.

    `swizzle` is 128, 64 or 32 bytes, by default the most that divides a row; 0 is plain C order.
    """
    scalar, swizzle, pitch, align, stride = _layout(shape, dtype, swizzle)
    stages = shape[0] if len(shape) == 3 else 1
    start = shared_address(memory.shared(stages * stride, u8, align))
    rows, columns = shape[-2:]
    first = SharedTile(
        (rows, columns),
        scalar,
        swizzle,
        _is_transposed=False,
        _pitch=pitch,
        _panel=rows * pitch,
        _start=start,
        _left=u32(0),
    )
    return Stages(stages, stride, first) if len(shape) == 3 else first

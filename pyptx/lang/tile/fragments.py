"""Matrices in the registers of a warp or a warpgroup, laid out as tensor cores want them.

Of each block of 16 by 8, lane `4 * g + t` has columns `2 * t` and `2 * t + 1` of rows `g`, `g + 8`.
A thread's values run through the blocks from left to right, and then downwards. The four warps of
a warpgroup take turns at 16 rows each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from pyptx.abi.types import ScalarType, bf16, f16, f32, u32
from pyptx.errors import CompileError
from pyptx.lang import warp
from pyptx.lang.compile_time import Const
from pyptx.lang.cuda.asm import asm, inout
from pyptx.lang.cuda.packed import pack_pairs
from pyptx.lang.extremes import associative
from pyptx.lang.internal import has_ptx, require
from pyptx.lang.primitive import evaluated
from pyptx.lang.threads import lane_id, warp_id

T = TypeVar("T")
Shape: TypeAlias = tuple[int, int]

BLOCK_ROWS, BLOCK_COLUMNS = 16, 8
_LANES_IN_ROW = 4
_WARP_SIZE = 32
_WARPGROUP_WARPS = 4
_MAX_VALUES = 256  # for a thread


@dataclass(frozen=True)
class Operand:
    """A factor of a matrix product, packed in registers. `role` is "a" (left) or "b" (right)."""

    shape: Const[Shape]
    dtype: Const[ScalarType]
    role: Const[str]
    warps: Const[int]
    _words: tuple[u32, ...]  # for each 16 rows (of b, columns) and each 32 bytes of depth, four


@dataclass(frozen=True)
class Accumulator:
    """A matrix that `warps` warps hold between them. All their threads must use it alike."""

    shape: Const[Shape]
    warps: Const[int]
    _values: list[Any]
    _is_idle: list[bool]  # a constant True, unless a wgmma may be writing it

    @property
    def values(self) -> tuple[Any, ...]:
        """This thread's elements."""
        hint = "call px.cuda.wgmma_wait(accumulator) first"
        require(self._is_idle[0], "a wgmma may still be writing this accumulator", hint)
        return tuple(self._values)

    @property
    def positions(self) -> tuple[tuple[int, int], ...]:
        """The row and the column of each of `values`."""
        top, left = self._origin()
        return tuple([(top + i, left + j) for i, j in offsets(self.shape, self.warps)])

    @property
    def rows(self) -> tuple[int, ...]:
        """The rows that this thread has part of."""
        top = self._origin()[0]
        return tuple([top + i for i in _row_offsets(self.shape, self.warps)])

    def like(self, values: Sequence[object]) -> Accumulator:
        """An accumulator of this shape, in which this thread has `values`."""
        count = len(self._values)
        require(len(values) == count, f"each thread has {count} values", "give one for each")
        return Accumulator(self.shape, self.warps, list(values), [True])

    def map(self, function: Callable[[Any, int, int], object]) -> Accumulator:
        """`function(value, row, column)` of each element."""
        top, left = self._origin()
        pairs = zip(self.values, offsets(self.shape, self.warps), strict=True)
        return self.like([function(x, top + i, left + j) for x, (i, j) in pairs])

    def map_rows(self, function: Callable[[Any, T], object], for_rows: Sequence[T]) -> Accumulator:
        """`function(value, item)` of each element. `for_rows` has an item for each of `rows`."""
        count = len(_row_offsets(self.shape, self.warps))
        require(len(for_rows) == count, f"each thread has {count} rows", "give one item for each")
        pairs = zip(self.values, _row_numbers(self.shape, self.warps), strict=True)
        return self.like([function(x, for_rows[i]) for x, i in pairs])

    def reduce_rows(
        self, op: Callable[[Any, Any], Any], whole: Const[bool] = True
    ) -> tuple[Any, ...]:
        """For each of `rows`, its elements combined in any order.

        With `whole=False`, only this thread's are; `px.tile.across_row` combines those results.
        """
        op = associative(op)
        values = self.values
        results = []
        for places in row_places(self.shape, self.warps):
            # Two chains, so that one operation need not wait for the one before.
            even, odd = values[places[0]], values[places[0] + 1]
            for i in places[1:]:
                even, odd = op(even, values[i]), op(odd, values[i + 1])
            own = op(even, odd)
            results.append(across_row(own, op) if whole else own)
        return tuple(results)

    def part(self, shape: Const[Shape], i: Const[int], j: Const[int]) -> Accumulator:
        """A copy of block `(i, j)` of this matrix, cut into blocks of `shape`."""
        values = self.values
        chosen = [values[k] for k in _part_places(self.shape, self.warps, shape, i, j)]
        return Accumulator(shape, self.warps, chosen, [True])

    def add_part(self, part: Accumulator, i: Const[int] = 0, j: Const[int] = 0) -> None:
        """Add `part` to block `(i, j)`, in place."""
        require(part.warps == self.warps, "the accumulators' `warps` differ", "make them alike")
        values = self.values
        places = _part_places(self.shape, self.warps, part.shape, i, j)
        for k, x in zip(places, part.values, strict=True):
            self._values[k] = values[k] + x

    def operand(self, dtype: ScalarType) -> Operand:
        """This matrix, rounded to f16 or bf16, as the left factor of another product."""
        return Operand(self.shape, dtype, "a", self.warps, self._packed(dtype))

    def _packed(self, dtype: ScalarType) -> tuple[u32, ...]:
        require(dtype in (f16, bf16), f"this needs f16 or bf16, not {dtype}", "use one of those")
        require(self.shape[1] % 16 == 0, "this needs a multiple of 16 columns", "widen the matrix")
        return tuple(pack_pairs(dtype, self.values))

    def _origin(self) -> tuple[int, int]:
        """The row and the column of this thread's first value."""
        row = lane_id() // _LANES_IN_ROW + first_row(self.warps)
        column = lane_id() % _LANES_IN_ROW * 2
        return row, column


def first_row(warps: Const[int]) -> int:
    """Where this warp's 16 rows start."""
    return warp_id() % _WARPGROUP_WARPS * BLOCK_ROWS if warps > 1 else 0


def across_row(value: T, op: Callable[[T, T], T]) -> T:
    """`value`, combined over the four lanes that share a row of an accumulator."""
    op = associative(op)
    value = op(value, warp.shuffle_xor(value, 1))
    return op(value, warp.shuffle_xor(value, 2))


def zeros(shape: Const[Shape], warps: Const[int] = 1, dtype: type = f32) -> Accumulator:
    """An accumulator for one warp and `mma`, or for `warps=4` and `wgmma`."""
    values = [dtype(0)] * len(offsets(shape, warps))
    if warps == _WARPGROUP_WARPS and has_ptx():
        # Hide that they are zeros. LLVM would set them again on the path around a loop of wgmma,
        # and ptxas, seeing that before the last wait, would serialise the whole loop.
        values[:] = asm("", inout(values))
    return Accumulator(shape, warps, values, [True])


def require_accumulator(value: object) -> None:
    require(isinstance(value, Accumulator), "this needs an accumulator", "use px.tile.zeros")


@evaluated
def offsets(shape: Shape, warps: int) -> tuple[tuple[int, int], ...]:
    """Where a thread's values lie, from its first."""
    if warps not in (1, _WARPGROUP_WARPS):
        hint = "use 1 for mma, or 4 for wgmma; a block's tile is px.tile.full(shape, 0, dtype)"
        raise CompileError(f"`warps` cannot be {warps!r}", hint)
    rows_at_once = BLOCK_ROWS * warps
    is_pair = isinstance(shape, tuple) and len(shape) == 2 and all(type(n) is int for n in shape)
    if not is_pair or min(shape) <= 0 or shape[0] % rows_at_once or shape[1] % BLOCK_COLUMNS:
        hint = f"use a multiple of {rows_at_once} rows, and of {BLOCK_COLUMNS} columns"
        raise CompileError(f"an accumulator cannot have the shape {shape}", hint)
    if shape[0] * shape[1] > _MAX_VALUES * _WARP_SIZE * warps:
        hint = "a thread has at most 255 registers: spread the matrix over more warps"
        raise CompileError(f"an accumulator of {shape} is too large", hint)
    return tuple(
        (top + i, left + j)
        for top in range(0, shape[0], rows_at_once)
        for left in range(0, shape[1], BLOCK_COLUMNS)
        for i in (0, BLOCK_ROWS // 2)
        for j in (0, 1)
    )


@evaluated
def _row_offsets(shape: Shape, warps: int) -> tuple[int, ...]:
    """A thread's rows, from its first."""
    return tuple(dict.fromkeys(row for row, _ in offsets(shape, warps)))


@evaluated
def _row_numbers(shape: Shape, warps: int) -> tuple[int, ...]:
    """For each of a thread's values, which of its rows has it."""
    rows = _row_offsets(shape, warps)
    return tuple(rows.index(row) for row, _ in offsets(shape, warps))


@evaluated
def row_places(shape: Shape, warps: int) -> tuple[tuple[int, ...], ...]:
    """For each row, where its pairs of values start."""
    numbers = _row_numbers(shape, warps)
    return tuple(
        tuple(i for i in range(0, len(numbers), 2) if numbers[i] == row)
        for row in range(max(numbers) + 1)
    )


@evaluated
def _part_places(whole: Shape, warps: int, shape: Shape, i: int, j: int) -> tuple[int, ...]:
    """Which of a thread's values lie in block `(i, j)`."""
    places = {offset: k for k, offset in enumerate(offsets(whole, warps))}
    wanted = [(i * shape[0] + row, j * shape[1] + column) for row, column in offsets(shape, warps)]
    if not places.keys() >= set(wanted):
        problem = f"an accumulator of {whole} has no block {(i, j)} of {shape}"
        raise CompileError(problem, "count from 0")
    return tuple(places[offset] for offset in wanted)

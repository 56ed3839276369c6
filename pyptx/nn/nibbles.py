"""A few rows times weights of 4 bits, which go from memory straight into `mma`'s registers.

A sum may take its terms in any order. So each lane loads adjacent bytes of the weights, wherever
the instruction's own layout would have put them, and a first launch arranges the inputs to match.
"""

from __future__ import annotations

from typing import NamedTuple

import pyptx as px
from pyptx import cuda, tile
from pyptx.nn.support import DType, ceil_div

WARPS, _LANES = 4, 32
_SIDE = 16  # of the matrices that `mma` takes; a lane has parts of two rows, half as far apart
_LOW_NIBBLES = 0x000F_000F
_RUN = 4  # words that a lane loads at once
_SUMS = 512  # that a warp keeps
_EARLY_BYTES = 16 << 20  # of the weights, asked for while the inputs are being arranged
TURN = 256


class Plan(NamedTuple):
    rows: int  # 8, or a multiple of 16
    group: int
    dtype: DType

    @property
    def outputs(self) -> int:
        """For a warp."""
        return max(_SUMS // max(self.rows, _SIDE), _SIDE)


def _as_pair(word: int, dtype: DType) -> px.u32:
    """The low nibbles of bytes 0 and 2, less 8. From `base` on, a float's last bits count ones."""
    base = 1024 if dtype == px.f16 else 128
    biased = cuda.Packed(dtype, px.u32(word & _LOW_NIBBLES | cuda.pack(dtype, base, base).bits))
    return (biased - cuda.pack(dtype, base + 8, base + 8)).bits


def _weights(upper: tuple[px.u32, ...], lower: tuple[px.u32, ...], dtype: DType) -> tile.Operand:
    words = [
        _as_pair(word >> shift, dtype)
        for pair in zip(upper, lower, strict=True)
        for half in (0, 4)
        for shift in (half, half + 8)
        for word in pair
    ]
    return tile.Operand((_SIDE, 4 * len(words)), dtype, "a", 1, tuple(words))


@px.kernel(wraparound=False)
def _arrange(x: px.Array, out: px.Array, group: px.Const[int]) -> None:
    """`out` is (groups, eights of rows, a lane's words of weights, lanes, 8).

    A lane's eight inputs are those of one word, in the order of `_weights`.
    """
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    number, (eight, word) = px.block_idx.x, divmod(px.block_idx.y, out.shape[2])
    row, place = divmod(px.thread_idx.x, 4)
    first = number * group + 4 * (place * out.shape[2] + word)
    own = x[min(8 * eight + row, len(x) - 1), first:]
    inputs = [own[half + k] for half in (0, group // 2) for k in (0, 2, 1, 3)]
    px.store(out, (number, eight, word, px.thread_idx.x, 0), tuple(inputs), aligned=True)


def _inputs(arranged: px.Array, number: int, plan: Plan) -> tile.Operand:
    def words_of(eight: int, word: int) -> tuple[px.u32, ...]:
        index = number, min(eight, plan.rows // 8 - 1), word, px.lane_id(), 0
        found: tuple[px.u32, ...] = px.load(arranged, index, _RUN, aligned=True)
        return found

    words = [
        own[k + i]
        for eight in range(0, plan.rows // 8, 2)
        for word in range(plan.group // 32)
        for both in [(words_of(eight, word), words_of(eight + 1, word))]
        for k in (0, 2)
        for own in both
        for i in (0, 1)
    ]
    return tile.Operand((plan.group, plan.rows), plan.dtype, "b", 1, tuple(words))


def _load_words(values: px.Array, row: int, first: int, count: int) -> tuple[px.u32, ...]:
    if count < _RUN:
        return tuple(px.load(values, (row, first), count, aligned=True))
    starts = px.unroll(range(0, count, _RUN))
    return tuple([x for i in starts for x in cuda.load_once(values, (row, first + i))])


@px.kernel(max_threads=WARPS * _LANES, min_blocks=4, wraparound=False)
def _multiply(
    arranged: px.Array,
    values: px.Array,
    scales: px.Array,
    sums: px.Array,
    early: int,
    plan: px.Const[Plan],
) -> None:
    """A warp computes a transposed tile of `sums[share]`. Both factors are seen as words."""
    share, groups, count = px.block_idx.y, scales.shape[1], plan.group // 32
    first = (px.block_idx.x * WARPS + px.warp_id()) * plan.outputs
    start, end = share * groups // px.grid_dim.y, (share + 1) * groups // px.grid_dim.y
    if px.lane_id() < min(plan.outputs, len(values) - first):
        words = min(early, 4 * count * (end - start))
        cuda.prefetch(values, (first + px.lane_id(), 4 * count * start), words)
        cuda.prefetch(scales, (first + px.lane_id(), start))
    cuda.wait_for_last_launch()

    row, place = divmod(px.lane_id(), 4)
    # Past the last row, that is taken again; those results are dropped.
    tops = [min(first + row + i, len(values) - 1) for i in range(0, plan.outputs, _SIDE // 2)]
    total = tile.zeros((plan.outputs, plan.rows))

    def take(numbers: list[int]) -> None:
        """All their loads come first."""
        words = [
            [_load_words(values, i, (4 * k + place) * count, count) for k in numbers] for i in tops
        ]
        steps = [[px.f32(scales[i, k]) for i in tops] for k in numbers]
        for k in px.unroll(range(len(numbers))):
            inputs = _inputs(arranged, numbers[k], plan)
            for i in px.unroll(range(0, len(tops), 2)):
                product = tile.zeros((_SIDE, plan.rows))
                cuda.mma(product, _weights(words[i][k], words[i + 1][k], plan.dtype), inputs)
                total.add_part(product.map_rows(lambda a, b: a * b, steps[k][i : i + 2]), i // 2)

    at_once = max(TURN // plan.group, 1)
    whole = start + (end - start) // at_once * at_once
    for number in px.unroll(range(start, whole, at_once), by=1):
        take([number + k for k in range(at_once)])
    for number in px.unroll(range(whole, end), by=1):
        take([number])
    cuda.start_next_launch()
    tile.store(sums[share].T, (first, 0), total)


def blocks_for(outputs: int, plan: Plan) -> int:
    return ceil_div(outputs, WARPS * plan.outputs)


def launch(x: px.Array, values: px.Array, scales: px.Array, sums: px.Array, plan: Plan) -> None:
    """`sums` is (shares, rows, outputs). The rows of `values` start at 16 bytes."""
    shares, _, outputs = sums.shape
    shape = scales.shape[1], plan.rows // 8, plan.group // 32
    arranged = px.empty((*shape, _LANES, 8), x.dtype)
    _arrange[(shape[0], shape[1] * shape[2]), _LANES](x, arranged, plan.group)
    early = _EARLY_BYTES // (4 * outputs * shares)
    launch = _multiply[(blocks_for(outputs, plan), shares), WARPS * _LANES]
    launch(arranged.view(px.u32), values.view(px.u32), scales, sums, early, plan)

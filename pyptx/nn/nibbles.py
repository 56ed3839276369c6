"""A few rows times weights of 4 bits, which go from memory straight into `mma`'s registers.

A sum may take its terms in any order. So each lane loads adjacent bytes of the weights, and the
inputs that belong to those, wherever the instruction's own layout would have put them.
"""

from __future__ import annotations

import pyptx as px
from pyptx import cuda, tile
from pyptx.nn.support import DType

THREADS = 128
_SIDE = 16  # of the matrices that `mma` takes; a lane has parts of two rows, half as far apart
_LOW_NIBBLES = 0x000F_000F


def _load_words(words: px.Array, row: int, first: int, count: int) -> list[px.u32]:
    """Past the last row, it gives that again; those results are dropped."""
    row, width = min(row, len(words) - 1), min(count, 4)
    starts = px.unroll(range(0, count, width))
    return [x for i in starts for x in px.load(words, (row, first + i), width, aligned=True)]


def _as_pair(word: int, dtype: DType) -> px.u32:
    """The low nibbles of bytes 0 and 2, less 8. From `base` on, a float's last bits count ones."""
    base = 1024 if dtype == px.f16 else 128
    biased = cuda.Packed(dtype, px.u32(word & _LOW_NIBBLES | cuda.pack(dtype, base, base).bits))
    return (biased - cuda.pack(dtype, base + 8, base + 8)).bits


def _weights(upper: list[px.u32], lower: list[px.u32], dtype: DType) -> tile.Operand:
    words = [
        _as_pair(word >> shift, dtype)
        for half in (0, 4)
        for pair in zip(upper, lower, strict=True)
        for shift in (half, half + 8)
        for word in pair
    ]
    return tile.Operand((_SIDE, 4 * len(words)), dtype, "a", 1, tuple(words))


def _inputs(x: px.Array, first: int, rows: int, group: int, dtype: DType) -> tile.Operand:
    """In the order of `_weights`: of each four, the even two and then the odd two."""
    row, place = divmod(px.lane_id(), 4)
    count, words = group // 16, []
    for top in px.unroll(range(0, rows, _SIDE)):
        for half in px.unroll((0, group // 4)):
            start = first + half + place * count
            both = [_load_words(x, top + row + i, start, count) for i in (0, _SIDE // 2)]
            for k in px.unroll(range(0, count, 2)):
                for own in px.unroll(both):
                    words.append(px.u32(own[k] & 0xFFFF | own[k + 1] << 16))
                    words.append(px.u32(own[k] >> 16 | own[k + 1] & 0xFFFF_0000))
    return tile.Operand((group, rows), dtype, "b", 1, tuple(words))


@px.kernel(max_threads=THREADS, wraparound=False)
def multiply(
    x: px.Array,
    values: px.Array,
    scales: px.Array,
    sums: px.Array,
    dtype: px.Const[DType],
    shape: px.Const[tuple[int, int, int]],
) -> None:
    """A warp computes a transposed tile of `sums[share]`. `x` and `values` are seen as words."""
    (outputs, rows, group), share, groups = shape, px.block_idx.y, scales.shape[1]
    first = (px.block_idx.x * (THREADS // 32) + px.warp_id()) * outputs
    row, place = divmod(px.lane_id(), 4)
    count, tops = group // 32, [first + row + i for i in range(0, outputs, _SIDE // 2)]
    total, each = tile.zeros((outputs, rows)), -(-groups // len(sums))
    for number in range(share * each, min((share + 1) * each, groups)):
        words = [_load_words(values, top, (4 * number + place) * count, count) for top in tops]
        steps = [px.f32(scales[min(top, len(scales) - 1), number]) for top in tops]
        inputs = _inputs(x, number * (group // 2), rows, group, dtype)
        for i in px.unroll(range(0, len(tops), 2)):
            product = tile.zeros((_SIDE, rows))
            cuda.mma(product, _weights(words[i], words[i + 1], dtype), inputs)
            total.add_part(product.map_rows(lambda a, b: a * b, steps[i : i + 2]), i // 2)
    tile.store(sums[share].T, (first, 0), total)

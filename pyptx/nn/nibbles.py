"""A few rows times weights of 4 bits, which are unpacked in `mma`'s registers.

A sum may take its terms in any order. So each lane loads adjacent bytes of the weights, wherever
the instruction's own layout would have put them, and a first launch arranges the inputs to match.
"""

from __future__ import annotations

from typing import NamedTuple

import pyptx as px
from pyptx import cuda, tile
from pyptx.nn import machine
from pyptx.nn.support import DType, ceil_div

_WARPS, _LANES = 4, 32
_THREADS = _WARPS * _LANES
_SIDE = 16  # of the matrices that `mma` takes; a lane has parts of two rows, half as far apart
_LOW_NIBBLES = 0x000F_000F
_RUN = 4  # words that a lane loads at once
_SUMS = 512  # that a warp keeps
_LEAST_STEPS = 2  # of a share
_RING_BYTES = 72 << 10


class Plan(NamedTuple):
    rows: int  # 8, or a multiple of 16
    group: int
    dtype: DType

    @property
    def outputs(self) -> int:
        """For a warp."""
        return max(_SUMS // max(self.rows, _SIDE), _SIDE)

    @property
    def depth(self) -> int:
        """Of a step."""
        return max(self.group, 256 if self.rows <= _SIDE else 128)

    @property
    def groups(self) -> int:
        return self.depth // self.group

    @property
    def stage_bytes(self) -> int:
        return self.depth * (_WARPS * self.outputs // 2 + self.rows * 2)

    @property
    def stages(self) -> int:
        return max(_RING_BYTES // self.stage_bytes, 2)


def _as_pair(word: int, dtype: DType) -> px.u32:
    """The low nibbles of bytes 0 and 2, less 8. From `base` on, a float's last bits count ones."""
    base = 1024 if dtype == px.f16 else 128
    exponents = px.u32(0x6400_6400 if dtype == px.f16 else 0x4300_4300)
    bits = px.u32(word & _LOW_NIBBLES | exponents)
    if px.target.kind == "cuda":  # left to itself, the driver takes two instructions
        operands = px.u32(word), _LOW_NIBBLES, exponents
        bits = px.asm("lop3.b32 $0, $1, $2, $3, 0xea;", *operands, returns=px.u32, pure=True)
    return (cuda.Packed(dtype, bits) - cuda.pack(dtype, base + 8, base + 8)).bits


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
    own, inputs = x[min(8 * eight + row, len(x) - 1)], [x.dtype(0)] * 8
    if first < len(own):
        inputs = [own[first + half + k] for half in (0, group // 2) for k in (0, 2, 1, 3)]
    px.store(out, (number, eight, word, px.thread_idx.x, 0), tuple(inputs), aligned=True)


def _inputs(arranged: px.Array, plan: Plan) -> tile.Operand:
    """Of one group."""

    def words_of(eight: int, word: int) -> tuple[px.u32, ...]:
        index = min(eight, plan.rows // 8 - 1), word, px.lane_id(), 0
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


@px.kernel(max_threads=_THREADS, wraparound=False)
def _multiply(
    arranged: px.Array,
    values: px.Array,
    scales: px.Array,
    sums: px.Array,
    plan: px.Const[Plan],
) -> None:
    """A warp computes a transposed tile of `sums[share]`. Both factors are seen as words.

    A step takes a few groups. Both factors wait in a ring in shared memory, where each thread has
    its own weights. Of the scales, a lane loads one row's a step ahead, and shuffles pass them on.
    """
    groups, count, share = scales.shape[1], plan.group // 32, px.block_idx.y  # a lane's words
    first, steps = (px.block_idx.x * _WARPS + px.warp_id()) * plan.outputs, len(arranged)
    start, end = (i * steps // px.grid_dim.y for i in (share, share + 1))
    # Past the last row, that is taken again; those results are dropped.
    own_row = min(first + px.lane_id() % plan.outputs, len(values) - 1)
    cuda.wait_for_last_launch()

    (row, place), width = divmod(px.lane_id(), 4), min(count, _RUN)
    tops = [min(first + row + i, len(values) - 1) for i in range(0, plan.outputs, _SIDE // 2)]
    shape = plan.stages, plan.groups, len(tops), count // width, _THREADS, width
    weights = px.shared(shape, px.u32)
    inputs = px.shared((plan.stages, plan.depth * plan.rows // 2), px.u32)

    def fetch(step: int, stage: int) -> None:
        if step < end:
            for i, k, j in px.unroll(_each(len(tops), plan.groups, count // width)):
                number = min(step * plan.groups + k, groups - 1)  # beyond, the inputs are zeros
                source = tops[i], (4 * number + place) * count + j * width
                cuda.cp_async(weights, (stage, k, i, j, px.thread_idx.x, 0), values, source, width)
            for i in px.unroll(range(0, inputs.shape[1], _THREADS * _RUN)):
                at = i + px.thread_idx.x * _RUN
                cuda.cp_async(inputs, (stage, at), arranged, (step, at), _RUN)
        cuda.cp_async_commit()  # even an empty group, so that the wait below counts steps

    def scales_for(step: int) -> list[px.f32]:
        numbers = [min(step * plan.groups + k, groups - 1) for k in range(plan.groups)]
        return [scales[own_row, number] for number in numbers]

    def words_of(stage: int, k: int, i: int) -> tuple[px.u32, ...]:
        runs = [weights[stage, k, i, j, px.thread_idx.x] for j in range(count // width)]
        return tuple([x for run in runs for x in px.load(run, 0, width, aligned=True)])

    total, coming = tile.zeros((plan.outputs, plan.rows)), scales_for(start)
    for stage in px.unroll(range(plan.stages - 1), by=1):
        fetch(start + stage, stage)
    stage, free = 0, plan.stages - 1
    for step in px.unroll(range(start, end), by=1):
        # Loads return in their order, so these must not queue up behind the next copies.
        own, coming = [px.f32(x) for x in coming], scales_for(step + 1)
        cuda.cp_async_wait(pending=plan.stages - 2)
        px.sync_threads()  # all are now done with the step before
        fetch(step + plan.stages - 1, free)
        by_group = inputs[stage].reshape(plan.groups, plan.rows // 8, count, _LANES, _RUN)
        factors = [[px.warp.shuffle(x, row + 8 * j) for j in range(len(tops))] for x in own]
        for k in px.unroll(range(plan.groups)):
            right = _inputs(by_group[k], plan)
            for i in px.unroll(range(0, len(tops), 2)):
                left = _weights(words_of(stage, k, i), words_of(stage, k, i + 1), plan.dtype)
                cuda.mma(product := tile.zeros((_SIDE, plan.rows)), left, right)
                total.add_part(product.map_rows(lambda a, b: a * b, factors[k][i : i + 2]), i // 2)
        free, stage = stage, stage + 1 if stage < plan.stages - 1 else 0
    cuda.start_next_launch()
    tile.store(sums[share].T, (first, 0), total)


def _each(rows: int, groups: int, runs: int) -> list[tuple[int, int, int]]:
    return [(i, k, j) for i in range(rows) for k in range(groups) for j in range(runs)]


def shares_of_product(x: px.Array, values: px.Array, scales: px.Array, plan: Plan) -> px.Array:
    """Of shape (shares, rows, outputs). The rows of `values` start at 16 bytes."""
    (outputs, groups), about = scales.shape, machine.current()
    steps, blocks = ceil_div(groups, plan.groups), ceil_div(outputs, _WARPS * plan.outputs)
    resident = about.processors * max(about.shared_bytes // (plan.stages * plan.stage_bytes), 1)
    shares = max(min(resident // blocks, steps // _LEAST_STEPS), 1)
    shape = steps * plan.groups, plan.rows // 8, plan.group // 32
    arranged = px.empty((*shape, _LANES, 8), x.dtype)
    _arrange[(shape[0], shape[1] * shape[2]), _LANES](x, arranged, plan.group)
    sums = px.empty((shares, x.shape[0], outputs), px.f32)
    words = arranged.reshape(steps, -1).view(px.u32), values.view(px.u32)
    _multiply[(blocks, shares), _THREADS](*words, scales, sums, plan)
    return sums

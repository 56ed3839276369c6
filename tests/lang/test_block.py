"""Barriers, shared memory and block-wide operations."""

import operator
from typing import NamedTuple

import numpy as np
import pytest
from support import costly

import pyptx as px


def test_every_coordinate(device):
    @px.kernel
    def where(out):
        t, b, g = px.thread_idx, px.block_idx, px.global_idx
        sizes = px.block_dim.y, px.grid_dim.z, px.global_dim.x
        out[g.z, g.y, g.x] = (t.x, t.y, t.z, b.x, b.y, b.z, px.lane_id(), px.warp_id(), *sizes)

    where[(2, 3, 2), (5, 4, 3)](out := np.zeros((6, 12, 10, 11), np.int32))
    for z, y, x in np.ndindex(6, 12, 10):
        warp, lane = divmod(x % 5 + 5 * (y % 4) + 20 * (z % 3), 32)
        assert out[z, y, x].tolist() == [
            x % 5,
            y % 4,
            z % 3,
            x // 5,
            y // 4,
            z // 3,
            lane,
            warp,
            4,
            2,
            10,
        ]


@pytest.mark.webgpu_needs("f64")
def test_grid_range_covers_each_index_once(device):
    @px.kernel
    def count(a):
        for i in px.grid_range(len(a)):
            a[i] += 1

    count[3, 50](a := np.zeros(1001))
    assert (a == 1).all()


@pytest.mark.webgpu_needs("long loops")
@pytest.mark.parametrize("skip", [False, True])
def test_all_threads_wait_for_one_that_loops_long(device, skip):
    @px.kernel
    def run(out, n, skip: px.Const):
        box = px.shared(1, px.i64)
        for turn in range(3):
            if px.thread_idx.x == 37:
                total = turn
                for i in range(n):
                    if skip and i % 3 == 0:
                        continue
                    total = (total * 31 + i) % 1000003
                box[0] = total
            px.sync_threads()
            seen = box[0]
            px.sync_threads()
            if skip and (px.thread_idx.x + turn) % 2:
                continue
            out[px.thread_idx.x] += seen

    run[1, 96](out := np.zeros(96, np.int64), 20000, skip)
    totals = [0, 1, 2]
    for i in range(20000):
        totals = totals if skip and i % 3 == 0 else [(t * 31 + i) % 1000003 for t in totals]
    assert out.tolist() == [
        sum(t for k, t in enumerate(totals) if not (skip and (i + k) % 2)) for i in range(96)
    ]


def test_a_barrier_makes_global_writes_visible(device):
    @px.kernel
    def rotate(a):
        i = px.thread_idx.x
        for _ in range(5):
            value = a[i - 1]
            px.sync_threads()
            a[i] = value
            px.sync_threads()

    rotate[1, 100](a := np.arange(100))
    np.testing.assert_array_equal(a, np.roll(np.arange(100), 5))


@pytest.mark.parametrize(
    "dynamic",
    [
        pytest.param(n, marks=pytest.mark.webgpu_needs(shared_bytes=64 + n))
        for n in (0, 49152, 100000)
    ],
)
def test_static_and_dynamic_shared_memory_together(device, dynamic):
    @px.kernel
    def run(out):
        fixed, rest = px.shared(16, px.i32), px.dynamic_shared(px.i32)
        t = px.thread_idx.x
        fixed[t] = -t
        for i in range(t, len(rest), 16):
            rest[i] = i
        px.sync_threads()
        out[t] = fixed[15 - t], len(rest), sum(rest[t::16])

    run.launch(out := np.zeros((16, 3), np.int64), grid=1, block=16, shared=dynamic)
    assert out.tolist() == [
        [t - 15, dynamic // 4, sum(range(t, dynamic // 4, 16))] for t in range(16)
    ]


@pytest.mark.webgpu_needs("f64", shared_bytes=60080)
def test_static_shared_memory_past_48_kib(device):
    @px.kernel
    def run(out):
        big, extra = px.shared((100, 150), px.f32), px.dynamic_shared(px.f64, (2, 4), offset=16)
        t = px.thread_idx.x
        big[99 - t, -1], extra[1, t] = t, 10 * t
        px.sync_threads()
        out[t] = big[96 + t, 149] + extra[1, 3 - t] + len(px.dynamic_shared(px.u8))

    run.launch(out := np.zeros(4), grid=1, block=4, shared=80)
    assert out.tolist() == [113, 102, 91, 80]


class Affine(NamedTuple):
    """Composition is associative but does not commute."""

    scale: px.u32
    shift: px.u32

    def then(self, other):
        return Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


def compose(rows):
    scale, shift, prefixes = 1, 0, []
    for a, b in rows.tolist():
        scale, shift = scale * a % 2**32, (shift * a + b) % 2**32
        prefixes.append([scale, shift])
    return prefixes


SLOW_IN_SOFTWARE = pytest.mark.webgpu_needs("hardware")  # it is compiled for each block size


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("group", [costly(px.warp, on=["webgpu"]), px.block], ids=["warp", "block"])
@pytest.mark.parametrize(
    "threads", [45, *(pytest.param(n, marks=SLOW_IN_SOFTWARE) for n in (1, 32, 200))]
)
@pytest.mark.parametrize("leavers", [costly(0, on=["webgpu"]), 0.3, costly(0.97, on=["webgpu"])])
def test_reductions_and_scans(device, group, threads, leavers):
    @px.kernel
    def run(stays, pairs, out):
        i = px.thread_idx.x
        if not stays[i]:
            return
        x, step = int(pairs[i, 0]), Affine(pairs[i, 0], pairs[i, 1])
        totals = (
            group.sum(x),
            group.min(x),
            group.max(x * 0.5) * 2,
            group.any(x > 900),
            group.all(x > 9),
        )
        scans = group.scan(x), group.scan(x, exclusive=True), group.scan(x, operator.xor, initial=5)
        out[i] = (
            *totals,
            *scans,
            *group.reduce(step, Affine.then),
            *group.scan(step, op=Affine.then),
        )

    rng = np.random.default_rng(threads)
    stays, pairs = (
        rng.random(threads) >= leavers,
        rng.integers(1000, size=(threads, 2), dtype=np.uint32) | 1,
    )
    run[1, threads](stays, pairs, out := np.zeros((threads, 12), np.int64))
    for first in range(0, threads, size := 32 if group is px.warp else threads):
        members = first + np.flatnonzero(stays[first : first + size])
        x, prefixes = pairs[members, 0].astype(int), compose(pairs[members])
        for k, i in enumerate(members):
            totals = [x.sum(), x.min(), x.max(), (x > 900).any(), (x > 9).all()]
            scans = [x[: k + 1].sum(), x[:k].sum(), 5 ^ np.bitwise_xor.reduce(x[: k + 1])]
            assert out[i].tolist() == totals + scans + prefixes[-1] + prefixes[k]

from dataclasses import dataclass

import numpy as np
import pytest

import pyptx as px

LANES = np.arange(32)


@pytest.mark.parametrize("dtype", [px.bool, px.i8, px.f16, px.f32, px.i64, px.f64, px.c128])
def test_shuffles(device, dtype):
    @px.kernel
    def run(a, out):
        x, w = a[px.thread_idx.x], px.warp
        out[px.thread_idx.x] = (
            w.shuffle(x, 35),
            w.shuffle_up(x, 2),
            w.shuffle_down(x, 5),
            w.shuffle_xor(x, 9),
        )

    a = (
        np.random.default_rng(0).integers(-2, 3, 64) * (7 if dtype.itemsize < 8 else 2**40 + 1)
    ).astype(dtype)
    run[1, 64](a, out := np.zeros((64, 4), dtype))
    sources = np.transpose(
        [
            LANES * 0 + 3,
            np.where(LANES < 2, LANES, LANES - 2),
            np.where(LANES > 26, LANES, LANES + 5),
            LANES ^ 9,
        ]
    )
    np.testing.assert_array_equal(out, a[np.concatenate([sources, sources + 32])])


@dataclass
class Sample:
    weight: px.f64
    tag: px.u8


@pytest.mark.webgpu_needs("f64")
def test_shuffle_of_a_struct_in_a_loop_in_a_branch(device):
    @px.kernel
    def run(out, turns):
        lane = px.lane_id()
        sample = Sample(lane / 2, lane)
        if px.warp_id() == 1:
            for _ in range(turns):
                sample = px.warp.shuffle(sample, lane + 1)
        out[px.thread_idx.x] = sample.weight + sample.tag

    run[1, 64](out := np.zeros(64), 3)
    np.testing.assert_array_equal(out, 1.5 * np.concatenate([LANES, (LANES + 3) % 32]))


def test_votes_and_match(device):
    @px.kernel
    def run(out):
        lane = px.lane_id()
        out[lane] = (
            px.warp.ballot(lane % 3 == 0),
            px.warp.match(lane // 8 << 40),
            px.warp.active_mask() >> lane & 1,
        )

    run[1, 20](out := np.zeros((20, 3), np.uint32))
    thirds = sum(1 << lane for lane in range(0, 20, 3))
    assert out.tolist() == [[thirds, 255 << lane // 8 * 8 & 2**20 - 1, 1] for lane in range(20)]


@pytest.mark.webgpu_needs("f64")
def test_masks_split_a_warp(device):
    @px.kernel
    def run(out):
        lane, box = px.lane_id(), px.shared(32, px.i32)
        if lane % 2:
            out[lane] = px.warp.sum(lane, mask=0xAAAAAAAA)
        else:
            box[lane] = lane
            px.sync_warp(0x55555555)
            out[lane] = px.warp.max(-lane, mask=0x55555555) + box[30 - lane]

    run[1, 32](out := np.zeros(32))
    assert out.tolist() == [256 if lane % 2 else 30 - lane for lane in range(32)]


def test_the_cpu_reports_a_deadlock(cpu):
    @px.kernel
    def run(out):
        if px.lane_id() < 16:
            out[0] = px.warp.shuffle(1, 0)
        px.sync_threads()

    with pytest.raises(px.KernelError, match=r"(?s)deadlock.*px.warp.shuffle\(1, 0\)"):
        run[1, 32](np.zeros(1))


@pytest.mark.not_on_webgpu("clock")
def test_clock_advances(device):
    @px.kernel
    def run(out):
        start = px.clock()
        px.nanosleep(1000)
        for i in range(200):
            px.atomic.add(out, 1, i)
        px.assume(len(out) == 2)
        out[0] = px.clock() - start

    run[1, 1](out := np.zeros(2, np.int64))
    assert out[0] > 0

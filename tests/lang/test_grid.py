"""Cooperative launches, clusters, and kernels that launch kernels."""

import numpy as np
import pytest
from support import assemble

import pyptx as px


@px.kernel
def rotate(a, turns, skip_first):
    i = px.global_idx.x
    if skip_first and px.thread_idx.x == 0:
        return
    for _ in range(turns):
        value = a[i - 64]
        px.sync_grid()
        a[i] = value
        px.sync_grid()


@pytest.mark.not_on_webgpu("fences")
@pytest.mark.parametrize("skip_first", [False, True])
def test_grid_barrier(device, skip_first):
    blocks = min(
        rotate.compile(np.arange(1), 1, True, cooperative=True).resident_blocks(64),
        12 if device.kind == "cpu" else 500,
    )
    values = np.arange(64 * blocks)
    rotate.launch(a := px.asarray(values), 5, skip_first, grid=blocks, block=64, cooperative=True)
    expected = np.where(skip_first & (values % 64 == 0), values, np.roll(values, 5 * 64))
    np.testing.assert_array_equal(a, expected)


@pytest.mark.not_on_webgpu("fences")
def test_grid_barrier_in_a_graph(device):
    a = px.asarray(values := np.arange(256))
    with px.Graph() as graph:
        rotate.launch(a, 1, False, grid=4, block=64, cooperative=True)
    graph.launch()
    graph.update(0, a, 2, False)
    graph.launch()
    np.testing.assert_array_equal(a, np.roll(values, 3 * 64))


@pytest.mark.not_on_webgpu("fences")
def test_a_failed_block_does_not_hang_the_others(device):
    @px.kernel
    def run():
        assert px.block_idx.x != 2
        px.sync_grid()

    run.launch(grid=4, block=32, cooperative=True)
    with pytest.raises(px.KernelError):
        px.synchronize()


@pytest.mark.not_on_webgpu("fences")
def test_mistakes(device):
    with pytest.raises(px.CompileError, match="cooperative launch"):
        rotate[1, 64](px.zeros(64), 1, False)
    with pytest.raises(px.LaunchError, match="can run at once"):
        rotate.launch(px.zeros(64), 1, False, grid=10**6, block=64, cooperative=True)
    with pytest.raises(px.LaunchError, match="cannot have clusters"):
        rotate.launch(px.zeros(64), 1, False, grid=3, block=64, cluster=2)


@pytest.mark.not_on_webgpu("clusters")
def test_clusters(device):
    @px.kernel
    def run(out):
        rank = px.block_idx.x % px.cluster_dim.x
        if px.target.kind == "cuda" and px.target.arch == "sm_90":
            rank = px.asm("mov.u32 $0, %cluster_ctaid.x;", returns=px.i32)
        out[px.block_idx.y, px.block_idx.x] = px.cluster_idx.x, px.cluster_idx.y, rank

    if device.kind == "cuda" and device.context.capability < 90:
        pytest.skip("needs compute capability 9.0")
    run.launch(out := np.zeros((2, 8, 3)), grid=(8, 2), block=1, cluster=(4, 2))
    assert out.tolist() == [[[x // 4, 0, x % 4] for x in range(8)]] * 2


@px.kernel
def split(a, depth):
    if len(a) <= 4:
        fill.launch(a, depth + 0.5, grid=1, block=len(a))
    else:
        split[1, 1](a[: len(a) // 2], depth + 1)
        split[1, 1](a[len(a) // 2 :], depth + 1)


@px.kernel(max_threads=32)
def fill(a, value: px.f32):
    assert value < 10
    a[px.thread_idx.x] = value + px.block.sum(0)


def test_launches_from_a_kernel_assemble_but_not_for_the_cpu():
    assemble(split.compile(px.Array[px.f64, 1], int, arch="sm_90").ptx, "sm_90")
    with pytest.raises(px.CompileError, match="cannot launch a kernel"):
        split.compile(px.Array[px.f64, 1], int, arch="cpu")


@pytest.mark.gpu
def test_kernels_launch_kernels(gpu):
    split[1, 1](a := np.zeros(18), 0)
    assert a.tolist() == ([2.5] * 4 + [3.5] * 5) * 2
    with pytest.raises(px.KernelError, match="assert value < 10"):
        split[1, 1](a, 9)
    with pytest.raises(px.KernelError, match="launching `fill` failed"):
        px.kernel(lambda a: fill[1, 5000](a, 1))[1, 1](a)


@pytest.mark.gpu
def test_occupancy_and_spills(gpu):
    def run(a):
        values = [a[px.thread_idx.x + 32 * k] for k in range(60)]
        px.sync_threads()
        for k, value in enumerate(reversed(values)):
            a[px.thread_idx.x + 32 * k] = value

    roomy, tight = (px.kernel(run, max_registers=n).compile(px.Array[px.f64, 1]) for n in (255, 32))
    assert roomy.spill_bytes == 0 < tight.spill_bytes
    assert roomy.max_threads < tight.max_threads == 1024
    assert roomy.occupancy(128) < tight.occupancy(128) == 1
    assert tight.occupancy(128, shared=40000) < 1
    assert roomy.occupancy(roomy.suggest_block()) >= roomy.occupancy(256)

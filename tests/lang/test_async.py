"""Asynchronous copies, their barriers, and clusters."""

import numpy as np
import pytest

import pyptx as px
from pyptx import cuda, tile


def numbered(shape, dtype):
    return (np.arange(np.prod(shape)).reshape(shape) % 251 + 1).astype(dtype)


def write_out(out, source):
    for i in range(px.thread_idx.x, out.size, px.block_dim.x):
        out[divmod(i, out.shape[1])] = source[divmod(i, out.shape[1])]


@pytest.mark.needs(80)
@pytest.mark.parametrize("width", [1, 2, 4])
def test_cp_async_fills_the_tail_with_zeros(device, width):
    @px.kernel
    def run(source, out, n):
        staging, i = px.shared(32 * width, px.f32), px.thread_idx.x * width
        cuda.cp_async(staging, i, source, i, width, count=n - i)
        cuda.cp_async_commit()
        cuda.cp_async_wait()
        px.sync_threads()
        px.store(out, i, px.load(staging, len(staging) - width - i, width))

    source, out = numbered(32 * width, px.f32), np.ones(32 * width, px.f32)
    source.flags.writeable = False
    run[1, 32](source, out, 19)
    expected = np.where(np.arange(len(out)) < 19, source, 0)
    np.testing.assert_array_equal(out, expected.reshape(32, width)[::-1].ravel())


@pytest.mark.needs(80)
@pytest.mark.parametrize("transposed", [False, True])
def test_copy_async(device, transposed):
    @px.kernel
    def run(source, out):
        target = tile.shared((24, 128), px.f16)
        target = target.T if transposed else target
        tile.copy_async(target, source, (8, 16), 256)
        cuda.cp_async_commit()
        cuda.cp_async_wait()
        px.sync_threads()
        write_out(out, target)

    source, out = numbered((29, 104), px.f16)[:, :99], np.ones((24, 128), px.f16)
    source, out = (source.T, out.T) if transposed else (source, out)
    run[1, 256](source, out)
    expected = np.pad(source, (0, 128))[8:, 16:][: out.shape[0], : out.shape[1]]
    np.testing.assert_array_equal(out, expected)


@px.kernel
def load_box(source, out, index, shape: px.Const, swizzle: px.Const, options: px.Const):
    transposed, box, step = options
    target, barrier = tile.shared(shape, source.dtype, swizzle), cuda.mbarriers(1)[0]
    target = target.T if transposed else target
    if px.thread_idx.x == 0:
        barrier.arrive(target.nbytes)
        cuda.tma_load(target, source, index, barrier, box=box, step=step)
    barrier.wait(0)
    write_out(out, target)


@pytest.mark.needs(90)
@pytest.mark.parametrize(
    ("dtype", "swizzle", "transposed"),
    [(px.bf16, 128, False), (px.f32, 64, True), (px.u8, 32, False), (px.f64, 0, False)],
)
def test_tma_load(device, dtype, swizzle, transposed):
    source, out = numbered((3, 20, 144), dtype)[:, :, :133], np.ones((16, 128), dtype)
    expected = np.pad(source[1], ((3, 16), (0, 128)))[:16, 32:160]
    index = (1, 32, -3) if transposed else (1, -3, 32)
    if transposed:
        source, out, expected = source.transpose(0, 2, 1), out.T, expected.T
    load_box[1, 64](source, out, index, (16, 128), swizzle, (transposed, None, None))
    np.testing.assert_array_equal(out, expected)


@pytest.mark.needs(90)
def test_tma_box_with_steps_and_a_broadcast_axis(device):
    source = np.broadcast_to(numbered((7, 9, 32), px.f16), (3, 7, 9, 32))
    out, options = np.ones((32, 32), px.f16), (False, (2, 4, 4, 32), (1, 2, 2, 1))
    load_box[1, 32](source, out, (2, -1, 3, 0), (32, 32), None, options)
    expected = np.pad(source, ((0, 1), (1, 1), (0, 2), (0, 0)))[2:4, 0:8:2, 3:11:2]
    np.testing.assert_array_equal(out, expected.reshape(32, 32))


@px.kernel
def store_box(out):
    source = tile.shared((16, 128), px.f16)
    for i in range(px.thread_idx.x, 16 * 128, px.block_dim.x):
        source[divmod(i, 128)] = i
    cuda.fence_async()
    px.sync_threads()
    if px.warp_id() == 0 and cuda.elect_one():
        cuda.tma_store(out, (5, 8), source)
        cuda.tma_store_wait()


@pytest.mark.needs(90)
def test_tma_store_is_clipped(device):
    for _ in range(40):  # enough to reach the native launcher
        whole = px.zeros((32, 160), px.f16)
        store_box[1, 64](whole[:19, :120])
    expected = np.pad(np.arange(2048).reshape(16, 128)[:14, :112], ((5, 13), (8, 40)))
    np.testing.assert_array_equal(whole.numpy(), expected)


def add_rows(source, sums, first):
    own, barrier = px.shared(24, source.dtype), cuda.mbarriers(1)[0]
    if px.thread_idx.x == 0:
        barrier.arrive(24 * source.itemsize)
        cuda.tma_load(own, source, (px.block_idx.x, 8), barrier)
        barrier.wait(0)
        cuda.tma_add(sums, first, own)
        cuda.tma_store_wait()


@pytest.mark.needs(90)
@pytest.mark.parametrize("dtype", [px.f32, px.f16, px.i32])
def test_tma_loads_and_adds_vectors(device, dtype):
    source, sums = numbered((7, 40), dtype), px.full(48, 1, dtype)
    px.kernel(add_rows, check=dtype is px.f32)[7, 32](source, sums, 16)
    np.testing.assert_array_equal(sums.numpy(), 1 + np.pad(source[:, 8:32].sum(0), (16, 8)))


@pytest.mark.parametrize(("first", "text"), [(32, "outside"), (3, "16 bytes")])
def test_vectors_that_tma_cannot_add(cpu, first, text):
    with pytest.raises(px.KernelError, match=text):
        px.kernel(add_rows)[1, 32](px.zeros((1, 40), px.f32), px.zeros(48, px.f32), first)
        px.synchronize()


@pytest.mark.needs(90)
def test_tma_in_a_graph_follows_an_update(device):
    first, second = px.zeros((32, 160), px.f16), px.zeros((24, 136), px.f16)
    with px.Graph() as graph:
        store_box[1, 64](first)
    graph.launch()
    graph.update(0, second)
    graph.launch()
    assert first.numpy()[20, 135] == second.numpy()[20, 135] == 2047


@pytest.mark.needs(90)
@pytest.mark.parametrize(
    ("cut", "message"),
    [
        (lambda x: x[:, 1:], "multiple of 16 bytes"),
        (lambda x: x.T, "not adjacent"),
        (lambda x: x[::-1], "negative"),
        (lambda x: x[:0], "empty"),
        (lambda x: x[:, :61], "rows are not a multiple"),
    ],
)
def test_arrays_that_tma_cannot_copy(device, cut, message):
    with pytest.raises(px.LaunchError, match=f"`out`.*{message}"):
        store_box[1, 64](cut(px.zeros((64, 64), px.f16)))


def test_tma_needs_a_whole_argument():
    @px.kernel
    def run(source):
        cuda.tma_load(tile.shared((8, 8), px.f32), source[1:], (0, 0), cuda.mbarriers(1)[0])

    with pytest.raises(px.CompileError, match="whole array argument"):
        run.compile(px.Array[px.f32, 2], arch="sm_90")


@pytest.mark.needs(90)
@pytest.mark.parametrize("cluster", [1, 2, 4])
def test_pipeline_with_multicast(device, cluster):
    @px.kernel
    def run(source, sums):
        slabs, pipe = tile.shared((2, 32, 32), px.f32), tile.pipeline(2, 1, multicast=True)
        rows, rank = 32 // px.cluster_dim.x, px.cluster_rank()
        if px.thread_idx.x == 32:
            for top in range(0, len(source), 32):
                stage, barrier = pipe.acquire(slabs[0].nbytes)
                mine, everyone = slabs[stage].part((rows, 32), rank), (1 << px.cluster_dim.x) - 1
                cuda.tma_load(mine, source, (top + rank * rows, 0), barrier, everyone)
            pipe.drain()
        elif px.thread_idx.x < 32:
            for _ in range(0, len(source), 32):
                slab = slabs[pipe.wait()]
                for row in range(32):
                    sums[px.block_idx.x, px.lane_id()] += slab[row, px.lane_id()]
                pipe.release()

    source, sums = numbered((200, 32), px.f32), np.zeros((8, 32), px.f32)
    run.launch(source, sums, grid=8, block=64, cluster=cluster)
    np.testing.assert_array_equal(sums, np.tile(source.sum(axis=0), (8, 1)))


@pytest.mark.needs(90)
@pytest.mark.parametrize("cluster", [(1, 1), (2, 2), (1, 2)])
def test_distributed_shared_memory(device, cluster):
    @px.kernel
    def run(out):
        mine, size = px.shared(41, px.i32), px.cluster_dim.x * px.cluster_dim.y
        mine[px.thread_idx.x], mine[40] = 10 * px.block_idx.y + px.block_idx.x, 0
        px.sync_cluster()
        seen = px.cluster_shared(mine, (px.cluster_rank() + 1) % size)[39 - px.thread_idx.x]
        px.atomic.add(px.cluster_shared(mine, 0), 40, 1, scope="cluster")
        px.sync_cluster()
        out[px.block_idx.y, px.block_idx.x] = seen, mine[40]

    out = px.zeros((2, 4, 2), px.i32)
    for _ in range(20):
        run.launch(out, grid=(4, 2), block=40, cluster=cluster)
    (across, down), found = cluster, out.numpy()
    for y, x in np.ndindex(2, 4):
        rank = y % down * across + x % across
        j, i = divmod((rank + 1) % (across * down), across)
        neighbour = 10 * (y - y % down + j) + x - x % across + i
        assert tuple(found[y, x]) == (neighbour, 40 * across * down * (rank == 0))


@pytest.mark.needs(90)
def test_an_mbarrier_carries_data_between_blocks(device):
    @px.kernel
    def run(out):
        inbox, barrier = px.shared(32, px.i32), cuda.mbarriers(1, 32)[0]
        other = 1 - px.cluster_rank()
        px.cluster_shared(inbox, other)[px.lane_id()] = px.global_idx.x
        barrier.arrive(rank=other)
        barrier.wait(0, scope="cluster")
        out[px.global_idx.x] = inbox[px.lane_id()]
        px.sync_cluster()

    run.launch(out := np.zeros(128, np.int32), grid=4, block=32, cluster=2)
    np.testing.assert_array_equal(out, np.arange(128) ^ 32)


@pytest.mark.not_on_webgpu("named barriers")
def test_named_barriers_hand_a_buffer_back_and_forth(device):
    @px.kernel
    def run(out):
        buffer, lane = px.shared(32, px.i32), px.lane_id()
        for step in range(len(out)):
            if px.warp_id() == 2:
                buffer[lane] = 100 * step + lane
                cuda.named_barrier(1, 64, wait=False)
                cuda.named_barrier(2, 64)
            elif px.warp_id() == 0:
                cuda.named_barrier(1, 64)
                out[step, lane] = buffer[31 - lane]
                cuda.named_barrier(2, 64, wait=False)

    run[3, 96](out := np.zeros((5, 32), np.int32))
    np.testing.assert_array_equal(out, 100 * np.arange(5)[:, None] + np.arange(32)[::-1])


def test_a_barrier_that_never_completes_is_reported(cpu):
    @px.kernel
    def run():
        barrier = cuda.mbarriers(1)[0]
        if px.thread_idx.x == 0:
            barrier.arrive(16 * (px.block_idx.x == 3))
        if px.thread_idx.x == 37:
            barrier.wait(0)
        px.sync_cluster()

    run.launch(grid=4, block=64, cluster=2)
    with pytest.raises(px.KernelError, match="never completes") as caught:
        px.synchronize()
    assert (caught.value.block, caught.value.thread) == ((3, 0, 0), (37, 0, 0))
    assert "barrier.wait(0)" in str(caught.value)

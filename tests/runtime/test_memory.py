import gc
import pickle
import sys

import numpy as np
import pytest
from support import run_python

import pyptx as px


@px.kernel
def increment(a):
    a.reshape(-1)[px.thread_idx.x] += 1


PARTS = [
    np.s_[...],
    np.s_[1],
    np.s_[1, 1:3, 2:7],
    np.s_[::2, 1:, 3:],
    np.s_[:, :, ::2],
    np.s_[::-1],
    np.s_[:0],
    np.s_[..., 3],
]


@pytest.mark.parametrize("part", PARTS, ids=str)
@pytest.mark.parametrize("allocate", [np.empty, px.pinned], ids=["pageable", "pinned"])
@pytest.mark.parametrize("memory", ["device", "pitched"])
def test_copies_of_boxes(device, part, allocate, memory):
    source, back = allocate((3, 4, 9), np.int16), allocate((3, 4, 9), np.int16)
    source[:], back[:] = np.arange(108).reshape(3, 4, 9), -1
    array, expected = px.zeros(source.shape, px.i16, memory=memory), np.zeros(source.shape)
    px.copy(array[part], source[part], stream := px.Stream())
    px.copy(back[part], array[part], stream)
    stream.synchronize()
    expected[part] = source[part]
    np.testing.assert_array_equal(array, expected)
    assert (back[part] == source[part]).all() and (back >= 0).sum() == source[part].size
    assert array.strides[1] == (512 if memory == "pitched" else 18)


def test_copies_out_of_range(device):
    array = px.zeros(8)
    for target, source in [
        (array[4:20], np.ones(16)),
        (np.ones(9), array),
        (array, np.ones(8, "f4")),
        (np.ones(8), np.ones(8)),
        (array, [0] * 8),
    ]:
        with pytest.raises(px.Error, match="copy"):
            px.copy(target, source)
    assert not array.numpy().any()


@pytest.mark.not_on_webgpu("mapped memory")
def test_mapped_memory_is_used_in_place(device):
    @px.kernel
    def where(a, out):
        out[0] = px.address(a)

    host = px.mapped(4, px.i32)
    host[:] = 1
    increment[1, 2](host[2:])
    where[1, 1](host, out := np.zeros(1, np.uint64))
    assert (host.tolist(), out[0]) == ([1, 1, 2, 2], host.ctypes.data)


@pytest.mark.not_on_webgpu("managed memory")
def test_managed_memory(device):
    array = px.zeros((2, 3), memory="managed")
    array.numpy(copy=False)[1] = 5
    array.advise("preferred_location")
    array.advise("read_mostly")
    array.advise("read_mostly", unset=True)
    array.prefetch()
    increment[1, 6](array)
    array[1:].prefetch("cpu")
    assert array.numpy(copy=False).tolist() == [[1, 1, 1], [6, 6, 6]]
    with pytest.raises(px.Error, match="no advice"):
        array.advise("faster")
    with pytest.raises(px.Error, match="may be using"):
        array.close()


@pytest.mark.not_on_webgpu("heap")
def test_malloc_and_free(device):
    @px.kernel
    def run(out, extra):
        n = px.thread_idx.x + extra
        work = px.malloc((n, 2), px.f32)
        work[:] = 1.5
        out[px.thread_idx.x] = sum(work.reshape(-1))
        px.free(work)

    run[1, 40](out := np.zeros(40), 0)
    np.testing.assert_array_equal(out, 3 * np.arange(40))
    with pytest.raises(px.KernelError, match="no room"):
        run[1, 1](out, 2**44)


@pytest.mark.gpu
def test_special_calls_need_their_kind_of_memory(gpu):
    array = px.zeros(4)
    for call in (
        array.prefetch,
        array.ipc_handle,
        lambda: array.numpy(copy=False),
        lambda: px.empty(1, memory="fast"),
    ):
        with pytest.raises(px.Error, match="memory"):
            call()


@pytest.mark.gpu
def test_another_process_opens_an_array(gpu):
    array = px.zeros((2, 3), px.i32, memory="shareable")
    handle = pickle.dumps(array[:, 1].ipc_handle())
    run_python(
        "-c",
        f"import pickle, pyptx as px; pickle.loads({handle!r}).open()[:] = 7; px.synchronize()",
    )
    assert array.numpy().tolist() == [[0, 7, 0]] * 2


@pytest.mark.gpu
def test_the_pool_counts_and_trims(gpu):
    pool = gpu.context.pool
    gc.collect()
    pool.trim()
    before = pool.statistics()
    array = px.empty(1 << 28, px.u8)
    assert pool.statistics().used == before.used + (1 << 28)
    del array
    assert pool.statistics().used == before.used < 1 << 28 <= pool.statistics().reserved
    pool.trim()
    assert pool.statistics().reserved <= before.reserved
    assert 0 < gpu.context.memory_info().free < gpu.context.memory_info().total


@pytest.mark.gpu
def test_out_of_memory_leaves_the_process_usable(gpu):
    with pytest.raises(px.OutOfMemoryError, match="are free"):
        px.empty(gpu.context.memory_info().total + 1, px.u8)
    assert px.full(3, 1)[2] == 1


@pytest.mark.gpu
def test_many_cycles_leak_nothing(gpu):
    streams, pool = [px.current_stream(), px.Stream()], gpu.context.pool

    def cycles(count):
        for i in range(count):
            with streams[i % 50 == 0]:
                increment[1, 1](px.empty(1 + i % 7))
        gc.collect()
        pool.trim()
        return pool.statistics().used, sys.getallocatedblocks()

    used, blocks = cycles(2000)
    used_after, blocks_after = cycles(100_000)
    assert used_after == used
    assert blocks_after < blocks + 500


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mmap")
def test_kernels_load_when_the_free_pages_are_far_apart(cpu, tmp_path):
    source = """
        import ctypes, math, mmap, numpy as np, pyptx as px

        @px.kernel
        def grow(x, by: px.Const[int]):
            x[0] = math.exp(x[0] * 1.25) + by

        grow[1, 1](np.zeros(1), 0)
        c, word = ctypes.CDLL(None), ctypes.c_size_t
        c.mmap.restype = word
        reserve = lambda size: c.mmap(None, word(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
        start = reserve(100 << 32)
        while reserve(mmap.PAGESIZE) > start:
            pass
        for i in range(1, 100):
            c.munmap(word(start + (i << 32)), word(mmap.PAGESIZE))
        for by in range(1, 9):
            grow[1, 1](x := np.zeros(1), by)
            assert x[0] == 1 + by
    """
    run_python("main.py", source=source, cwd=tmp_path)

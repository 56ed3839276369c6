"""Which kernels run in gangs on the CPU, and what they keep of their meaning there."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from support import gang_size, without_wide_vectors

import pyptx as px

ALONE, ROW_PIECE, WARP = 1, 16, 32


def guarded(a):
    if (i := px.global_idx.x) < len(a):
        a[i] += 1


def ends_early(a):
    if px.thread_idx.x >= 40:
        return
    a[px.thread_idx.x] = px.block.sum(1)


def waits_under_a_last_guard(a):
    if px.thread_idx.x < 40:
        a[px.thread_idx.x] = px.block.sum(1)


def one_warp_adds(a):
    if px.thread_idx.x < 32:
        a[px.thread_idx.x] = px.warp.sum(2)
    px.sync_threads()


def loops_as_memory_says(a):
    left = px.shared(1, px.i32)
    left[0] = 3
    px.sync_threads()
    while left[0]:
        px.sync_threads()
        a[px.thread_idx.x] += 1
        if px.thread_idx.x == 63:
            left[0] -= 1
        px.sync_threads()


def half_a_warp_adds(a):
    if px.lane_id() < 16:
        a[px.thread_idx.x] = px.warp.sum(1, mask=0xFFFF)
    px.sync_threads()


def waits_at_either_of_two_barriers(a):
    if px.thread_idx.x % 2:
        px.sync_threads()
        a[px.thread_idx.x] = 1
    else:
        a[px.thread_idx.x] = 2
        px.sync_threads()
    a[px.thread_idx.x] += 1


def waits_for_the_next_thread(a):
    while px.thread_idx.x < 63 and not px.atomic.load(a, px.thread_idx.x + 1):
        pass
    px.atomic.store(a, px.thread_idx.x, 1)


def walks_alone(a):
    if px.thread_idx.x < 2:
        for i in range(len(a) // 2):
            a[px.thread_idx.x * (len(a) // 2) + i] = i


@pytest.mark.parametrize(
    ("function", "size", "expected"),
    [
        (guarded, ROW_PIECE, [1] * 64),
        (ends_early, WARP, [40] * 40 + [0] * 24),
        (waits_under_a_last_guard, WARP, [40] * 40 + [0] * 24),
        (one_warp_adds, WARP, [64] * 32 + [0] * 32),
        (loops_as_memory_says, ROW_PIECE, [3] * 64),
        (half_a_warp_adds, ALONE, ([16] * 16 + [0] * 16) * 2),
        (waits_at_either_of_two_barriers, ALONE, [3, 2] * 32),
        (waits_for_the_next_thread, ALONE, [1] * 64),
        (walks_alone, ALONE, [*range(32)] * 2),
    ],
)
def test_the_way_follows_the_kernel(cpu, function, size, expected):
    kernel, a = px.kernel(function), np.zeros(64, np.int32)
    kernel[1, 64](a)
    assert (gang_size(kernel, a), a.tolist()) == (size, expected)


def test_the_checker_has_each_thread_alone(cpu):
    assert gang_size(px.kernel(guarded, check=True), px.zeros(4, px.i32)) == ALONE


@pytest.mark.parametrize("block", [(16, 4), (32, 2), (5, 3, 4), (60,)])
def test_warps_are_the_same_in_blocks_of_any_shape(cpu, block):
    @px.kernel
    def run(out):
        out[px.thread_idx.z, px.thread_idx.y, px.thread_idx.x] = (
            px.warp.scan(1) + 100 * px.warp_id()
        )

    out = np.zeros((*block, 1, 1)[:3][::-1], np.int32)
    run[1, block](out)
    warps, lanes = divmod(np.arange(out.size), 32)
    np.testing.assert_array_equal(out.ravel(), lanes + 1 + 100 * warps)


def test_a_threads_lines_stay_together(cpu, capsys):
    @px.kernel
    def run():
        print("a", px.thread_idx.x)
        print("b", px.thread_idx.x)

    run[1, 2]()
    px.synchronize()
    assert capsys.readouterr().out == "a 0\nb 0\na 1\nb 1\n"


def test_a_failure_ends_only_its_thread(cpu):
    @px.kernel
    def run(a):
        me = px.thread_idx.x
        assert me % 20 != 7, f"not {me}"
        px.sync_threads()
        a[me] = 1

    a = px.zeros(50, px.i32)
    run[1, 50](a)
    with pytest.raises(px.KernelError, match="not 7"):
        px.synchronize()
    assert gang_size(run, a) == ROW_PIECE
    assert np.flatnonzero(a.numpy() == 0).tolist() == [7, 27, 47]


def test_idle_lanes_never_divide(cpu):
    @px.kernel
    def run(a, divisors):
        if (divisor := divisors[px.thread_idx.x]) > 0:
            a[px.thread_idx.x] //= divisor

    a, divisors = np.full(32, -(2**31), np.int32), np.arange(32, dtype=np.int32) % 4 - 1
    run[1, 32](a, divisors)
    np.testing.assert_array_equal(a, -(2**31) // np.maximum(divisors, 1))


def forbid(page):
    span = ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(page.nbytes)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(*span, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(*span, 0) == 0


@pytest.mark.parametrize("has_wide_vectors", [True, False])
def test_idle_lanes_touch_no_memory(cpu, has_wide_vectors, monkeypatch):
    """The array lies between two pages that cannot be read."""

    @px.kernel
    def run(a):
        if 0 <= (i := px.global_idx.x - 5) < len(a):
            a[i] += 1

    if not has_wide_vectors:
        without_wide_vectors(monkeypatch)
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.int32).reshape(3, -1)
    for page in pages[::2]:
        forbid(page)
    run.over(len(a := pages[1]) + 5)(a)
    assert (a == 1).all()


def test_an_index_that_wraps_within_a_gang(cpu):
    @px.kernel
    def run(out, a, start):
        out[px.thread_idx.x] = a[px.thread_idx.x + start] + a[px.u8(px.thread_idx.x + start)]

    out, a, places = np.zeros(32, np.int64), np.arange(300) ** 2, np.arange(32) - 7
    run[1, 32](out, a, -7)
    np.testing.assert_array_equal(out, a[places] + a[places % 256])

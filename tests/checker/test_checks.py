"""What `check=True` finds on every device."""

import numpy as np
import pytest
from support import run_python

import pyptx as px
from pyptx import cuda, tile


@px.kernel(check=True)
def attempt(function, a, n):
    function(a, n, px.thread_idx.x)


def unset(a, n, t):
    if t < n:
        value = t
    a[0, t] = value  # here


def in_shared(a, n, t):
    px.shared(5, px.i32)[t] = 1


def tail(a, n, t):
    a[1, t] = px.load(a, (0, t), width=4, count=8 - t + (t == 5))[3]


FAULTS = [
    (lambda a, n, t: a[t // 5 * 2, 0], r"index 2 is out of bounds for axis 0 of shape \(2, 8\)"),
    (lambda a, n, t: a[0][-t - 4], r"index -9 .* axis 0 of shape \(8,\)"),
    (lambda a, n, t: a[0, px.u64(4 - t)], "index 18446744073709551615 "),
    (lambda a, n, t: a[0, 1:6][t], r"shape \(5,\)"),
    (lambda a, n, t: (1, 2, 3, 4, 5)[t], "index 5 is out of bounds for a length of 5"),
    (lambda a, n, t: px.load(a, (0, t)), "index 8 is out of bounds for axis 1"),
    (lambda a, n, t: px.atomic.add(a, (0, t + 3), 1), "index 8 "),
    (
        lambda a, n, t: px.load(a, (0, t // 5), aligned=True),
        "multiple of 16 bytes, and is off by 4",
    ),
    (lambda a, n, t: 7 // (n - t), "integer division by zero: 7 // 0"),
    (lambda a, n, t: px.u8(t) % px.u8(n - t), "5 % 0"),
    (lambda a, n, t: px.assume(t != n), "promised is false"),
    (unset, "`value` is read, but this path has not set it"),
    (in_shared, r"shape \(5,\)"),
    (tail, "index 8 "),
]


@pytest.mark.parametrize(("function", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_names_its_line_thread_and_values(device, function, message):
    a = px.zeros((2, 8), px.i32)
    attempt[1, 5](function, a, 5)
    px.synchronize()
    attempt[1, 6](function, a, 5)
    with pytest.raises(px.KernelError, match=message) as caught:
        px.synchronize()
    lines = {line for *_, line in function.__code__.co_lines()}
    assert (caught.value.file, caught.value.thread) == (__file__, (5, 0, 0))
    assert caught.value.line in lines
    assert a.numpy().shape == (2, 8)


@pytest.mark.webgpu_needs("f64")
def test_without_wraparound_a_negative_index_is_a_fault(device):
    @px.kernel(check=True, wraparound=False)
    def run(a, i):
        a[i] = 1

    with pytest.raises(px.KernelError, match=r"index -1 .* wraparound=False"):
        run[1, 1](np.zeros(3), -1)


@pytest.mark.needs(90)
def test_a_failure_hangs_no_barrier_and_no_lock(device):
    @px.kernel(check=True)
    def run(a, lock):
        barrier, t = cuda.mbarriers(1)[0], px.thread_idx.x
        if t == 0:
            a[len(a)] = 1
            barrier.arrive()
            px.atomic.store(lock, 0, 0)
        if t < 64:
            barrier.wait(0)
        while px.atomic.load(lock, 0):
            pass
        px.sync_threads()

    with pytest.raises(px.KernelError, match="out of bounds"):
        run[1, 128](np.zeros(3), np.ones(1, np.int32))


@px.kernel
def hand_over(out, first, last):
    cells, t = px.shared(64, px.i32), px.thread_idx.x
    for turn in range(50):
        assert not (turn == 3 and first <= t <= last), "on purpose"
        if t < 64:
            cells[t] = t + turn
            cuda.named_barrier(1, 128, wait=False)
        else:
            cuda.named_barrier(1, 128)
            out[t - 64] += cells[127 - t]
        cuda.named_barrier(2, 128)


@px.kernel(max_threads=384, min_blocks=1)
def products(out, first, last):
    factor, sums, t = tile.shared((64, 64), px.f16), tile.zeros((64, 64), 4), px.thread_idx.x
    for i in range(t, 64 * 64, 384):
        factor[i // 64, i % 64] = 1
    cuda.fence_async()
    px.sync_threads()
    if cuda.warpgroup_id() > 0:
        assert not first <= t <= last, "on purpose"
        cuda.set_max_registers(128)
    else:
        cuda.set_max_registers(240)
        for turn in range(5):
            assert not (turn == 3 and first <= t <= last), "on purpose"
            cuda.wgmma(sums, factor, factor)
            cuda.wgmma_wait(sums)
        tile.store(out, (0, 0), sums)


@pytest.mark.not_on_webgpu("named barriers")
@pytest.mark.parametrize("failing", [(0, 31), (70, 70), (64, 127), (1, 127)])
def test_a_failure_hangs_no_named_barrier(device, failing):
    with pytest.raises(px.KernelError, match="on purpose"):
        hand_over[3, 128](np.zeros(64, np.int32), *failing)
    hand_over[1, 128](out := np.zeros(64, np.int32), 1, 0)
    assert out.tolist() == [sum(63 - t + turn for turn in range(50)) for t in range(64)]


@pytest.mark.needs(90, 90)
@pytest.mark.parametrize("failing", [(0, 31), (70, 70), (32, 127), (130, 130), (256, 383)])
def test_a_failure_hangs_no_wgmma(device, failing):
    with pytest.raises(px.KernelError, match="on purpose"):
        products[2, 384](np.zeros((64, 64), np.float32), *failing)
    products[1, 384](out := np.zeros((64, 64), np.float32), 1, 0)
    assert (out == 5 * 64).all()


def test_checks_of_arguments_leave_barriers_to_the_hardware():
    @px.kernel
    def run(a, depends_on_thread: px.Const[bool]):
        assert len(a) % 64 == 0 and px.block_dim.x == 64
        assert px.thread_idx.x < len(a) or not depends_on_thread
        cuda.named_barrier(1, 64)

    for is_apart in (False, True):
        ptx = run.compile(px.Array[px.f32, 1], is_apart, arch="sm_90").ptx
        assert (".cas." in ptx) == is_apart


@pytest.mark.thorough("webgpu")
def test_the_environment_checks_a_whole_program(device, tmp_path):
    source = """
        import pyptx as px

        @px.kernel
        def divide(a):
            a[0] = 1 // a[0]

        divide[1, 1](px.zeros(1, px.i32))
        px.synchronize()
    """
    run_python("t.py", source=source, cwd=tmp_path)
    checked = run_python("t.py", cwd=tmp_path, check=False, PYPTX_CHECK="1")
    assert "t.py:6: integer division by zero" in checked.stderr

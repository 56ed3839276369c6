"""What the CPU's monitor finds. Each program is right, and wrong once `bug` is set."""

import numpy as np
import pytest

import pyptx as px
from pyptx import cuda, tile

CASES = []
CHECKED = px.kernel(lambda function, a, b, bug: function(a, b, px.thread_idx.x, bug), check=True)


def case(message, bugs=1, **launch):
    def register(function):
        for bug in range(1, bugs + 1):
            settings = {"grid": 1, "block": 64} | launch
            CASES.append(
                pytest.param(function, bug, message, settings, id=f"{function.__name__}{bug}")
            )

    return register


def sync_unless(condition):
    if not condition:
        px.sync_threads()


@case("race in shared memory", bugs=2)
def rotation(a, b, t, bug):
    ring = px.shared(64, px.f32)
    ring[t] = 0
    for _ in range(2):
        sync_unless(bug == 1 and _ == 1)
        value = ring[t - 1]
        sync_unless(bug == 2)
        ring[t] = value + t + 1


@case("race in shared memory: this writes what .* wrote")
def one_slot(a, b, t, bug):
    slot = px.shared(1, px.i32)
    slot[0] = t if bug else 7
    px.sync_threads()
    a[t] = slot[0]


@case("race in shared memory")
def warp_synchronous_sum(a, b, t, bug):
    sums = px.shared(64, px.i32)
    sums[t] = t
    px.sync_threads()
    for distance in (32, 16, 8):
        if t < distance:
            sums[t] += sums[t + distance]
        if not bug:
            px.sync_warp()


@case("race in shared memory")
def warp_barrier_between_warps(a, b, t, bug):
    cells = px.shared(64, px.u8)
    cells[t] = t
    px.sync_warp()
    a[t] = cells[t ^ 1] if not bug or t < 32 else cells[t - 32]


@case("race in shared memory")
def half_a_warp(a, b, t, bug):
    cells = px.shared(64, px.i32)
    cells[t] = t
    px.sync_warp(0xFFFF << (t & 16))
    a[t] = cells[t & ~(31 if bug else 15)]


@case("race in global memory", grid=3)
def counting(a, b, t, bug):
    if bug:
        a[t] += 1
    else:
        px.atomic.add(a, t, 1)


@case("race in global memory", grid=2)
def narrow_scope(a, b, t, bug):
    px.atomic.add(a, px.block_idx.x * (1 - bug), 1, scope="block")


@case("race in global memory", grid=2)
def stencil_in_place(a, b, t, bug):
    i = px.global_idx.x
    value = b[i] + a[i + 1 if bug else i]
    px.sync_threads()
    a[i] = value + 1


@case("race in global memory: this writes what block .0", bugs=2, grid=2)
def scaling_by_the_last_item(a, b, t, bug):
    i = px.global_idx.x
    last = a[127] if bug == 1 or (bug == 2 and t == 63) else b[127]
    px.sync_threads()
    a[i] += last + 1


@case("race in global memory")
def halves_of_a_word(a, b, t, bug):
    a.view(px.u8)[t * 4 + 3 * bug + 1] = 1
    b[t] = a[t] if t else 0


@case("race in global memory")
def plain_read_of_a_counter(a, b, t, bug):
    px.atomic.add(a, 0, 1)
    sync_unless(bug)
    b[t] = a[0]


@case("race in shared memory: this writes what .* wrote", bugs=2)
def clearing_a_histogram(a, b, t, bug):
    bins = px.shared(8, px.i32)
    if t == 0:
        bins[:] = 0
    sync_unless(bug == 1)
    px.atomic.add(bins, t % 8, 1)
    sync_unless(bug == 2)
    if t == 63:
        bins[7] = -1


@case("race in global memory: this reads what .* wrote", bugs=2)
def early_total(a, b, t, bug):
    for _ in range(3):
        px.atomic.add(a, 0, 1)
        if bug == 2:
            px.sync_warp()
    sync_unless(bug)
    if t == 63:
        b[0] = a[0]


@case("race in global memory", grid=3)
def clearing_a_total_in_one_block(a, b, t, bug):
    if bug and px.global_idx.x == 0:
        a[0] = 5
    px.sync_threads()
    px.atomic.add(a, 0, 1)


@case("race in global memory", grid=3)
def last_ticket_resets_the_counter(a, b, t, bug):
    if px.atomic.add(a, 0, 1) == 191 - 100 * bug:
        a[0] = 0


@case("(race|deadlock).*: this (writes what .* read|thread spins)", bugs=4)
def waiting_on_a_plain_flag(a, b, t, bug):
    flag, tries = px.shared(1, px.i32), 0
    if t == 0:
        flag[0] = 0
    px.sync_threads()
    if t == 40:
        if bug:
            flag[0] = a[0] = 1
        else:
            px.atomic.store(flag, 0, 1)
    elif t == 0 and bug == 1:
        while not flag[0]:
            tries += 1
    elif t == 0 and bug == 2:
        seen = a[0]
        while seen == 0:
            seen = a[0]
    elif t == 0 and bug == 3:
        while True:
            if b[0] > 0:
                break
    elif t == 0 and bug == 4:
        while a[1] == 0:
            px.nanosleep(10)
    elif t == 0:
        while not px.atomic.load(flag, 0):
            tries += 1
    a[t + 2] = tries


@case("race in global memory", bugs=3, grid=3)
def last_block_sums(a, b, t, bug):
    last = px.shared(1, px.bool)
    a[px.global_idx.x] = t + 1
    sync_unless(bug == 1)
    if t == 0:
        if bug != 2:
            px.fence()
        last[0] = px.atomic.add(b, 0, 1) == 2
        if bug != 3:
            px.fence()
    px.sync_threads()
    if last[0]:
        b[t + 1] = a[t] + a[t + 64]


@case("race in global memory", bugs=2, grid=2)
def spin_lock(a, b, t, bug):
    if bug == 1:
        while px.atomic.cas(b, 0, 0, 1):
            pass
    else:
        while px.atomic.cas(b, 0, 0, 1, order="acquire"):
            pass
    a[0] += 1
    if bug == 2:
        px.atomic.store(b, 0, 0)
    else:
        px.atomic.store(b, 0, 0, order="release")


@case("race in global memory", grid=4, cooperative=True)
def grid_barrier(a, b, t, bug):
    a[px.global_idx.x] = t + 1
    if not bug:
        px.sync_grid()
    b[px.global_idx.x] = a[255 - px.global_idx.x]


@case("race in shared memory", grid=4, cluster=2)
def cluster_barrier(a, b, t, bug):
    mine = px.shared(64, px.i32)
    mine[t] = t
    px.sync_cluster()
    a[px.global_idx.x] = px.cluster_shared(mine, 1 - px.cluster_rank())[t]
    px.sync_threads() if bug else px.sync_cluster()
    mine[t] = -1
    px.sync_cluster()


@case("race in shared memory")
def named_barrier(a, b, t, bug):
    cells = px.shared(32, px.i32)
    if t < 32:
        cells[t] = t
    if not bug:
        cuda.named_barrier(1, 64)
    if t >= 32:
        a[t] = cells[t - 32]


@case("shared memory that has not been written", grid=2)
def left_by_the_last_block(a, b, t, bug):
    cells = px.shared(64, px.i32)
    if not (bug and px.block_idx.x == 1 and t == 9):
        cells[t] = 1
    px.sync_threads()
    a[px.global_idx.x] = cells[63 - t]


@case("shared memory that has not been written", shared=256)
def histogram_without_clearing(a, b, t, bug):
    bins = px.dynamic_shared(px.i32)
    if not bug:
        bins[t] = 0
    px.sync_threads()
    px.atomic.add(bins, t % 7, 1)


@case("px.local array")
def unset_local(a, b, t, bug):
    for step in range(2):
        cells = px.local(4, px.i32)
        for i in range(4 - bug * step):
            cells[i] = i
        a[t] = cells[t % 4]


@case("only 16 threads reach this barrier")
def barrier_in_a_branch(a, b, t, bug):
    if t < 16 or not bug:
        px.sync_threads()
    a[t] = 1


@case("threads reach this barrier")
def barrier_in_a_ragged_loop(a, b, t, bug):
    for _ in range(t if bug else 0, 100, 64):
        px.sync_threads()


@case("different barriers")
def two_barriers(a, b, t, bug):
    if bug and t & 32:
        px.sync_threads()
    else:
        a[t] = 1
        px.sync_threads()


@case("leaves out the lane")
def caller_outside_the_mask(a, b, t, bug):
    a[t] = px.warp.ballot(t & 1, mask=0xFFFF if bug else 0xFFFFFFFF)


@case("which does not call")
def mask_too_wide(a, b, t, bug):
    if t % 32 < 16:
        a[t] = px.warp.sum(t, mask=0xFFFFFFFF if bug else 0xFFFF)


@case("reads lane 16")
def source_outside_the_mask(a, b, t, bug):
    if t % 32 < 16:
        a[t] = px.warp.shuffle_xor(t, 8 << bug, mask=0xFFFF)


@case("deadlock: this warp operation")
def shuffle_against_a_barrier(a, b, t, bug):
    if t % 32 < 16 or not bug:
        a[t] = px.warp.shuffle(t, 0)
    px.sync_threads()


@case("deadlock: this thread spins", grid=2, block=1)
def waiting_for_a_later_block(a, b, t, bug):
    if px.block_idx.x == bug:
        px.atomic.store(a, 0, 1)
    while not px.atomic.load(a, 0):
        pass


@case("deadlock: this barrier never")
def too_few_arrivals(a, b, t, bug):
    barrier = cuda.mbarriers(1, 64)[0]
    if t >= bug:
        barrier.arrive()
    barrier.wait(0)


@case("before the wait for an asynchronous write", bugs=3)
def copy_without_its_wait(a, b, t, bug):
    cells = px.shared((2, 64), px.i32)
    for side in range(2):
        cuda.cp_async(cells, (side, t), b, t, 1)
        if not (bug == 1 and side == 1):
            cuda.cp_async_commit()
    if bug == 2:
        cuda.cp_async_wait(pending=1)
    elif bug != 3:
        cuda.cp_async_wait()
    px.sync_threads()
    a[t] = cells[1, 63 - t]


@px.kernel(check=True)
def hopper(source, result, bug):
    factor, staging = tile.shared((64, 64), px.f16), tile.shared((64, 64), px.f16)
    barrier, sums, t = cuda.mbarriers(1)[0], tile.zeros((64, 64), 4), px.thread_idx.x
    if t == 0:
        barrier.arrive(factor.nbytes)
        cuda.tma_load(factor, source, (0, 0), barrier)
    px.sync_threads() if bug == 1 else barrier.wait(0)
    cuda.wgmma(sums, factor, factor)
    if bug != 2:
        cuda.wgmma_wait(sums)
    px.sync_threads()
    factor[t // 2, t % 2] = 0.5
    cuda.wgmma_wait(sums)
    cuda.stmatrix(staging, sums)
    if bug != 3:
        cuda.fence_async()
    px.sync_threads()
    if t == 0:
        cuda.tma_store(result, (0, 0), staging)
        if bug not in (4, 5):
            cuda.tma_store_wait()
        if bug != 5:
            staging[0, 0] = 0.5


@pytest.mark.parametrize(("function", "bug", "message", "settings"), CASES)
def test_seeded_bug(cpu, function, bug, message, settings):
    CHECKED.launch(function, *np.zeros((2, 256), np.int32), 0, **settings)
    with pytest.raises(px.KernelError, match=message) as caught:
        CHECKED.launch(function, *np.zeros((2, 256), np.int32), bug, **settings)
    assert caught.value.file == __file__
    assert caught.value.hint


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        (1, "asynchronous write.*tma_load"),
        (2, "read.*wgmma"),
        (3, "no fence"),
        (4, "read.*tma_store"),
        (5, "ends before its TMA store"),
    ],
)
def test_seeded_bug_on_hopper(cpu, bug, message):
    hopper[1, 128](*np.ones((2, 64, 64), np.float16), 0)
    with pytest.raises(px.KernelError, match=message):
        hopper[1, 128](*np.ones((2, 64, 64), np.float16), bug)


def test_a_race_names_both_lines_and_both_threads(cpu):
    @px.kernel(check=True)
    def run(a, same):
        if (px.block_idx.y, px.thread_idx.y) == (1, 2):
            a[0] = 1
        if (px.block_idx.y, px.thread_idx.y) == (4, 3):
            a[1] = same[0]

    with pytest.raises(px.KernelError) as caught:
        run[(1, 6), (1, 4)](a := np.zeros(2), a)
    error = caught.value
    assert (error.block, error.thread) == ((0, 4, 0), (0, 3, 0))
    assert f"block (0, 1, 0), thread (0, 2, 0) wrote at {__file__}:{error.line - 2} `a[0]" in str(
        error
    )
    assert "the line below ran in block (0, 4, 0)" in str(error) and "order=" not in str(error)


def test_a_race_behind_a_relaxed_flag_suggests_an_order(cpu):
    @px.kernel(check=True)
    def run(a, flag):
        if px.block_idx.x == 0:
            a[0] = 1
            px.atomic.store(flag, 0, 1)
        else:
            while not px.atomic.load(flag, 0):
                pass
            a[1] = a[0]

    with pytest.raises(px.KernelError, match='order="release"'):
        run[2, 1](np.zeros(2), np.zeros(1, np.int32))


@pytest.mark.parametrize("victim", [0, 63])
def test_races_are_found_all_over_a_large_array(cpu, victim):
    @px.kernel(check=True)
    def run(rows, victim):
        t = px.thread_idx.x
        rows[t if t < len(rows) else victim, 0] = t + 1

    run[1, 64](rows := np.zeros((64, 1 << 18), np.int32), victim)
    with pytest.raises(px.KernelError, match=rf"race in global memory.*thread \({victim}, "):
        run[1, 65](rows, victim)


def test_threads_that_return_are_not_missed(cpu):
    @px.kernel(check=True)
    def run(a):
        if px.thread_idx.x >= len(a):
            return
        a[px.thread_idx.x] = px.block.sum(1) + px.warp.sum(1, mask=0xFFFFFFFF)

    run[1, 128](a := np.zeros(40))
    assert a.tolist() == [72] * 32 + [48] * 8


def test_a_long_loop_over_one_word_is_no_spin(cpu):
    @px.kernel(check=True)
    def run(limit, out):
        i, counter = 0, px.local(1, px.i64)
        counter[0] = 0
        while i < limit[0]:
            i += 1
        while counter[0] < limit[0]:
            counter[0] += 1
        out[0] = i + counter[0]

    run[1, 1](np.array([5_000_000]), out := np.zeros(1, int))
    assert out[0] == 10_000_000


@px.kernel(check=True)
def use_the_heap(out, bug, size):
    for _ in range(3):
        cells, other = px.malloc(size, px.i32), px.malloc(2, px.i32)
        cells[: size - (bug == 1)] = 7
        out[px.global_idx.x] = cells[size - 1]
        px.free(out if bug == 2 else cells[int(bug == 6) :])
        if bug == 3:
            px.free(cells)
        again = px.malloc(size, px.i32)
        if bug == 4:
            out[px.global_idx.x] = cells[0]
        if bug == 5:
            px.atomic.add(cells[1:], 0, 1)
        px.free(again)
        px.free(other)


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        (1, "reads px.malloc memory that has not been written"),
        (2, "frees memory that px.malloc did not give"),
        (3, r"frees memory that block \(0, 0, 0\), thread \(0, 0, 0\) freed at .*`px.free"),
        (4, "uses memory that .* freed"),
        (5, "uses memory that .* freed"),
        (6, "frees a part of an array"),
    ],
)
def test_faults_on_the_heap(cpu, bug, message):
    with pytest.raises(px.KernelError, match=message):
        use_the_heap[2, 8](np.zeros(16, np.int32), bug, 5)


def test_memory_that_the_heap_gives_again_is_as_new(cpu):
    use_the_heap[2, 8](out := np.zeros(16, np.int32), 0, 100_000)
    assert (out == 7).all()

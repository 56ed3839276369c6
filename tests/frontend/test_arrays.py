import itertools
import math

import numpy as np
import pytest
from support import apply

import pyptx as px


@px.kernel
def copy2d(source, target):
    row, column = px.global_idx.y, px.global_idx.x
    if row < source.shape[0] and column < source.shape[1]:
        target[row, column] = source[row][column]


VIEWS = {
    "plain": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-1],
    "stepped": lambda a: a[1::2, 3::-2],
    "one row": lambda a: a[2:3],
    "new axis": lambda a: a[:, 1, None],
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("wrap", [np.asarray, px.asarray], ids=["numpy", "pyptx"])
def test_any_strides(device, name, wrap):
    view, values = VIEWS[name], np.arange(35, dtype=np.int16).reshape(5, 7)
    source, target, expected = wrap(values), wrap(np.zeros((5, 7), np.float32)), np.zeros((5, 7))
    copy2d[1, (8, 8)](view(source), view(target))
    view(expected)[...] = view(values)
    np.testing.assert_array_equal(np.asarray(target), expected)


@pytest.mark.webgpu_needs("f64")
def test_broadcast_and_misaligned_arrays(device):
    packed = np.zeros(49, np.uint8)[1:].view(np.float64).reshape(2, 3)
    copy2d[1, (4, 4)](np.broadcast_to(np.arange(3.0), (2, 3)), packed)
    assert packed.tolist() == [[0, 1, 2]] * 2


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_negative_indices(device, dtype):
    a, index = np.arange(100.0).reshape(1, 10, 10).repeat(20, 0), np.arange(-10, 10).astype(dtype)
    got = apply(lambda m, i: (m[i, -1], m[-2][i], m[i, -i - 1]), px.f64, a, index, width=3)
    np.testing.assert_array_equal(
        got.T, [a[0, index, -1], a[0, -2, index], a[0, index, -index - 1]]
    )


def test_slices_follow_python(device):
    def summary(a, start, stop, step):
        parts = a[start:stop:step], a[start::step], a[:stop:step], a[start:stop], a[::step][1:]
        return [len(part) + 100 * sum((i + 1) * x for i, x in enumerate(part)) for part in parts]

    cases = list(itertools.product((-9, -3, 0, 2, 7, 9), (-9, -1, 0, 4, 9), (-3, -1, 1, 2)))
    a = np.arange(1, 8)
    got = apply(summary, px.i64, np.tile(a, (len(cases), 1)), *np.array(cases).T.copy(), width=5)
    assert got.tolist() == [summary(a, *case) for case in cases]


def test_attributes_reshape_and_view(device):
    def facts(a):
        flat, words = a.reshape(-1), a.view(np.uint16)
        shapes = (
            *a.shape,
            a.ndim,
            a.size,
            a.itemsize,
            *a.T.shape,
            *a[..., None].shape,
            *words.shape,
            *a.strides,
        )
        return (
            *shapes,
            flat[7],
            a.reshape(2, 3, 2)[1, 0, 1],
            words[1, 3],
            a.view(np.int64)[2, 1],
            a.T[3, 1],
            a[1:][0, 2],
        )

    a = (np.arange(24, dtype=np.int32) * 70001).reshape(2, 3, 4)
    assert apply(facts, px.i64, a, width=20).tolist() == [list(facts(x)) for x in a]


@pytest.mark.webgpu_needs("f64")
def test_assigning_to_slices(device):
    def edit(a):
        a[0] = 7
        a[1, 1:] = (1, 2, 3)
        a[2:, ::2] = (8, 9)
        a[3, 1::2].fill(5)

    px.kernel(edit)[1, 1](a := np.zeros((4, 4)))
    edit(expected := np.zeros((4, 4)))
    np.testing.assert_array_equal(a, expected)


@pytest.mark.webgpu_needs("f64")
def test_zero_dimensional_and_bool_arrays(device):
    @px.kernel
    def run(scalar, flags):
        scalar[()] += flags[0] + flags[1] + flags[2]
        flags[2] = 0.5

    flags = np.array([2, 1, 0], np.uint8)
    run[1, 1](scalar := np.array(1.5), flags.view(bool))
    assert (scalar, flags.tolist()) == (3.5, [2, 1, 1])


@pytest.mark.not_on_webgpu("buffers of over 2 GiB")
def test_offsets_pass_two_to_the_31(device):
    @px.kernel
    def poke(a, index):
        a[index[0], index[1]] = 77

    a = px.empty((3, 2**30), px.u8)
    flat = a.reshape(-1)
    flat[2147483650:2147483656] = 0
    poke[1, 1](a, px.asarray([2, 5], px.i32))
    assert flat[2147483650:2147483656].numpy().tolist() == [0, 0, 0, 77, 0, 0]


@pytest.mark.thorough("webgpu")
def test_global_index_passes_two_to_the_31(device):
    @px.kernel
    def last(out):
        if px.block_idx.x == px.grid_dim.x - 1 and px.thread_idx.x == 1023:
            out[0], out[1] = px.global_idx.x, px.global_dim.x

    last[2**21 + 3, 1024](out := np.zeros(2, np.int64))
    assert out.tolist() == [2**31 + 3071, 2**31 + 3072]


@pytest.mark.webgpu_needs("f64")
def test_overlapping_arguments_see_each_other(device):
    @px.kernel
    def run(a, b):
        for i in range(len(a)):
            b[i] = a[i] + 1

    for values in (np.zeros(9), px.zeros(9)):
        run[1, 1](values[:-1], values[1:])
        assert np.asarray(values).tolist() == list(range(9))


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("dtype", [px.u8, px.f16, px.f32, px.c64])
def test_vector_loads_and_stores_with_tails(device, start, step, dtype):
    @px.kernel
    def run(a, out, totals):
        i = 4 * px.thread_idx.x
        values = px.load(a, i, width=4, count=len(a) - i, fill=9)
        px.store(out, i, [2 * v for v in values], count=len(a) - i)
        totals[i // 4] = sum(values)

    values = np.arange(40).astype(dtype)
    a, out, totals = px.asarray(values)[start::step][:10], px.zeros(16, dtype), px.zeros(4, dtype)
    run[1, 4](a, out, totals)
    expected = values[start::step][:10]
    assert out.numpy().tolist() == [*(2 * expected), *[0] * 6]
    assert totals.numpy().tolist() == np.append(expected, [9] * 6).reshape(4, 4).sum(1).tolist()


def test_local_arrays(device):
    def sort(a):
        work = px.local(6, a.dtype)
        for i in range(6):
            work[i] = a[i]
        for i in range(1, 6):
            while i > 0 and work[i - 1] > work[i]:
                work[i - 1], work[i] = work[i], work[i - 1]
                i -= 1
        return tuple(work)

    a = np.random.default_rng(1).random((50, 6), np.float32)
    np.testing.assert_array_equal(apply(sort, px.f32, a, width=6), np.sort(a))


@pytest.mark.webgpu_needs("f64")
def test_array_chosen_at_run_time(device):
    @px.kernel
    def run(a, rounds):
        front, back = a, px.shared(4, px.f64)
        i = px.thread_idx.x
        for _ in range(rounds):
            back[i] = front[i - 1] + 1
            px.sync_threads()
            front, back = back, front

    run[1, 4](a := np.arange(4.0), 2)
    assert a.tolist() == [4, 5, 2, 3]


def test_address(device):
    @px.kernel
    def run(a, out):
        out[0] = px.address(a[2:]) - px.address(a)

    run[1, 1](px.zeros((3, 5), px.f32), out := np.zeros(1, np.uint64))
    assert out[0] == 40


@pytest.mark.parametrize(
    "use",
    [
        lambda k, n, x: k,
        lambda k, n, x: -k * n + x[n],
        lambda k, n, x: math.exp(k) + np.sqrt(k) + abs(k) + round(k),
        lambda k, n, x: min(k, n) + max(x[0], k),
        lambda k, n, x: sum([x[i] for i in range(2)], k) if n > k and n else 0.0,
        lambda k, n, x: float(k) + int(k) + len(x[:n]) + k**n + (n << 2) + n // 2,
    ],
)
def test_an_array_without_axes_is_a_number(device, use):
    @px.kernel
    def compute(k: float, n: px.i32, x, out):
        for _ in range(n):
            out[0] += use(k, n, x)
        out[1] = k

    k, n, x = np.array(1.5, np.float32), np.array(3, np.int32), np.arange(5, dtype=np.float32)
    compute[1, 1](*map(px.asarray, (k, n, x)), out := px.zeros(2, px.f32))
    np.testing.assert_allclose(out.numpy(), [3 * use(k[()], n[()], x), k], rtol=1e-6)
    with pytest.raises(px.LaunchError, match="`n`: expected"):
        compute[1, 1](k, k, x, out)

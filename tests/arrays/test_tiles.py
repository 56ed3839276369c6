"""Tiles, against NumPy. On the CPU, the checker looks for races too."""

import math

import numpy as np
import pytest
from support import ARCHITECTURES, assemble, costly, normal

import pyptx as px
from pyptx import tile


def checked(function, **options):
    return px.kernel(function, check=px.Device().kind == "cpu", **options)


def apply(function: px.Const, shape: px.Const, a, b, out):
    corner = (0,) * len(shape)
    result = function(tile.load(a, corner, shape), tile.load(b, corner, shape))
    if isinstance(result, tile.Tile):
        tile.store(out, (0,) * result.ndim, result)
    elif px.thread_idx.x == px.block_dim.x - 1:
        out[()] = result


def check(function, shape, threads):
    a, b = normal(2, *shape)
    expected = np.asarray(function(a.copy(), b.copy()))
    out = px.zeros(expected.shape, px.f32)
    checked(apply)[1, threads](function, shape, px.asarray(a), px.asarray(b), out)
    np.testing.assert_allclose(out.numpy(), expected, rtol=1e-4, atol=1e-4)


def in_place(a, b):
    alias, column = a, a[:, :1]
    alias *= 2
    a += b.sum(0)
    return a + column


def in_a_loop(a, b):
    peak = a.max(1)
    for i in range(int(abs(a[0, 0])) + 2):
        if b[1, 2] > i:
            a, b = b, a - peak[:, None]
        peak = np.maximum(peak, a.min(1)) * 0.5
    return a * peak[:, None]


MATRICES = {
    "arithmetic": lambda a, b: np.where(a > b, np.exp(a), -b / 3) + (a < 0) * np.float32(2),
    "rows": lambda a, b: a - a.max(1, keepdims=True) + b.mean(0) + a.min(-1)[:, None],
    "everything": lambda a, b: a.sum() + b.max() + (a > 9).any() + a.var(),
    "places": lambda a, b: a.argmax(1)[:, None] + np.rint(b).argmin(0) + a.argmax(),
    "transposes": lambda a, b: a.T * 2 + b.sum(1) + b.T,
    "reshaped": lambda a, b: a.reshape(-1, 2)[:, 1] + b.T.reshape(-1)[::2],
    "slices": lambda a, b: a[1:, ::-1] - b[:-1] + a[2] + b[3, 1],
    "running totals": lambda a, b: a.cumsum(0) + np.cumsum(b, axis=1),
    "vectors": lambda a, b: (a @ b[0]) @ b + a[0] @ b[1],
    "triangles": lambda a, b: np.tril(a) + np.triu(np.round(b * 9), 2) + np.round(a, decimals=1),
    "functions of totals": lambda a, b: a * np.exp(b.max()) - math.log(np.exp(a).sum()),
    "product": lambda a, b: a @ b.T + 1,
    "in place": in_place,
    "in a loop": in_a_loop,
}


@pytest.mark.parametrize(
    ("shape", "threads"), [costly((16, 64), 128, on=["webgpu"]), ((10, 24), 96), costly((5, 6), 32)]
)
@pytest.mark.parametrize("name", MATRICES)
def test_matrices(device, name, shape, threads):
    check(MATRICES[name], shape, threads)


@pytest.mark.parametrize(("shape", "threads"), [((1000,), 128), ((3, 4, 40), 64), ((1,), 256)])
def test_other_ranks(device, shape, threads):
    check(lambda a, b: (a + b.sum(0)).cumsum(-1) - a.max(-1, keepdims=True), shape, threads)


@pytest.mark.parametrize("dtype", [costly(px.f32), px.f16, costly(px.i8, on=["webgpu"])])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[1:, :37], np.s_[::-1, ::2], np.s_[:0]], ids=str)
def test_edges(device, dtype, part):
    @checked
    def shifted(a, out):
        i, j = px.block_idx.x * 8 - 8, px.block_idx.y * 32 - 16
        tile.store(out, (i + 1, j), tile.load(a, (i, j), (8, 32), fill=7))

    whole = px.asarray((normal(20, 48) * 20).astype(dtype.dtype))
    a, out = whole[part], px.zeros((25, 64), dtype)
    shifted[(4, 3), 64](a, out[:, :61])
    expected = np.zeros((25, 64))
    expected[:, :61] = 7
    expected[1 : 1 + a.shape[0], : a.shape[1]] = a.numpy()
    np.testing.assert_array_equal(out.numpy(), expected)


def matmul(a, b, c, sides: px.Const, tf32: px.Const[bool] = False):
    m, n, depth = sides
    i, j = px.block_idx.x * m, px.block_idx.y * n
    total = tile.full((m, n), 0, px.i32 if a.dtype == px.i8 else px.f32)
    for k in range(0, a.shape[1], depth):
        total += tile.dot(tile.load(a, (i, k), (m, depth)), tile.load(b, (k, j), (depth, n)), tf32)
    tile.store(c, (i, j), np.maximum(total, 0))


def integers(dtype, *shape, transposed=False):
    """Small ones, which every type holds and every order of summing gets right."""
    values = np.random.default_rng(math.prod(shape)).integers(-3, 4, shape).astype(dtype.dtype)
    return px.asarray(values.T.copy()).T if transposed else px.asarray(values)


@pytest.mark.parametrize(
    ("dtype", "sides", "threads", "transposes", "depth"),
    [
        (px.bf16, (64, 64, 32), 128, (False, False), 168),
        costly(px.f16, (128, 32, 16), 256, (True, True), 48),
        costly(px.f16, (64, 80, 48), 128, (False, True), 96),
        (px.f16, (24, 40, 20), 96, (False, False), 45),
        (px.f16, (16, 32, 16), 64, (False, False), 0),
        (px.i8, (64, 32, 64), 128, (False, True), 144),
        (px.f8e4m3, (64, 32, 32), 128, (False, False), 64),
        (px.f32, (64, 32, 16), 128, (False, True), 40),
    ],
)
def test_products(generation, dtype, sides, threads, transposes, depth):
    m, n = sides[0] + 8, sides[1] + 16
    a = integers(dtype, m, depth, transposed=transposes[0])
    b = integers(dtype, depth, n, transposed=transposes[1])
    c = px.full((m, n), -1, px.f16)
    checked(matmul)[(2, 2), threads](a, b, c, sides, tf32=generation is not None)
    expected = a.numpy().astype(float) @ b.numpy().astype(float)
    np.testing.assert_array_equal(c.numpy(), np.maximum(expected, 0))


@pytest.mark.parametrize("stages", [costly(1), costly(2), 3])
def test_computed_factors_in_a_loop_that_is_itself_repeated(generation, stages):
    def chain(q, k, v, bias, out):
        for head in range(len(q)):
            queries, sums = tile.load(q[head], (0, 0), (64, 16)) * 2, tile.full((64, 16), 0, px.f32)
            for j in range(0, k.shape[1], 32):
                scores = queries @ tile.load(k[head], (j, 0), (32, 16)).T
                weights = np.sign(scores + tile.load(bias, (0, j), (64, 32))).astype(px.f16)
                sums = sums * 0.5 + weights @ (tile.load(v[head], (j, 0), (32, 16)) - 1)
            tile.store(out[head], (0, 0), sums)

    q, k, v = (integers(px.f16, 2, n, 16) for n in (64, 96, 96))
    bias, out = integers(px.f16, 64, 96), px.zeros((2, 64, 16), px.f32)
    checked(chain, stages=stages)[1, 128](q, k, v, bias, out)
    q, k, v, bias = (x.numpy().astype(float) for x in (q, k, v, bias))
    decay = np.repeat([0.25, 0.5, 1], 32)
    np.testing.assert_array_equal(out.numpy(), np.sign(2 * q @ k.mT + bias) * decay @ (v - 1))


def test_loads_that_go_a_turn_ahead(generation):
    @px.kernel
    def backwards(pages, table, count, out):
        total = tile.full(64, 0, px.f32)
        for i in range(count - 1, -1, -1):
            total = total * 2 + tile.load(pages[table[i]], 0, 64)
        tile.store(out, 0, total)

    pages, table = integers(px.f16, 5, 64), px.asarray(np.array([4, 0, 2], "i4"))
    for count in (0, 1, 3):
        backwards[1, 32](pages, table, count, out := px.full(64, 9, px.f32))
        expected = [1, 2, 4][:count] @ pages.numpy()[[4, 0, 2][:count]].astype(float)
        np.testing.assert_array_equal(out.numpy(), expected)


def test_gathers_scatters_and_atomics(device):
    @checked
    def move(table, rows, out, counts):
        chosen, columns = tile.load(rows, 0, 6, fill=99), tile.arange(40)
        picked = tile.gather(table, (chosen[:, None], columns), mask=chosen[:, None] < 99, fill=-1)
        tile.scatter(out, (tile.arange(6)[:, None], -1 - columns), picked, mask=columns < 39)
        tile.atomic_add(counts, -2, tile.map(lambda x, k: x * k + table[0, 0], columns, 2))

    table, rows = integers(px.i32, 7, 40), px.asarray(np.array([3, -1, 0, 3], "i4"))
    out, counts = px.zeros((6, 40), px.i32), px.zeros(30, px.i32)
    move[1, 96](table, rows, out, counts)
    host, expected = table.numpy(), np.full((6, 40), -1)
    expected[:4], expected[:, 0] = host[[3, -1, 0, 3], ::-1], 0
    np.testing.assert_array_equal(out.numpy(), expected)
    np.testing.assert_array_equal(counts.numpy(), np.arange(2, 32) * 2 + host[0, 0])


def test_accesses_keep_their_order(device):
    @checked
    def turn(a):
        own = px.shared(64, px.f32)
        own[px.thread_idx.x] = px.thread_idx.x
        for _ in range(3):
            tile.store(a, (0, 0), tile.load(a, (0, 0), (64, 64)).T + tile.load(own, 0, 64))
        a[px.thread_idx.x, 0] += px.block.sum(a[0, 63 - px.thread_idx.x])

    turn[1, 64](a := px.asarray(host := integers(px.f32, 64, 64).numpy()))
    for _ in range(3):
        host = host.T + np.arange(64)
    host[:, 0] += host[0].sum()
    np.testing.assert_array_equal(a.numpy(), host)


@pytest.mark.not_on_webgpu("shared tiles")
def test_shared_tiles(device):
    @checked
    def through(a, out):
        staged = tile.shared((16, 64), px.f16)
        tile.store(staged, (0, 0), tile.load(a, (0, 0), (16, 64)))
        staged[0, px.thread_idx.x] = 5
        tile.store(out, (0, 0), tile.load(staged.T, (0, -1), (64, 16), fill=1))

    through[1, 64](a := integers(px.f16, 16, 64), out := px.zeros((64, 16), px.f16))
    expected = np.vstack([np.ones(64), np.full(64, 5), a.numpy()[1:15]]).T
    np.testing.assert_array_equal(out.numpy(), expected)


def _in_a_branch(a):
    if px.thread_idx.x < 5:
        tile.store(a, (0, 0), tile.full((4, 4), 1))


def _after_a_return(a):
    if px.global_idx.x >= len(a):
        return
    tile.store(a, (0, 0), tile.full((4, 4), 1))


def _in_a_ragged_loop(a):
    for i in range(9):
        tile.store(a, (i, 0), tile.full((4, 4), 1))
        if a[px.thread_idx.x, 0]:
            break


def _through_a_view(a):
    load(a).T[0] += 1


def load(a, shape=(8, 16)):
    return tile.load(a, (0, 0), shape)


def stored(function):
    return lambda a: tile.store(a, (0, 0), function(a))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (_in_a_branch, "only some of the block's threads"),
        (_after_a_return, "only some of the block's threads"),
        (_in_a_ragged_loop, "only some of the block's threads"),
        (_through_a_view, "through a view"),
        (stored(lambda a: tile.load(a, (px.global_idx.x, 0), (4, 4))), "may differ from thread"),
        (stored(lambda a: load(a) * px.thread_idx.x), "may differ from thread"),
        (stored(lambda a: load(a) + load(a).T), r"shapes \(8,16\) \(16,8\)"),
        (stored(lambda a: load(a) @ load(a)), "size 8 is different from 16"),
        (stored(lambda a: tile.load(a, 0, 8)), "has 2 axes"),
        (stored(lambda a: load(a)[len(a)]), "known at compile time"),
        (stored(lambda a: load(a, (len(a), 8))), "known at compile time"),
        (
            stored(lambda a: tile.map(lambda x: px.atomic.add(a, (0, 0), x), load(a))),
            "cannot write",
        ),
        (stored(lambda a: load(a, (512, 512))), "2048 elements of this tile"),
        (
            stored(lambda a: (x := load(a, (256, 256))) - x.sum()),
            r"need 512 registers(.|\n)* 512 for f32\[256, 256\] from line \d+",
        ),
        (
            stored(lambda a: load(a, (32, 1024)) @ load(a, (1024, 32))),
            r"bytes of shared memory(.|\n)* for f32\[1024, 32\] from line \d+",
        ),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(px.CompileError, match=message) as caught:
        px.kernel(function).compile(np.zeros((40, 32), "f4"), arch="sm_90")
    assert __file__ in str(caught.value)


def test_launches_that_cannot_have_tiles(cpu):
    kernel, a = px.kernel(stored(load)), np.zeros((8, 16), "f4")
    with pytest.raises(px.CompileError, match="multiple of 32 threads"):
        kernel[1, (16, 4)](a)
    with pytest.raises(px.LaunchError, match="`over` counts threads"):
        kernel.over(64)(a)


def _dequantised(a, b, half):
    return ((a & 15).astype(half) - 8) * b + (a >> 4).astype(half) * b[:, :1] - a.astype(half)


@pytest.mark.parametrize("half", [px.f16, px.bf16])
@pytest.mark.parametrize("byte", [px.u8, px.i8])
@pytest.mark.thorough("webgpu")
def test_bytes_and_halves_are_computed_in_pairs(device, byte, half):
    @px.kernel(fma=False)
    def widen(a, b, out):
        whole = (0, 0), (32, 64)
        tile.store(out, (0, 0), _dequantised(tile.load(a, *whole), tile.load(b, *whole), half))

    a = np.random.default_rng(0).permutation(2048).astype(byte.dtype).reshape(32, 64)
    b = normal(32, 64).astype(half.dtype)
    widen[1, 64](px.asarray(a), px.asarray(b), out := px.zeros(b.shape, half))
    np.testing.assert_array_equal(out.numpy(), _dequantised(a, b, half.dtype).astype(half.dtype))
    ptx = widen.compile(a, b, b.copy(), arch="sm_90").ptx
    assert f"mul.rn.{half.name}x2" in ptx and (half is px.bf16 or "cvt.rn.f" not in ptx)


@pytest.mark.parametrize("label", [0, 700, -1, 2**32 + 5, 2**32 - 1, 5 - 2**32])
def test_columns_are_compared_with_a_wide_label(device, label):
    @px.kernel
    def one_hot(labels, out):
        tile.store(out, 0, (tile.arange(1024) == labels[0]) + 2 * (labels[0] != tile.arange(1024)))

    one_hot[1, 64](px.asarray(np.array([label])), out := px.zeros(1024, px.i32))
    np.testing.assert_array_equal(out.numpy(), 2 - (np.arange(1024) == label))


@pytest.mark.parametrize(
    ("step", "view", "needs_barrier"),
    [
        (96, lambda a, j: a[0], False),
        (192, lambda a, j: a[j % 2], False),
        (32, lambda a, j: a[0], True),
        (96, lambda a, j: a[0, j // 64 :], True),
    ],
)
def test_stores_in_a_loop_meet_only_if_they_may_overlap(device, step, view, needs_barrier):
    def steps(a):
        for j in range(0, a.shape[1], step):
            tile.store(view(a, j), j, tile.full(96, j))

    checked(steps)[1, 32](a := px.zeros((2, 500), px.i32))
    expected = np.zeros((2, 500), "i4")
    for j in range(0, 500, step):
        view(expected, j)[j : j + 96] = j
    np.testing.assert_array_equal(a.numpy(), expected)
    assert ("barrier" in px.kernel(steps).compile(expected, arch="sm_90").ir) == needs_barrier


def total_of_parts(x, out):
    sums = tile.full(256, 0.0)
    for j in range(0, len(x), 256):
        sums += tile.load(x, j, 256)
    tile.atomic_add(out, 1, sums.sum())


def test_a_number_is_added_once_for_each_block(device):
    checked(total_of_parts)[3, 64](px.full(1000, 1, px.f32), out := px.zeros(2, px.f32))
    assert out.numpy().tolist() == [0, 3000]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_gpu_takes_hints_at_later_loads(arch):
    vector = px.Array[px.f32, 1]
    ptx = px.kernel(total_of_parts, stages=4).compile(vector, vector, arch=arch).ptx
    assert "prefetch.global.L2" in ptx
    assemble(ptx, arch)

"""Matrix instructions against NumPy. Small integers keep every product exact."""

import numpy as np
import pytest

import pyptx as px
from pyptx import cuda, tile


def integers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def staged(matrix, shape, transposed, swizzle=None):
    """A shared tile of `matrix`, written one element at a time."""
    stored = tile.shared(shape[::-1] if transposed else shape, matrix.dtype, swizzle)
    result = stored.T if transposed else stored
    for i in range(px.thread_idx.x, shape[0] * shape[1], px.block_dim.x):
        result[divmod(i, shape[1])] = matrix[divmod(i, shape[1])]
    return result


def check_product(kernel, threads, shape, dtypes, *settings):
    (m, n, k), total = shape, px.i32 if dtypes[0] == px.i8 else px.f32
    a, b, c = integers((m, k), dtypes[0]), integers((k, n), dtypes[1], 1), np.zeros((m, n), total)
    kernel[1, threads](a, b, c, shape, *settings)
    np.testing.assert_array_equal(c, 2 * a.astype(float) @ b.astype(float))


@px.kernel
def by_mma(a, b, c, shape: px.Const, transposed: px.Const, swizzle: px.Const):
    m, n, k = shape
    left, right = (
        staged(a, (m, k), transposed[0], swizzle),
        staged(b, (k, n), transposed[1], swizzle),
    )
    px.sync_threads()
    total = tile.zeros((m, n), dtype=c.dtype)
    cuda.mma(total, cuda.ldmatrix(left, "a"), cuda.ldmatrix(right, "b"))
    for step in range(2):
        xs, ys = left.part((m, k // 2), 0, step), right.part((k // 2, n), step, 0)
        cuda.mma(total, cuda.ldmatrix(xs, "a"), cuda.ldmatrix(ys, "b"))
    tile.store(c, (0, 0), total)


@pytest.mark.needs(89)
@pytest.mark.parametrize(
    ("dtypes", "transposed", "swizzle"),
    [
        ((px.f16, px.f16), (False, True), 128),
        ((px.bf16, px.bf16), (False, False), 64),
        ((px.f16, px.f16), (True, True), 32),
        ((px.bf16, px.bf16), (True, False), 0),
        ((px.f8e4m3, px.f8e5m2), (False, True), 64),
        ((px.i8, px.i8), (False, True), 32),
    ],
)
def test_mma(device, dtypes, transposed, swizzle):
    check_product(by_mma, 32, (32, 32, 64), dtypes, transposed, swizzle)


@px.kernel
def by_wgmma(a, b, c, shape: px.Const, transposed: px.Const, swizzle: px.Const, loads: px.Const):
    m, n, k = shape
    left, right = (
        staged(a, (m, k), transposed[0], swizzle),
        staged(b, (k, n), transposed[1], swizzle),
    )
    cuda.fence_async()
    px.sync_threads()
    total = tile.zeros((m, n), 4, c.dtype).map(lambda x, row, column: x + 7)
    cuda.wgmma(total, cuda.ldmatrix(left, "a", 4) if loads else left, right, add=len(c) == 0)
    for step in range(2):
        cuda.wgmma(total, left.part((m, k // 2), 0, step), right.part((k // 2, n), step, 0))
    cuda.wgmma_wait(total)
    tile.store(c, (0, 0), total, edge=False)


@pytest.mark.needs(90, 90)
@pytest.mark.parametrize(
    ("shape", "dtypes", "transposed", "swizzle", "loads"),
    [
        ((64, 24, 128), (px.bf16, px.bf16), (False, True), 128, False),
        ((128, 128, 64), (px.f16, px.f16), (True, False), 128, False),
        ((64, 64, 64), (px.bf16, px.bf16), (True, False), 64, True),
        ((128, 32, 32), (px.f16, px.f16), (False, False), 32, True),
        ((64, 16, 64), (px.f16, px.f16), (True, True), 64, False),
        ((64, 32, 128), (px.f8e5m2, px.f8e4m3), (False, True), 128, True),
        ((64, 32, 64), (px.i8, px.i8), (False, True), 32, False),
    ],
)
def test_wgmma(device, shape, dtypes, transposed, swizzle, loads):
    check_product(by_wgmma, 128, shape, dtypes, transposed, swizzle, loads)


@pytest.mark.needs(90)
@pytest.mark.parametrize(("warps", "transposed"), [(1, False), (4, True)])
def test_stmatrix(device, warps, transposed):
    @px.kernel
    def run(out):
        stored = tile.shared((32, 64) if transposed else (64, 32), out.dtype)
        target = stored.T if transposed else stored
        numbered = tile.zeros((64, 32), warps).map(lambda x, row, column: x + 32 * row + column)
        cuda.stmatrix(target, numbered)
        px.sync_threads()
        for i in range(px.thread_idx.x, out.size, px.block_dim.x):
            out[divmod(i, 32)] = target[divmod(i, 32)]

    run[1, 32 * warps](out := np.zeros((64, 32), np.float16))
    np.testing.assert_array_equal(out, np.arange(out.size).reshape(out.shape))


@pytest.mark.needs(80)
def test_rows_parts_and_chained_products(device):
    @px.kernel
    def run(a, b, c, peaks):
        right = staged(b, (16, 16), False)
        px.sync_threads()
        first = tile.zeros((32, 32)).map(lambda _, row, column: px.f32(a[row, column]))
        largest = first.reduce_rows(max)
        for row, value in zip(first.rows, largest, strict=True):
            px.atomic.max(peaks, row, value)
        shifted = first.map_rows(lambda x, peak: x - peak, largest).part((32, 16), 0, 1)
        product = tile.zeros((32, 16))
        cuda.mma(product, shifted.operand(px.f16), cuda.ldmatrix(right, "b"))
        first.add_part(product, 0, 0)
        tile.store(c, (1, 2), first)

    a = np.random.default_rng(0).integers(0, 99, (32, 32)).astype(np.float32)
    b, c, peaks = integers((16, 16), px.f16), np.zeros((40, 40), px.f32), np.zeros(32, px.f32)
    run[1, 32](a, b, c[:30, :31], peaks)
    np.testing.assert_array_equal(peaks, a.max(axis=1))
    a[:, :16] += (a[:, 16:] - peaks[:, None]) @ b.astype(float)
    np.testing.assert_array_equal(c, np.pad(a[:29, :29], ((1, 10), (2, 9))))


def f16_tile(*shape):
    return tile.shared(shape, px.f16)


def group(*shape):
    return tile.zeros(shape, 4)


def read_early():
    cuda.wgmma(total := group(64, 16), f16_tile(64, 16), f16_tile(16, 16))
    return total.values


def read_after_one_path_waited():
    cuda.wgmma(total := group(64, 16), f16_tile(64, 16), f16_tile(16, 16))
    if px.block_idx.x:
        cuda.wgmma_wait(total)
    return total.values


def operands(first, second):
    return cuda.ldmatrix(f16_tile(16, 16), first), cuda.ldmatrix(f16_tile(16, 16), second)


def fp8_tile(*shape):
    return tile.shared(shape, px.f8e4m3)


MISTAKES = [
    ("sm_75", "mma needs sm_80", lambda: cuda.mma(tile.zeros((16, 16)), *operands("a", "b"))),
    ("sm_80", "wgmma needs sm_90,", read_early),
    ("sm_100", "wgmma needs sm_90,", read_early),
    ("sm_89", "mbarrier needs sm_90", lambda: cuda.mbarriers(1)),
    ("sm_90", "still be writing", read_early),
    ("cpu", "still be writing", read_after_one_path_waited),
    ("cpu", 'operand "a"', lambda: cuda.mma(tile.zeros((16, 16)), *operands("b", "a"))),
    ("cpu", "does not fit", lambda: cuda.mma(tile.zeros((16, 32)), *operands("a", "b"))),
    ("cpu", "add up in", lambda: cuda.mma(tile.zeros((16, 16), 1, px.i32), *operands("a", "b"))),
    ("cpu", "warpgroup's acc", lambda: cuda.wgmma(tile.zeros((64, 16)), 1, 2)),
    (
        "cpu",
        "shared tile",
        lambda: cuda.wgmma(group(64, 16), f16_tile(64, 16), f16_tile(2, 16, 16)),
    ),
    (
        "cpu",
        "cannot multiply",
        lambda: cuda.wgmma(group(64, 32), f16_tile(64, 32), fp8_tile(32, 32)),
    ),
    ("cpu", "not adjacent", lambda: cuda.wgmma(group(64, 32), fp8_tile(64, 32), fp8_tile(32, 32))),
    ("cpu", "swizzled", lambda: cuda.wgmma(group(64, 8), f16_tile(64, 16), f16_tile(16, 8))),
    ("cpu", "cannot have `swizzle=128`", lambda: tile.shared((8, 32), px.f16, 128)),
    ("cpu", "only known at run time", lambda: f16_tile(px.block_dim.x, 16)),
    ("cpu", "do not divide", lambda: f16_tile(64, 64).part((24, 64))),
    ("cpu", "no part 2 of 2", lambda: f16_tile(64, 64).part((32, 64), 2)),
    ("cpu", "cannot have the shape", lambda: group(32, 8)),
    ("cpu", "does not fit a tile", lambda: cuda.stmatrix(f16_tile(16, 32), tile.zeros((16, 16)))),
    ("sm_90", "needs launch bounds", lambda: cuda.set_max_registers(40)),
    ("sm_90", "no barrier 0", lambda: cuda.named_barrier(0, 64)),
    ("sm_90", "must be packed", lambda: cuda.pack(px.f16, 1, 2) + cuda.pack(px.bf16, 1, 2)),
]


@px.kernel
def attempt(function):
    function()


@pytest.mark.parametrize(("arch", "message", "function"), MISTAKES, ids=[x[1] for x in MISTAKES])
def test_mistakes_are_found_at_the_callers_line(arch, message, function):
    with pytest.raises(px.CompileError, match=message) as caught:
        attempt.compile(function, arch=arch)
    assert caught.value.file == __file__
    assert caught.value.hint

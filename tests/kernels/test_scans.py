"""Running sums, histograms, sorting and random fills."""

import numpy as np
import pytest
from support import assert_rounded, costly, edge_values, normal

import pyptx as px
from pyptx import kernels

RADIX_SORT = pytest.mark.webgpu_needs("64-bit atomics", shared_bytes=48 << 10)


@pytest.mark.parametrize(
    ("shape", "dtype", "result"),
    [
        costly((300_001,), px.i32, None, on=["webgpu"]),
        ((3, 20_000), px.i32, px.i32),
        ((7, 2, 37), px.u8, None),
        costly((9000,), px.bool, px.i16),
        ((4, 0), px.i64, None),
    ],
)
@pytest.mark.webgpu_needs("64-bit atomics", "long loops")
def test_cumsum_of_integers(either_plan, shape, dtype, result):
    x = np.random.default_rng(0).integers(-(1 << 31), 1 << 31, shape).astype(dtype)
    found, expected = kernels.cumsum(x, dtype=result).numpy(), np.cumsum(x, -1, result)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "bits"),
    [(px.f32, 23), costly(px.bf16, 23, on=["webgpu"]), costly(px.f64, 44)],
)
@pytest.mark.webgpu_needs("64-bit atomics", "long loops")
def test_cumsum_of_floats_in_place(either_plan, dtype, bits):
    x = abs(normal(2, 50_003, dtype=dtype))
    exact, array = np.cumsum(x.astype(float), -1), px.asarray(x)
    assert_rounded(kernels.cumsum(array, array), exact, 8 * 2.0**-bits * exact)


@pytest.mark.parametrize(
    ("bins", "range", "dtype"),
    [
        (30, (-1.5, 1.5), px.f64),
        (9000, (-3, 0.1), px.f32),
        (7, (-2, 5), px.i8),
        (1, (0, 1), px.f16),
    ],
)
@pytest.mark.webgpu_needs("f64", "64-bit atomics")
def test_histogram(device, bins, range, dtype):
    edges = np.linspace(*range, bins + 1)
    near = [np.nextafter(edges, side) for side in (-9, 9)]
    odd = [np.nan, np.inf] * (dtype != px.i8)
    x = np.concatenate([normal(40_000) * 2, edges, *near, odd]).astype(dtype)
    x = x[~(abs(x) < 1e-308) | (x == 0)] if device.kind == "webgpu" else x  # it may flush these
    expected = np.histogram(x.astype(float), bins, range)[0]
    found = kernels.histogram(x, bins, range, px.full(bins, 5, px.i64))
    np.testing.assert_array_equal(found.numpy(), expected, strict=True)
    assert not kernels.histogram(x[:0], bins, range).numpy().any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("shape", "dtype", "descending"),
    [
        pytest.param((20_011,), px.f32, False, marks=RADIX_SORT),
        pytest.param((2, 5000), px.i64, True, marks=[RADIX_SORT, pytest.mark.thorough]),
        ((3, 2, 300), px.bf16, True),
        pytest.param((9000,), px.u8, False, marks=[RADIX_SORT, pytest.mark.thorough]),
        costly((5, 1), px.f64, False),
        ((40,), px.bool, True),
        ((0, 3), px.i16, False),
    ],
)
def test_sort(either_plan, shape, dtype, descending):
    values = edge_values(dtype, 2000)
    x = np.random.default_rng(1).choice(
        np.concatenate([values, ~values if values.dtype.kind in "biu" else -values]), shape
    )
    x.flat[:13] = values[: min(13, x.size)]
    keys = np.unique(x.astype(float) if dtype == px.bf16 else x, return_inverse=True)[1]
    order = np.argsort(keys.reshape(shape) * (-1 if descending else 1), -1, stable=True)
    found, origins = kernels.sort(x, descending=descending, indices=True)
    np.testing.assert_array_equal(origins.numpy(), order, strict=True)
    assert found.numpy().tobytes() == np.take_along_axis(x, order, -1).tobytes()
    assert kernels.sort(x, descending=descending).numpy().tobytes() == found.numpy().tobytes()


@pytest.mark.parametrize("dtype", [px.f32, px.bf16, costly(px.f64, on=["webgpu"])])
def test_random_fills(device, dtype):
    def filled(fill, *args, size=40_001, dtype=dtype, device=device):
        return fill(px.empty(size, dtype, device), *args).numpy()

    uniform, gauss = filled(kernels.fill_uniform, 1), filled(kernels.fill_normal, 1, 3, 2)
    assert 0 <= uniform.min() < 0.001 < 0.99 < uniform.max() < 1
    assert uniform.astype(float).var() == pytest.approx(1 / 12, rel=0.02)
    assert (gauss.astype(float).mean(), gauss.astype(float).std()) == pytest.approx(
        (3, 2), abs=0.04
    )
    assert (filled(kernels.fill_uniform, 2) != uniform).mean() > 0.99
    assert (
        filled(kernels.fill_normal, 1, 3, 2, size=999, device="cpu").tobytes()
        == gauss[:999].tobytes()
    )
    dice = filled(kernels.fill_integers, (1 << 64) - 1, -2, 4, dtype=px.i8)
    np.testing.assert_allclose(np.bincount(dice + 2), np.full(6, len(dice) / 6), rtol=0.05)


def test_bad_arguments(cpu):
    x = px.zeros(4, px.u8)
    for call, message in [
        (lambda: kernels.cumsum(np.ones(2, complex)), "real numbers"),
        (lambda: kernels.sort(np.float32(1)), "needs an axis"),
        (lambda: kernels.histogram(x, 0, (0, 1)), "`bins`"),
        (lambda: kernels.histogram(x, 4, (1, 1)), "`range`"),
        (lambda: kernels.histogram(x, 4, None), "`range`"),
        (lambda: kernels.fill_uniform(x, 0), "cannot hold"),
        (lambda: kernels.fill_normal(x, -1), "`seed`"),
        (lambda: kernels.fill_integers(x, 0, 0, 257), "too wide"),
    ]:
        with pytest.raises(px.LaunchError, match=message):
            call()

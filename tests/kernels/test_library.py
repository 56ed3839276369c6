import numpy as np
import pytest
from support import costly

import pyptx as px
from pyptx import kernels
from pyptx.capture.dependencies import CALL_GUARD
from pyptx.runtime.jit import cache


def random(*shape, dtype=np.float32):
    return (np.random.default_rng(sum(shape)).normal(size=shape) * 9).astype(dtype)


def assert_product(result, a, b):
    np.testing.assert_allclose(
        np.asarray(result), a.astype(float) @ b, rtol=1e-5, atol=1e-4 * a.shape[1]
    )


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (64, 128, 32),
        (130, 67, 45),
        (700, 8, 20),
        (9, 70, 1030),
        costly((64, 64, 1040)),
        (5, 3, 0),
        (0, 4, 4),
    ],
)
def test_sgemm(either_plan, shape):
    m, n, k = shape
    a, b = random(m, k), random(k, n)
    assert_product(
        kernels.sgemm(px.asarray(a), px.asarray(b), px.full((m, n), np.nan, px.f32)), a, b
    )


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1280, 1152, 72), (1201, 1103, 77), (1204, 1100, 76)])
def test_large_sgemm(gpu, shape):
    m, n, k = shape
    a, b = random(m, k), random(k, n)
    assert_product(kernels.sgemm(a, b), a, b)


@pytest.mark.thorough("webgpu")
def test_sgemm_with_strides_and_an_output_that_is_an_input(either_plan):
    a = random(70, 70)
    on_device = px.asarray(a)
    assert kernels.sgemm(on_device.T, on_device[::-1], out=on_device) is on_device
    assert_product(on_device, a.T, a[::-1])
    assert_product(kernels.sgemm(a, a, out=np.empty_like(a)), a, a)


def test_sgemm_keeps_infinities_where_they_belong(either_plan):
    a, b = random(9, 9), random(9, 9)
    a[8, 8] = np.inf
    assert_product(kernels.sgemm(a, b), a, b)


@pytest.mark.parametrize("size", [0, costly(1), 1000, costly(8192), 100_003])
@pytest.mark.parametrize("dtype", [px.f32, px.f16, px.u8, px.i32, px.c64, px.bool])
def test_sum(device, size, dtype):
    a = np.abs(random(size)).astype(dtype)
    assert complex(kernels.sum(a)) == pytest.approx(a.astype(complex).sum(), rel=1e-6)


def test_sum_of_views(device):
    a = random(300, 200, dtype=np.int64)
    for view in (lambda x: x.T, lambda x: x[::2, 1:], lambda x: x[:, 3], lambda x: x[2, 3, ...]):
        assert int(kernels.sum(view(px.asarray(a)))) == view(a).sum()


@pytest.mark.parametrize("shape", [(1, 1), (128, 192), (131, 70), (0, 3)])
@pytest.mark.parametrize("dtype", [px.u8, px.f32, px.c128, np.dtype("i2,f4")])
def test_transpose(device, shape, dtype):
    a = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    np.testing.assert_array_equal(kernels.transpose(a).numpy(), a.T)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.sgemm(random(2, 3), random(2, 3)), "shapes must be"),
        (lambda: kernels.sgemm(np.ones((2, 2)), np.ones((2, 2))), "must be f32"),
        (lambda: kernels.sgemm(random(2, 2), random(2, 2), out=random(3, 2)), "`out` must be"),
        (lambda: kernels.transpose(random(4)), "must be 2-D"),
        (lambda: kernels.sum(np.zeros(2, "i4,i4")), "must be numbers"),
    ],
)
def test_bad_arguments(cpu, call, message):
    with pytest.raises(px.LaunchError, match=message):
        call()


def test_launches_repeat_no_call(cpu, monkeypatch):
    """A guard that calls into Python would cost more than the launch."""
    obtain, guards = cache.obtain, []

    def noting(*args, **keywords):
        found = obtain(*args, **keywords)
        guards.extend(found.dependencies.guards)
        return found

    monkeypatch.setattr(cache, "obtain", noting)
    x = px.zeros((3, 24), px.f16)
    kernels.rms_norm(kernels.add(kernels.softmax(x), 1.5))
    kernels.sort(px.reduce(max, x, initial=0.0, axis=1))
    assert guards
    assert not [guard for guard in guards if guard.kind == CALL_GUARD]

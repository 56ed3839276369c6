"""Products of 16-bit floats are exact in f32. Adding n of them costs at most n roundings, each of
one unit since tensor cores truncate; in practice, errors of random sign leave about the root."""

import math

import numpy as np
import pytest
from pyptx.kernels.linalg import choices, matmul
from support import assert_rounded, costly, normal

import pyptx as px
from pyptx import kernels


def check(result, a, b, bits=23, then=lambda x: x):
    a, b = np.asarray(a).astype(float), np.asarray(b).astype(float)
    slack = 2.0**-bits * math.sqrt(a.shape[-1]) * (abs(a) @ abs(b))
    assert_rounded(result, then(a @ b), slack)


def stored(array, transposed):
    return px.asarray(array.T).T if transposed else px.asarray(array)


@pytest.mark.parametrize(
    ("shape", "dtype", "transposed"),
    [
        ((512, 768, 320), px.bf16, (False, False)),
        costly((256, 256, 64), px.f16, (True, True)),
        ((392, 504, 200), px.f16, (False, True)),
        costly((136, 72, 40), px.bf16, (True, False)),
        ((129, 67, 33), px.bf16, (False, False)),
        costly((1, 1, 1), px.f16, (True, True)),
        costly((24, 1, 16), px.f16, (False, False)),
        ((20, 72, 2100), px.bf16, (True, False)),  # blocks share the depth
        costly((128, 128, 2112), px.f16, (False, True)),
        costly((128, 128, 4096), px.f16, (False, False)),
        ((256, 380, 136), px.bf16, (False, False)),
        costly((256, 380, 136), px.f16, (True, True)),
        ((3, 70, 1160), px.bf16, (False, True)),  # few rows
        costly((13, 9, 4104), px.f16, (False, True)),
        costly((1, 300, 8), px.f16, (False, True)),
        ((5, 8, 0), px.f16, (False, False)),
        ((0, 8, 8), px.f16, (False, False)),
    ],
)
def test_shapes_and_transposes(generation, shape, dtype, transposed):
    (m, n, k), whole = shape, px.full((shape[0] + 1, shape[1] + 8), 7, dtype)
    a, b = normal(m, k, dtype=dtype), normal(k, n, dtype=dtype, seed=1)
    check(kernels.matmul(*map(stored, (a, b), transposed), whole[:m, :n]), a, b)
    assert (whole.numpy()[m] == 7).all()
    assert (whole.numpy()[:, n:] == 7).all()


@pytest.mark.needs(90, 90)
@pytest.mark.parametrize("choice", [costly(x) for x in choices.ON_HOPPER])
def test_every_form_of_tiles(device, monkeypatch, choice):
    monkeypatch.setattr(matmul, "is_cpu", lambda device: False)
    a, b, bias = normal(200, 136, dtype=px.bf16), normal(136, 296, dtype=px.bf16), normal(296)
    for shares in 1, 2:
        monkeypatch.setattr(matmul, "choose", lambda *_, n=shares: choice._replace(shares=n))
        result = px.op(kernels.matmul.__wrapped__)(
            px.asarray(a), px.asarray(b), epilogue=lambda x, at, bias: x + bias[at[1]], args=bias
        )
        check(result, a, b, then=lambda x: x + bias)


def test_an_epilogue_gets_the_whole_of_a_long_sum(generation):
    a, b, bias = normal(9, 2500, dtype=px.f16), normal(2500, 40, dtype=px.f16), normal(40)
    settings = {"epilogue": lambda x, index, bias: abs(x) + bias[index[1]], "args": (bias,)}
    first, again = (kernels.matmul(a, b, dtype=px.f32, **settings) for _ in range(2))
    check(first, a, b, then=lambda x: abs(x) + bias)
    np.testing.assert_array_equal(first, again)


def test_batches_broadcast(generation):
    a, b = normal(2, 1, 40, 24, dtype=px.bf16), normal(3, 24, 16, dtype=px.bf16)
    result = kernels.matmul(a, b, dtype=px.f32)
    assert result.dtype == px.f32
    check(result, a, b)


def test_epilogue_in_place(generation):
    a, b = normal(2, 70, 48, dtype=px.f16), normal(48, 88, dtype=px.f16)
    bias, residual = normal(88), normal(2, 70, 88, dtype=px.f16)

    def epilogue(total, index, bias, residual, scale):
        assert 0 <= index[1] < 70 and 0 <= index[2] < 88
        return kernels.gelu(scale * total + bias[index[-1]]) + residual[index]

    def exact(total):
        x = total / 4 + bias
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) + residual

    out = px.asarray(residual)
    assert kernels.matmul(a, b, out, epilogue=epilogue, args=(bias, out, 0.25)) is out
    check(out, a, b, then=exact)


@pytest.mark.parametrize(("shape", "fast"), [costly((256, 512, 384), False), ((70, 41, 150), True)])
def test_fp8(generation, shape, fast):
    m, n, k = shape
    a, b = normal(m, k, dtype=px.f8e4m3), normal(k, n, dtype=px.f8e5m2)
    check(kernels.matmul(a, stored(b, not fast), fast_fp8=fast), a, b, bits=15)


@pytest.mark.parametrize("shape", [(70, 41, 150), costly((20, 24, 5000))])
def test_int8_is_exact(generation, shape):
    (m, n, k), rng = shape, np.random.default_rng(0)
    a, b = (rng.integers(90, 128, size, dtype=np.int8) for size in ((m, k), (k, n)))
    a[::2] *= -1
    exact = a.astype(np.int64) @ b
    np.testing.assert_array_equal(kernels.matmul(a, b).numpy(), exact.astype(np.int32), strict=True)
    with pytest.raises(px.LaunchError, match="needs a result type"):
        kernels.matmul(a, b, epilogue=lambda total, _: total / 2)
    halved = kernels.matmul(a, b, dtype=px.f32, epilogue=lambda total, _: px.f32(total) / 2)
    np.testing.assert_array_equal(halved.numpy(), exact.astype(np.float32) / 2)


@pytest.mark.thorough
def test_tf32(generation):
    a, b = normal(140, 75), normal(75, 200, seed=1)
    check(kernels.matmul(a, b, tf32=True), a, b, bits=12)


def test_infinities_stay_in_their_rows(generation):
    a, b = normal(9, 9, dtype=px.f16), normal(9, 9, dtype=px.f16)
    a[8, 8] = np.inf
    assert np.isfinite(kernels.matmul(a, b).numpy()).all(axis=1).tolist() == [True] * 8 + [False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((2, 2), (2, 2), px.f32), "must be f16, bf16 or fp8"),
        (((2, 3), (2, 3), px.f16), "shapes must be"),
        (((3,), (3, 3), px.f16), "shapes must be"),
        (((2, 3, 3), (4, 3, 3), px.f16), "shapes must be"),
    ],
)
def test_bad_arguments(cpu, arguments, message):
    *shapes, dtype = arguments
    with pytest.raises(px.LaunchError, match=message):
        kernels.matmul(*(px.zeros(shape, dtype) for shape in shapes))

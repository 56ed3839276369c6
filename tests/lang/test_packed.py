import numpy as np
import pytest
from support import all_pairs, apply, edge_values

import pyptx as px
from pyptx import cuda

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("dtype", [px.f16, px.bf16])
def test_arithmetic(device, dtype):
    def results(x, y):
        a, b = cuda.pack(dtype, x, y), cuda.pack(dtype, px.f32(y), px.f32(2))
        return [n for z in (a + b, a - b, a * b, a.fma(b, a), -a, abs(a)) for n in z.unpack()]

    x, y = all_pairs(edge_values(dtype))
    a, b = np.stack([x, y], 1).astype(float), np.stack([y, np.full_like(y, 2)], 1).astype(float)
    expected = np.hstack([a + b, a - b, a * b, a * b + a, -a, abs(a)])
    rounded = np.vectorize(lambda number: float(dtype(number)))(expected)
    np.testing.assert_array_equal(apply(results, px.f32, x, y, width=12), rounded)


@pytest.mark.parametrize(("dtype", "limit"), [(px.f8e4m3, 448), (px.f8e5m2, 57344)])
def test_fp8_saturates(device, dtype, limit):
    x = np.concatenate([edge_values(px.f32, 200), [1e6, -470, 0.001]]).astype(np.float32)
    found = apply(lambda x: cuda.pack(dtype, x, -x, 64 * x, 1).unpack(), px.f32, x, width=4)
    expected = np.stack([x, -x, 64 * x, np.ones_like(x)], 1).clip(-limit, limit).astype(dtype)
    np.testing.assert_array_equal(found, expected.astype(np.float32))


def test_approximations(device):
    x = np.linspace(-60, 60, 1000, dtype=np.float32)
    found = apply(lambda x: (cuda.approx_exp2(x), cuda.approx_reciprocal(x)), px.f32, x, width=2)
    np.testing.assert_allclose(found, np.stack([2.0 ** x.astype(float), 1 / x], 1), rtol=2**-22)

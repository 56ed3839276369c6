"""Lists of arrays as arguments, as an optimiser has them."""

import numpy as np
import pytest
from example_ops import has_plans, python_launches

import pyptx as px

pytestmark = pytest.mark.not_on_webgpu("raw addresses")


@px.kernel
def step(parameters, gradients, rate):
    p, g = parameters[px.block_idx.x].reshape(-1), gradients[px.block_idx.x].reshape(-1)
    for i in range(px.thread_idx.x, len(p), px.block_dim.x):
        p[i] -= rate * g[i]


def numbers(count, seed):
    generator = np.random.default_rng(seed)
    shapes = [(1 + i % 7,) if i % 3 else (2, 1 + i % 5) for i in range(count)]
    return [generator.integers(0, 99, shape).astype("f4") for shape in shapes]


@pytest.mark.parametrize(("count", "kind"), [(3, list), (2500, list), (300, tuple)])
def test_thousands_of_arrays(device, count, kind):
    ps, gs = numbers(count, 0), numbers(count, 1)
    parameters, gradients = (kind(map(px.asarray, x)) for x in (ps, gs))
    for rate in range(4):
        step[count, 32](parameters, gradients, rate)
    for found, p, g in zip(parameters, ps, gs, strict=True):
        np.testing.assert_array_equal(found, p - 6 * g)


def test_views_loops_and_aliases(device):
    @px.kernel(check=True)
    def corners(matrices, out):
        for i, matrix in enumerate(matrices):
            out[i] = matrix[-1, 0] + matrix.shape[1]
        before = out[0]
        matrices[-1][0, 0] = 50
        out[1] = out[0] - before

    host = np.arange(24, dtype="f4").reshape(4, 6)
    whole, out = px.asarray(host), px.zeros(4, px.f32)
    corners[1, 1]([whole, whole.T[1:], whole[::-1, ::2], out.reshape(2, 2)], out)
    assert out.numpy().tolist() == [50, 26, 3, 5]


def test_tensors_that_change_at_each_step(device):
    torch = pytest.importorskip("torch")

    @px.op
    def descend(parameters, gradients, rate):
        step[len(parameters), 32](parameters, gradients, rate)

    parameters = [torch.tensor(x, device=str(device), requires_grad=True) for x in numbers(200, 0)]
    expected = [x.detach().clone() for x in parameters]
    for turn in range(24):
        gradients = [torch.rand_like(x) for x in parameters]
        with torch.no_grad(), python_launches() as launches:
            descend(parameters, gradients, 1 / (turn + 1))
        expected = [x - g / (turn + 1) for x, g in zip(expected, gradients, strict=True)]
    torch.testing.assert_close(parameters, expected)
    assert (parameters[-1]._version, gradients[0]._version) == (24, 0)
    assert launches.call_count == 0 or not has_plans(device)
    compiled = torch.compile(descend, fullgraph=True, backend="aot_eager")
    compiled(expected[:5], [x.clone() for x in expected[:5]], 1.0)
    assert not any(x.any() for x in expected[:5])


def test_bad_lists(cpu):
    x, frozen = px.zeros((2, 2), px.f32), np.zeros(2, "f4")
    frozen.flags.writeable = False
    for parameters, message in [
        ([], "at least one array"),
        ([x, px.zeros(2)], "one type"),
        ([x.T, x[0]], "differ in rank"),
        ([frozen], "read-only"),
        ([x, 1.0], "cannot take a list"),
    ]:
        with pytest.raises(px.LaunchError, match=message):
            step[1, 1](parameters, [x], 1.0)

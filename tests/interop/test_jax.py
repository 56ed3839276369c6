import os

import numpy as np
import pytest

import pyptx as px

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
from pyptx.interop.jax import function  # noqa: E402

pytestmark = pytest.mark.not_on_webgpu("sharing arrays with frameworks")


@px.kernel
def scale(x, k, out):
    i = px.global_idx.x
    if i < len(x):
        out[i] = k * x[i]


@pytest.fixture
def on_device(device):
    with jax.default_device(jax.devices(device.kind)[0]):
        yield device


@pytest.mark.parametrize("dtype", [px.f32, px.bf16, px.f8e4m3])
def test_arrays_in_and_out(on_device, dtype):
    x = jax.numpy.arange(4).astype(dtype.dtype)
    scale[1, 4](x, 2, out := px.empty(4, dtype))
    shared = jax.dlpack.from_dlpack(out)
    assert (shared.tolist(), shared.unsafe_buffer_pointer()) == ([0, 2, 4, 6], out.address)
    with pytest.raises(px.LaunchError, match="read-only"):
        scale[1, 4](out, 2, x)


def test_inside_jit(on_device):
    scaled = function(scale, lambda x, k: x)
    x = jax.numpy.arange(300, dtype="float32")
    np.testing.assert_array_equal(jax.jit(lambda x: scaled(scaled(x + 1, 2), 0.5) - 1)(x), x)
    rows = jax.jit(jax.vmap(lambda row: scaled(row.astype("bfloat16"), 3)))(x[:6].reshape(2, 3))
    assert rows.tolist() == [[0, 3, 6], [9, 12, 15]]


def test_errors_reach_the_caller(on_device):
    overwrite = function(
        px.kernel(lambda x, out: x.fill(0)), lambda x: x, configure=lambda x: (1, 1)
    )
    with pytest.raises(Exception, match="writes `x`, which is read-only"):
        jax.jit(overwrite)(jax.numpy.ones(2)).block_until_ready()


@px.kernel
def pick(x, options, out):
    if (i := px.global_idx.x) < len(x):
        out[i] = options[0][i] * options[1]


def test_call_sites_that_print_alike(on_device):
    picked, zeros = function(pick, lambda x, options: x), jax.numpy.zeros(2000)
    marked = zeros.at[1000].set(7.0)
    options = [(zeros, 1), (marked, 1), (marked, 0.0), (marked, -0.0)]
    options += [(np.array(x), 2) for x in (zeros, marked)]
    results = jax.jit(lambda x: [picked(x, each)[1000] for each in options])(zeros)
    assert [str(float(x)) for x in results] == ["0.0", "7.0", "0.0", "-0.0", "0.0", "14.0"]
    assert jax.jit(lambda x: picked(x, (x + 1, 2)))(marked)[1000] == 16


def test_results_that_are_accumulated_start_as_zeros(on_device):
    @px.kernel
    def count(x, counts, total):
        px.atomic.add(counts, x[px.global_idx.x], 1)
        if px.global_idx.x == 0:
            total[0] += 5

    counted = function(count, lambda x: (x, x), configure=lambda x: (1, len(x)))
    x = jax.numpy.arange(256) % 2
    for _ in range(4):  # XLA reuses the memory of the temporaries, and of earlier results
        counts, total = jax.jit(lambda x: counted(counted(x)[0] % 2 + x))(x)
        assert (counts[:3].tolist(), counts.sum(), total[0]) == ([128, 128, 0], 256, 5)


def test_a_traced_scalar_for_an_annotated_parameter(on_device):
    @px.kernel
    def shift(x, by: float, out):
        out[px.global_idx.x] = x[px.global_idx.x] + by

    shifted, x = function(shift, lambda x, by: x, configure=lambda *_: (1, 2)), jax.numpy.ones(2)
    assert jax.jit(shifted)(x, 1.5).tolist() == [2.5, 2.5]
    assert jax.vmap(shifted, (None, 0))(x, x * 2).tolist() == [[3, 3]] * 2

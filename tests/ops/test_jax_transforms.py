"""Ops under JAX's transformations, against its own operations."""

import os

import numpy as np
import pytest
from example_ops import (
    add_to,
    exp,
    has_plans,
    multiply,
    normalize,
    python_launches,
    scale,
    scale_kernel,
    square_in_place,
)
from support import run_python

import pyptx as px
from pyptx import kernels

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.not_on_webgpu("sharing arrays with frameworks")


@pytest.fixture
def random(device):
    generator = np.random.default_rng(0)
    with jax.default_device(jax.devices(device.kind)[0]):
        yield lambda *shape: jnp.asarray(generator.random(shape, "f4") + 0.5)


def close(found, expected):
    jax.tree.map(
        lambda *x: np.testing.assert_allclose(*x, 1e-4, 1e-4, strict=True), found, expected
    )


def ours(x, y):
    unit, norm = normalize(multiply(exp(x, y), scale(y, 3)))
    return exp(square_in_place(unit + 1)) / norm


def theirs(x, y):
    product = jnp.exp(x + y) * 3 * y
    norm = jnp.linalg.norm(product)
    return jnp.exp((product / norm + 1) ** 2) / jax.lax.stop_gradient(norm)


def summed(function):
    return lambda *args: function(*args).sum()


def scanned(function):
    return lambda x, y: jax.lax.scan(lambda state, row: (function(row, state),) * 2, y, x)[1]


TRANSFORMS = {
    "call": lambda f, x, y: f(x[0], y),
    "grad": lambda f, x, y: jax.grad(summed(f), (0, 1))(x[0], y),
    "vmap": lambda f, x, y: jax.vmap(f, (0, None))(x, y),
    "vmap twice": lambda f, x, y: jax.vmap(jax.vmap(f, (1, None)), (None, 1))(x, x),
    "vmap of grad": lambda f, x, y: jax.vmap(jax.grad(summed(f), 1), (0, None))(x, y),
    "grad of vmap": lambda f, x, y: jax.grad(summed(jax.vmap(f, (0, None))), 1)(x, y),
    "grad of scan": lambda f, x, y: jax.grad(summed(scanned(f)), (0, 1))(x, y),
    "checkpoint": lambda f, x, y: jax.grad(summed(jax.checkpoint(f)))(x[0], y),
}


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(random, name, is_compiled):
    transform = jax.jit(TRANSFORMS[name], static_argnums=0) if is_compiled else TRANSFORMS[name]
    x, y = random(3, 5), random(5)
    before = np.array(y)
    close(transform(ours, x, y), transform(theirs, x, y))
    close(y, before)


def test_a_second_derivative(random):
    hessian = jax.jacrev(jax.grad(lambda x: multiply(exp(x), x).sum()))
    close(jax.jit(hessian)(x := random(4)), jnp.diag((x + 2) * jnp.exp(x)))


def test_vmap_is_one_launch_and_later_runs_need_no_python(device, random):
    x, function = random(6, 5), jax.jit(jax.vmap(lambda row: scale(row, 2)))
    for turn in range(24):
        with python_launches() as launches:
            close(function(x + turn), 2 * (x + turn))
        assert launches.call_count <= 1
    assert launches.call_count == (0 if has_plans(device) else 1)


def test_traced_scalars(random):
    x = random(4)
    close(jax.jit(scale)(x, 2.5), 2.5 * x)
    close(jax.jit(jax.grad(summed(scale)))(x, 3), jnp.full(4, 3.0))
    close(jax.vmap(scale, (None, 0))(x, x), jnp.outer(x, x))
    with pytest.raises(px.Error, match="None for `k`"):
        jax.grad(summed(scale), 1)(x, 3.0)
    with pytest.raises(px.Error, match="cannot read an array's values"):
        jax.jit(px.op(lambda x, n: px.empty(int(n), px.f32)))(x, 3)


def test_a_written_input_is_aliased(random):
    x = random(1000)
    expected, address = np.array(x * x), x.unsafe_buffer_pointer()
    result = jax.jit(square_in_place, donate_argnums=0)(x)
    close(result, expected)
    assert result.unsafe_buffer_pointer() == address
    for call in (add_to, jax.jit(add_to)):
        with pytest.raises(px.Error, match="does not return"):
            call(result, result)


def test_an_array_is_not_written_in_place_beside_one_of_ours(random):
    x, ours = random(3), px.full(3, 1, px.f32)
    before = x.tolist()
    with pytest.raises(px.Error, match=r"read-only|does not return"):
        add_to(x, ours)
    assert x.tolist() == before


def test_results_in_any_order_of_axes(random):
    turned = px.op(lambda x: (x.copy().transpose(1, 2, 0), x, len(x)))
    for call in (turned, jax.jit(turned)):
        found = call(x := random(2, 3, 4))
        close(found[:2], (x.transpose(1, 2, 0), x))
        assert found[2] == 2


def test_library_calls(random):
    x = random(3, 40)
    assert isinstance(kernels.softmax(x), px.Array)
    close(jax.jit(kernels.softmax)(x), jax.nn.softmax(x))
    close(jax.jit(jax.vmap(kernels.sum))(x), x.sum(1))
    close(jax.jit(px.elementwise(lambda x, k: x * k))(x, 2.0), 2 * x)
    close(*(jax.grad(lambda x, f=f: f(x)[0, 0])(x) for f in (kernels.softmax, jax.nn.softmax)))


def test_what_jax_cannot_do_is_refused(random):
    x, counter = random(3), px.zeros(3, px.f32)
    for function, message in [
        (lambda x: scale_kernel[1, 32](x, 2, x), "marked @px.op"),
        (px.op(lambda x: add_to(counter, x)), "only the framework's own arrays"),
        (px.op(lambda x: px.zeros(3)), "jax_enable_x64"),
    ]:
        with pytest.raises(px.Error, match=message):
            jax.jit(function)(x)


SHARDED = """
import sys, jax, numpy as np
sys.path[:0] = {path!r}
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
from example_ops import multiply
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

mesh = jax.make_mesh((2,), ("d",), axis_types=(AxisType.Auto,))
x = jax.device_put(np.arange(4, dtype="f4"), NamedSharding(mesh, P("d")))
f = jax.shard_map(multiply, mesh=mesh, in_specs=(P("d"), P()), out_specs=P("d"))
slopes = jax.jit(jax.grad(lambda x, w: f(x, w).sum(), (0, 1)))(x, np.float32([5, 7]))
print([x.tolist() for x in (*slopes, multiply(x, x), f(x, x[:2]))])
"""


def test_shard_map():
    output = run_python(
        "-c", SHARDED.format(path=[os.path.dirname(os.path.dirname(__file__))])
    ).stdout
    assert eval(output) == [[5, 7, 5, 7], [2, 4], [0, 1, 4, 9], [0, 1, 0, 3]]

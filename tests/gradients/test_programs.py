"""Gradients of host code that launches kernels in loops, by itself and inside frameworks."""

import math
import re
from unittest import mock

import numpy as np
import pytest

import pyptx as px
from pyptx.runtime.ops import running

torch = pytest.importorskip("torch")
close = torch.testing.assert_close
shares_arrays = pytest.mark.not_on_webgpu("sharing arrays with frameworks")


@px.kernel
def kick(places, speeds, stiffness):
    if (i := px.global_idx.x) < len(places):
        speeds[i] += 0.1 * stiffness * math.sin(places[i - 1] - places[i])


@px.kernel
def drift(places, speeds):
    if (i := px.global_idx.x) < len(places):
        places[i] += 0.1 * speeds[i]


@px.kernel
def add_squares(x, total):
    if (i := px.global_idx.x) < len(x):
        px.atomic.add(total, 0, x[i] ** 2)


def advance(places, speeds, stiffness, steps):
    for _ in range(steps):
        kick.over(len(places))(places, speeds, stiffness)
        drift.over(len(places))(places, speeds)


def loss(places, speeds, stiffness, steps=(3, 4), run=advance):
    for _ in range(steps[0]):
        run(places, speeds, stiffness, steps[1])
    add_squares.over(len(places))(places, total := px.zeros(1, places.dtype))
    return total


def their_loss(places, speeds, stiffness, steps=12):
    for _ in range(steps):
        speeds = speeds + 0.1 * stiffness * (places.roll(1) - places).sin()
        places = places + 0.1 * speeds
    return places.square().sum().view(1)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def twice_checkpointed(places, speeds, stiffness, steps):
    for _ in range(2):
        px.checkpoint(advance)(places, speeds, stiffness, steps // 2)


@pytest.mark.parametrize(
    "run", [advance, px.checkpoint(advance), px.checkpoint(twice_checkpointed)]
)
def test_a_simulation_in_place(device, run):
    for n in (5, 300, 7, 7):
        given = *normal(2, n), torch.tensor(0.5)
        expected = torch.func.grad(lambda *x: their_loss(*x)[0], (0, 1, 2))(*given)
        arrays = [px.asarray(x.numpy().copy()) for x in given[:2]]
        value, found = px.value_and_grad(loss, (0, 1, 2))(*arrays, 0.5, run=run)
        close(
            [torch.tensor(x.numpy()) for x in (value, *found)],
            [their_loss(*given), *expected],
            rtol=1e-4,
            atol=1e-4,
        )
        assert (arrays[0].numpy() == given[0].numpy()).all()  # the function has written a copy


@px.kernel
def relax(state):
    if (i := px.global_idx.x) < len(state):
        state[i] -= 0.001 * state[i] ** 3


def relax_in_parts(state, parts, *smaller):
    for _ in range(parts):
        if smaller:
            px.checkpoint(relax_in_parts)(state, *smaller)
        else:
            relax.over(len(state))(state)


def states_kept(*parts):
    """The bytes of all arrays that a gradient makes, but for its result, in states."""

    def final(state):
        relax_in_parts(state, *parts)
        add_squares.over(len(state))(state, total := px.zeros(1, state.dtype))
        return total

    state = np.ones(1024)
    with mock.patch.object(running, "launch", side_effect=running.launch) as launch:
        gradient = px.grad(final)(state)
    x, slope = 1, 1
    for _ in range(math.prod(parts)):
        x, slope = x - 0.001 * x**3, slope * (1 - 0.003 * x**2)
    np.testing.assert_allclose(gradient, 2 * x * slope, 1e-12)
    return sum(launch.call_args.args[0].slot_bytes()) / state.nbytes


def test_checkpoints_keep_the_root_of_the_states(cpu):
    assert 30 <= states_kept(30) <= 32
    assert states_kept(10, 10, 10) <= 32


@shares_arrays
def test_pytorch_differentiates_an_op_without_a_backward(device):
    simulate = px.op(lambda x, v, k: loss(x.copy(), v.copy(), k))
    for turn in range(20):
        x, v = (
            x.to(str(device)).requires_grad_() for x in normal(2, 3 + turn % 2, dtype=torch.double)
        )
        close(*(torch.autograd.grad(f(x, v, 0.5), (x, v)) for f in (simulate, their_loss)))
    batch = normal(3, 4, dtype=torch.double).to(str(device))
    for f in (torch.func.vmap, torch.func.jacrev):
        close(
            *(
                f(torch.func.grad(lambda x, g=g: g(x, v, 0.5)[0]))(
                    batch if f is torch.func.vmap else x
                )
                for g in (simulate, their_loss)
            )
        )
    close(
        *(
            torch.func.grad(lambda b, g=g: torch.func.vmap(lambda x: g(x, v, 0.5))(b).sum())(batch)
            for g in (simulate, their_loss)
        )
    )
    assert torch.autograd.gradgradcheck(lambda x: simulate(x, v, 0.5), [x])
    compiled = torch.compile(simulate, fullgraph=True, backend="aot_eager")
    close(*(torch.autograd.grad(f(x, v, 0.5), (x, v)) for f in (compiled, their_loss)))


@shares_arrays
def test_an_op_that_writes_its_argument(device):
    @px.op
    def step(places, speeds):
        advance(places, speeds, 1.0, 12)
        return places, speeds

    x, v = (x.to(str(device)).requires_grad_() for x in normal(2, 6))
    ours = step(x * 1, v * 1)[0].square().sum()
    close(torch.autograd.grad(ours, (x, v)), torch.autograd.grad(their_loss(x, v, 1.0), (x, v)))


@shares_arrays
def test_jax_differentiates_it_too(device):
    jax = pytest.importorskip("jax")
    simulate, (x, v) = px.op(lambda x, v, k: loss(x.copy(), v.copy(), k)), normal(2, 9)
    slopes = jax.jit(jax.grad(lambda *args: simulate(*args)[0], (0, 2)))
    with jax.default_device(jax.devices("gpu" if device.kind == "cuda" else "cpu")[0]):
        found = slopes(x.numpy(), v.numpy(), 0.5)
    expected = torch.func.grad(lambda *x: their_loss(*x)[0], (0, 2))(x, v, torch.tensor(0.5))
    close([torch.tensor(np.array(x)) for x in found], list(expected), rtol=1e-4, atol=1e-4)


@px.op
def rounded(x):
    return px.elementwise(lambda x: np.rint(x))(x)


rounded.backward(lambda gradient, result, x: gradient)  # straight through


def test_a_backward_is_used_among_derived_gradients(device):
    def function(x):
        y = rounded(x)
        drift.over(len(x))(x, y)  # which overwrites the op's input
        drift.over(len(x))(y, x)  # and its result
        add_squares.over(len(x))(y, total := px.zeros(1, x.dtype))
        return total

    x = np.float32([0.3, 1.8])
    y = np.rint(x) + 0.1 * (x + 0.1 * np.rint(x))
    np.testing.assert_allclose(px.grad(function)(x), 2 * y * 1.11, 1e-6)
    with pytest.raises(px.Error, match="cannot use the backward of `rounded`"):
        px.jvp(function, (x,), (x,))


def test_derivatives_nest_on_the_host(device):
    def function(x):
        add_squares.over(len(x))(px.elementwise(lambda x: x * x)(x), total := px.zeros(1, x.dtype))
        return total

    x, direction = np.float32([1, 2, 3]), np.float32([1, 0, 2])
    slope, curvature = px.jvp(px.grad(function), (x,), (direction,))
    assert (slope.tolist(), curvature.tolist()) == ([4, 32, 108], [12, 0, 216])
    assert px.vjp(px.grad(function), x)[1](direction)[0].tolist() == [12, 0, 216]


def test_a_captured_argument_is_a_constant(device):
    @px.op
    def outer(x):
        return px.grad(lambda y: loss(y, x.copy(), 0.0, (1, 1)))(x)

    np.testing.assert_allclose(outer(np.float32([1, 2])), [2.2, 4.4], 1e-6)


def test_a_tuned_kernel_and_a_changed_global(device):
    settings = {"steps": 1}
    tuned = px.autotune({"block": [32, 64]}, grid=lambda places, block: -(-len(places) // block))

    def function(x, step=tuned(drift)):  # noqa: B008
        for _ in range(settings["steps"]):
            step(x, x.copy())
        return loss(x, x, 0.0, (0, 0)), px.stop_gradient(x)

    for settings["steps"] in (1, 2):
        slope, last = px.grad(function, has_aux=True)(np.float32([1]))
        assert [*slope, *last] == pytest.approx(
            [2 * 1.21 ** settings["steps"], 1.1 ** settings["steps"]]
        )


def test_check_gradient_names_the_worst_element(device):
    @px.kernel
    def spoil(gradient, x, out):
        out[px.thread_idx.x] = gradient[0] * x[px.thread_idx.x] * (2 + (px.thread_idx.x == 3))

    @px.op
    def squares(x):
        return loss(x, x, 0.0, (0, 0))

    x = np.linspace(1, 2, 5, dtype=np.float32)
    assert px.check_gradient(loss, x, x[::-1], 0.5) < 1e-3
    squares.backward(lambda g, _, x: spoil[1, 5](g, x, out := px.empty_like(x)) or out)
    with pytest.raises(
        px.Error, match=r"argument 0 at \[3\] is .*, but differences give"
    ) as caught:
        px.check_gradient(squares, x)
    assert caught.value.file == __file__
    with pytest.raises(px.Error, match="too coarse"):
        px.check_gradient(loss, x * 1e4, x * 1e-4, 0.5, argnums=1)


def test_the_derived_kernel_is_listed_and_needs_atomics_only_where_threads_meet():
    vector = px.Array[px.f32, 1]
    private = drift.compile(vector, vector, arch="sm_90", gradient=True)
    assert "places[i] += 0.1 * speeds[i]" in str(private.show())
    assert not re.search(r"\b(atom|red)\.", private.ptx)
    shared = kick.compile(vector, vector, float, arch="sm_90", gradient=True)
    assert len(re.findall(r"\b(?:atom|red)\.", shared.ptx)) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: px.grad(lambda y: y)(x), r"no gradient of px.f32 of shape \(3,\)"),
        (lambda x: px.grad(lambda y: y * y)(1.0), "cannot compute with an array"),
        (lambda x: px.grad(loss)(x.view(np.int32), x, 1), "no gradient by argument 0"),
        (lambda x: px.grad(loss, 3)(x, x, 1), "`argnums` cannot be"),
        (lambda x: px.grad(loss, has_aux=True)(x, x, 1), "has_aux"),
        (lambda x: px.grad(3)(x), "cannot take 3"),
        (lambda x: px.vjp(lambda y: y, x)[1](x[1:]), r"shape \(2,\), which does not match"),
        (lambda x: px.jvp(lambda y: y, x, x), "two tuples"),
        (lambda x: px.grad(lambda y, v=px.asarray(x): loss(y, v, 1))(x), "captured array"),  # noqa: B008
    ],
)
def test_mistakes_are_named_at_the_users_line(call, message):
    with px.Device("cpu"), pytest.raises(px.Error, match=message) as caught:
        call(np.ones(3, np.float32))
    assert caught.value.file == __file__

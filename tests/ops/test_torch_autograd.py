"""Ops under PyTorch's autograd and torch.func, against its own operations."""

import gc
import os
import warnings
import weakref

import pytest
from example_ops import (
    add_to,
    exp,
    has_plans,
    multiply,
    multiply_kernel,
    normalize,
    python_launches,
    scale,
    scale_kernel,
    square_in_place,
)

import pyptx as px

torch = pytest.importorskip("torch")
close = torch.testing.assert_close
pytestmark = pytest.mark.not_on_webgpu("sharing arrays with frameworks")
TURNS = 24


@pytest.fixture
def random(device):
    torch.manual_seed(0)

    def make(*shape, wanted=True, dtype=torch.float64):
        return torch.rand(shape, dtype=dtype, device=str(device)).add_(0.5).requires_grad_(wanted)

    return make


def ours(x, y):
    unit, norm = normalize(multiply(exp(x, y), scale(y, 3)))
    return exp(square_in_place(unit + 1)) * norm


def theirs(x, y):
    product = (x + y).exp() * 3 * y
    return ((product / product.norm() + 1) ** 2).exp() * product.norm().detach()


def gradients(function, *inputs):
    result = function(*inputs)
    return result, torch.autograd.grad(
        result.square().sum(), [x for x in inputs if x.requires_grad]
    )


def test_gradients(device, random):
    for n in range(2, 2 + TURNS):
        for x, y in [(random(n), random(n)), (random(n, wanted=False), random(2 * n)[::2])]:
            close(gradients(ours, x, y), gradients(theirs, x, y))
    for _ in range(TURNS):
        with python_launches() as launches:
            gradients(lambda x, y: normalize(multiply(exp(x, y), y))[0], x, y)
            with torch.no_grad():
                assert exp(x, y).grad_fn is None
    assert launches.call_count == 0 or not has_plans(device)


@px.op
def composed(x, y):
    """It has no backward of its own."""
    rows = exp(x).reshape(2, -1)
    return multiply(rows[0], rows.T.copy()[::-1, 1]), multiply(y, px.stop_gradient(y))[1:], x


def test_derivatives_of_any_order_through_other_ops(random):
    x, y = random(6), random(3)

    def plain(x, y):
        return x[:3].exp() * x[3:].exp().flip(0), (y * y.detach())[1:], x

    for order in range(1, 4):
        found = []
        for function in (composed, plain):
            loss = sum(part.square().sum() for part in function(x, y))
            for _ in range(order):
                slopes = torch.autograd.grad(loss, (x, y), create_graph=True)
                loss = sum(slope.square().sum() for slope in slopes)
            found.append(slopes)
        close(*found)
    assert torch.autograd.gradgradcheck(lambda x: multiply(exp(x), x), x, check_batched_grad=False)


def test_only_what_the_backward_reads_is_saved(random):
    for n in range(2, TURNS):
        x, y, saved = random(n), random(n, wanted=False), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):  # noqa: B023
            _, power = multiply(x, y), exp(x)
            scale(x, 2)
        assert [x.data_ptr() for x in saved] == [y.data_ptr(), power.data_ptr()]
        product = multiply(x, y)
        y += 1
        with pytest.raises(RuntimeError, match="inplace"):
            product.sum().backward()
    gc.disable()
    try:
        alive = weakref.ref(exp(x))
        assert alive() is None
    finally:
        gc.enable()


def test_unwanted_gradients_are_not_computed(random):
    product = px.op(lambda x, y: multiply(x, y))
    product.backward(lambda slope, _, x, y: (multiply(slope, y), multiply(slope, x)))
    loss = product(random(3), random(3, wanted=False)).sum()
    with python_launches() as launches:
        loss.backward()
    assert launches.call_count == 1


def test_what_is_saved_follows_the_backwards_branches(random):
    square = px.op(lambda x: multiply(x, x))

    @square.backward
    def _(slope, result, x):
        return scale(multiply(slope, x if len(x) < 6 else exp(result)), 2)

    for n in [3, 4, 5, 6, 7] * 8:
        square(x := random(n)).sum().backward()
        close(x.grad, 2 * (x if n < 6 else (x * x).exp()))


def test_an_op_that_only_changes_the_gradient(random):
    reverse = px.op(lambda x: x)
    reverse.backward(lambda slope, result, x: scale(slope, -1))
    x = random(3)
    reverse(x).sum().backward()
    px.op(lambda x: multiply(reverse(x), x))(x).sum().backward()
    assert x.grad.tolist() == [-1] * 3


def test_lists_and_keywords(random):
    @px.op
    def products(factors, *, by=2.0):
        return {"each": [scale(x, by) for x in factors], "count": len(factors[0])}

    @products.backward
    def _(slopes, results, factors, *, by):
        return [[scale(x, by * results["count"]) for x in slopes["each"]]]

    for n in range(1, TURNS):
        x, y = random(n), random(4)
        products([x, y], by=0.5)["each"][0].sum().backward()
        assert (x.grad.tolist(), y.grad.tolist()) == ([n / 2] * n, [0] * 4)


def test_writes_are_seen_by_autograd(random):
    for _ in range(TURNS):
        x, y = random(3), random(3, wanted=False)
        loss = (x * y).sum()
        add_to(y, y)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()
    with pytest.raises(RuntimeError, match="leaf"):
        square_in_place(x)
    whole = random(6) * 1
    before = whole.detach().clone()
    square_in_place(whole[::2])
    close(whole[::2], before[::2] ** 2)


def test_autocast(device, random):
    low, high = px.op(scale.__wrapped__, autocast=True), px.op(scale.__wrapped__, autocast=px.f32)
    for op in (low, high):
        op.backward(lambda slope, result, x, k: (scale(slope, k), None))
    x = random(4, dtype=torch.float32)
    for _ in range(TURNS):
        assert low(x, 2).dtype == torch.float32
        with torch.autocast(device.kind, torch.bfloat16):
            found = [low(x, 2), high(low(x, 2), 2), scale(x, 2)]
        assert [y.dtype for y in found] == [torch.bfloat16, torch.float32, torch.float32]
    close(torch.autograd.grad(found[1].sum(), x)[0], torch.full_like(x, 4))


def test_grad_and_vmap(random):
    from torch.func import grad, jacrev, vmap

    x, y = random(4, 5, wanted=False), random(5, wanted=False)
    transforms = [
        lambda f: grad(lambda y: f(x[0], y).sum())(y),
        lambda f: vmap(f, (0, None))(x, y),
        lambda f: vmap(f, (1, 1))(x, x),
        lambda f: vmap(grad(lambda x, y: f(x, y).sum(), (0, 1)), (0, None))(x, y),
        lambda f: grad(lambda y: vmap(f, (0, None))(x, y).sum())(y),
        lambda f: vmap(vmap(f, (0, None)), (None, 0))(x, x),
        lambda f: jacrev(f)(y, y),
        lambda f: gradients(vmap(f), x.clone().requires_grad_(), x),
    ]
    for transform in transforms:
        close(transform(ours), transform(theirs))
    close(jacrev(jacrev(lambda y: exp(y).sum()))(y), y.exp().diag())


def test_vmap_is_one_launch_unless_the_grid_has_a_z(random):
    @px.kernel
    def number(out):
        out[px.block_idx.z] += px.block_idx.z + px.grid_dim.z

    @px.op
    def numbered(x, depth):
        number[(1, 1, depth), 1](out := x.copy())
        return out

    x = torch.zeros_like(random(7, 3))
    for depth, count, row in [(1, 2, [1, 0, 0]), (3, 8, [3, 4, 5])]:
        with python_launches() as launches:
            found = torch.func.vmap(lambda x: numbered(x, depth))(x)  # noqa: B023
        assert (launches.call_count, found.tolist()) == (count, [row] * 7)
    many = random(70_000, 2, wanted=False)
    close(torch.func.vmap(lambda x: scale(x, 2))(many), 2 * many)


def test_forward_mode_is_refused(random):
    from torch.autograd import forward_ad

    x = random(3, wanted=False)
    for _ in range(TURNS):
        scale(x, 2)
    with pytest.raises(px.Error, match="forward-mode"):
        torch.func.jvp(lambda x: scale(x, 2), (x,), (x,))
    with forward_ad.dual_level(), pytest.raises(px.Error, match="forward-mode"):
        scale(forward_ad.make_dual(x, x), 2)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda slope, result, x, y: slope, "returns 1 value, but it has 2 inputs"),
        (lambda slope, x, y: (slope, slope), "cannot be called"),
        (lambda slope, result, x, y: (None, slope), "None for `x`"),
        (lambda slope, result, x, y: (slope[1:], None), r"shape \(2,\) for `x`"),
        (lambda slope, result, x, y: (px.zeros(3, px.f32), None), "px.f32 of shape"),
        (lambda slope, result, x, y: (1.0, None), "type float for `x`"),
        (lambda slope, result, x, y: (square_in_place(y), None), "read-only"),
    ],
)
def test_mistakes_in_a_backward(cpu, rule, message):
    @px.op
    def product(x, y):
        multiply_kernel[1, 32](x, y, out := px.empty_like(x))
        return out

    product.backward(rule)
    loss = product(torch.ones(3, dtype=torch.float64, requires_grad=True), torch.ones(3)).sum()
    with pytest.raises(px.Error, match=message) as caught:
        loss.backward()
    assert "tests" in caught.value.file


def test_gradients_that_would_be_wrong_are_refused(cpu):
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(px.Error, match="is not its argument"):
        px.op(lambda y: multiply(x, y))(torch.ones(3))
    with pytest.raises(px.Error, match="gives it none"):
        px.op(lambda x, y: add_to(y, x) or exp(x))(x, x * 1)


def test_a_cut_graph_warns_once(random):
    x, out = random(3), random(3, wanted=False)
    kernel = px.kernel(scale_kernel.__wrapped__)
    in_place = px.op(add_to.__wrapped__)
    calls = [lambda x: kernel[1, 32](x, 2, out), lambda x: in_place(out, x)]
    for call in (*calls, px.elementwise(lambda x: x + 1)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(TURNS):
                call(x.detach())
                with torch.no_grad():
                    call(x)
            assert not caught
            for _ in range(3):
                call(x)
        (warning,) = caught
        assert (warning.filename, "@px.op" in str(warning.message)) == (__file__, True)


@pytest.mark.parametrize("has_rule", [False, True])
def test_a_gradient_never_reads_what_changed_after_the_call(random, has_rule):
    class Layer(torch.nn.Module):
        @px.op
        def forward(self, x):
            return scale(x, self.k)

        if has_rule:
            forward.backward(lambda gradient, result, self, x: (None, scale(gradient, self.k)))

    layer, x = Layer(), random(3).requires_grad_()
    for layer.k in [2.0] * 40 + [3.0] * 40:
        assert torch.autograd.grad(layer(x).sum(), x)[0].tolist() == [layer.k] * 3
    earlier = layer(x).sum()
    layer.k = 5.0
    assert torch.autograd.grad(layer(x).sum(), x)[0].tolist() == [5] * 3
    with pytest.raises(px.Error, match="reads `k`, which has changed since the call"):
        earlier.backward()


def test_a_body_that_draws_a_number_is_not_run_again(random):
    noisy = px.op(lambda x: scale(x, int.from_bytes(os.urandom(1))))
    with pytest.raises(px.Error, match="runs its body again"):
        noisy(random(3).requires_grad_()).sum().backward()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x * x, "cannot compute with an array"),
        (lambda x: 1 - x[0, ...], "a scalar that a framework traces"),
        (lambda x: torch.empty_like(x), "`empty_like` cannot take a px.Array"),
        (lambda x: x.contiguous(), "a px.Array has no `contiguous`"),
    ],
)
def test_pytorchs_habits_in_a_body(cpu, body, message):
    with pytest.raises((px.Error, AttributeError), match=message):
        px.op(body)(torch.ones(2))
    assert px.op(lambda x: x.dtype == torch.float32)(torch.ones(2))

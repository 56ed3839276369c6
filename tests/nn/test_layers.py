from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support import costly

import pyptx as px
from examples import train_gpt2
from pyptx import nn
from pyptx.nn import losses

from .comparing import assert_near, compare, randn

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


@pytest.mark.parametrize("dtype", [BF16, costly(F32), costly(F16)])
def test_linear(where, dtype):
    make = partial(randn, where=where, dtype=dtype)
    for shape in (3, 23, 40), (0, 40), (40,):
        compare(nn.linear, F.linear, make(*shape), make(72, 40), make(72))


@pytest.mark.thorough
def test_linear_without_a_bias_or_a_depth(where):
    make = partial(randn, where=where, dtype=BF16)
    compare(nn.linear, F.linear, make(37, 5).T, make(37, 19).T)
    compare(nn.linear, F.linear, make(4, 0), make(3, 0), make(3))


@pytest.mark.parametrize("dtype", [F32, costly(BF16), costly(torch.float64)])
def test_activations(where, dtype):
    x = torch.cat([3 * torch.randn(90), torch.tensor([-200, -30, 0, 30, 200, 1e4])])
    x = x.to(where, dtype).reshape(2, 48).requires_grad_()
    compare(nn.gelu, F.gelu, x)
    compare(nn.gelu, lambda x, how: F.gelu(x, approximate=how), x.clamp(-200, 200), "tanh")
    compare(nn.swiglu, lambda a, b: F.silu(a) * b, *x.clamp(-200, 200).chunk(2, 1))


@pytest.mark.thorough
def test_silu_and_softmax(where):
    x = randn(3, 7, 5, where=where)
    compare(nn.silu, F.silu, x)
    for dim in -1, 1:
        compare(nn.softmax, F.softmax, x, dim)
    (y,) = compare(partial(nn.softmax, dim=0, dtype=F32), partial(F.softmax, dim=0), x.to(BF16))
    assert y.dtype == F32


@pytest.mark.parametrize("name", ["layer_norm", costly("rms_norm")])
def test_a_norm_with_a_residual(where, name):
    def theirs(x, residual, *rest):
        return getattr(F, name)(x + residual, (100,), *rest, eps=1e-5), x + residual

    def ours(x, residual, *rest):
        return getattr(nn, name)(x, 100, *rest, eps=1e-5, residual=residual, dtype=BF16)

    vectors = [randn(100, where=where) for _ in range(2 if name == "layer_norm" else 1)]
    for shape in (5, 9, 100), (0, 100):
        x, residual = randn(*shape, where=where, dtype=BF16), randn(*shape, where=where)
        assert [y.dtype for y in compare(ours, theirs, x, residual, *vectors)] == [BF16, F32]


@pytest.mark.thorough
def test_plain_norms_and_long_rows(where):
    make = partial(randn, where=where)
    compare(nn.layer_norm, F.layer_norm, make(6, 4, 5), (4, 5), make(4, 5), make(4, 5))
    compare(nn.layer_norm, F.layer_norm, make(6, 20), (20,), None, make(20))
    compare(nn.rms_norm, F.rms_norm, make(6, 20), [20], make(20))
    compare(
        lambda x, r: nn.rms_norm(x, 9000, residual=r),
        lambda x, r: (F.rms_norm(x + r, (9000,)), x + r),
        *(make(2, 9000) for _ in range(2)),
    )


def test_embedding(where):
    weight, indices = (
        randn(11, 1100, where=where, dtype=BF16),
        torch.randint(11, (4, 9), device=where),
    )
    compare(nn.embedding, F.embedding, indices, weight, -2)
    compare(nn.embedding, F.embedding, indices[:0], weight, 3)
    with pytest.raises(px.KernelError, match="no row 11 among 11"):
        nn.embedding(indices + 1, weight, -2)
        px.synchronize()


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((9, 300), {}),
        costly((9, 9000), {"reduction": "sum"}),
        costly((3, 20, 4), {"reduction": "none", "label_smoothing": 0.2, "weight": True}),
        costly((7, 20), {"label_smoothing": 0.1, "weight": True, "ignore_index": 3}),
        costly((20,), {}),
        costly((0, 300), {}),
    ],
)
def test_cross_entropy(where, shape, settings):
    axis = min(1, len(shape) - 1)
    logits = 4 * randn(*shape, where=where)
    target = torch.randint(shape[axis], shape[:axis] + shape[axis + 1 :], device=where)
    target.view(-1)[1::4] = settings.get("ignore_index", -100)
    weight = torch.rand(shape[axis], device=where) if "weight" in settings else None
    settings = {name: x for name, x in settings.items() if name != "weight"}
    ours, theirs = (partial(x.cross_entropy, **settings) for x in (nn, F))
    compare(ours, theirs, logits, target, weight)


def test_cross_entropy_with_hidden_classes_and_a_wrong_one(where):
    logits, target = randn(9, 300, where=where), torch.arange(9, device=where) + 200
    hidden = torch.where(torch.arange(300, device=where) < 200, -torch.inf, logits + 1e4)
    compare(nn.cross_entropy, F.cross_entropy, hidden, target)
    with pytest.raises(px.KernelError, match="no class 300 among 300"):
        nn.cross_entropy(logits, target + 92)
        px.synchronize()


@pytest.mark.parametrize("reduction", ["mean", costly("none")])
def test_linear_cross_entropy_in_parts(where, reduction, monkeypatch):
    monkeypatch.setattr(losses, "_MOST_LOGITS", 128 * 75)
    x, weight = randn(3, 100, 24, where=where, dtype=BF16), randn(75, 24, where=where, dtype=BF16)
    target = torch.randint(75, (3, 100), device=where)
    target[1, :40] = -100
    compare(
        partial(nn.linear_cross_entropy, reduction=reduction),
        lambda x, w, t: F.cross_entropy((x @ w.T).mT, t, reduction=reduction),
        x / 4,
        weight,
        target,
    )


@pytest.mark.parametrize(("interleaved", "pairs"), [(False, 20), costly(True, 12)])
def test_rope(where, interleaved, pairs):
    def theirs(x, cos, sin, positions):
        turns = torch.complex(cos, sin)[positions][:, None]
        turned, rest = x[..., : 2 * pairs], x[..., 2 * pairs :]
        z = torch.complex(
            *((turned[..., ::2], turned[..., 1::2]) if interleaved else turned.chunk(2, -1))
        )
        parts = (z * turns).real, (z * turns).imag
        return torch.cat(
            [torch.stack(parts, -1).flatten(-2), rest] if interleaved else [*parts, rest], -1
        )

    angles, positions = (
        torch.randn(30, pairs, device=where),
        torch.randint(30, (2, 7), device=where),
    )
    x, tables = randn(2, 3, 7, 40, where=where), (angles.cos(), angles.sin())
    compare(partial(nn.rope, interleaved=interleaved), theirs, x, *tables, positions)
    if interleaved:
        in_order = torch.arange(7, device=where)[None]
        compare(partial(nn.rope, interleaved=True), lambda *a: theirs(*a, in_order), x, *tables)


def test_adamw_follows_pytorch(where):
    shapes = (5000,), (3, 7), (0,), (), (64, 33), (9,)
    ours = [torch.randn(shape, device=where) for shape in shapes]
    theirs = [x.clone().requires_grad_() for x in ours]
    settings = {"lr": 0.05, "betas": (0.8, 0.99), "eps": 1e-3, "weight_decay": 0.1}
    optimizer = torch.optim.AdamW(theirs, **settings)
    state = [[torch.zeros_like(x) for x in ours] for _ in range(2)]
    for step in range(1, 6):
        for x in theirs[:-1]:
            x.grad = torch.randn_like(x)
        nn.adamw(ours, [x.grad for x in theirs], *state, step, **settings)
        optimizer.step()
    for pair in zip(ours, theirs, strict=True):
        assert_near(*pair, 1e-5)


@pytest.mark.thorough
def test_adamw_with_channels_last_and_a_step_of_zero(where):
    ours = torch.nn.Parameter(torch.randn(2, 3, 3, 5, device=where).permute(0, 3, 1, 2))
    theirs, slopes = (
        torch.nn.Parameter(ours.detach().clone()),
        torch.randn(2, 5, 3, 3, device=where),
    )
    given = [ours], [slopes], [torch.zeros_like(ours)], [torch.zeros_like(ours)]
    with pytest.raises(px.KernelError, match="counts from 1"):
        nn.adamw(*given, torch.tensor(0, device=where))
        px.synchronize()
    nn.adamw(*given, 1)
    theirs.grad = slopes
    torch.optim.AdamW([theirs]).step()
    assert_near(ours, theirs, 1e-6)


def test_grouped_linear(any_generation):
    def theirs(x, weights, counts):
        *parts, rest = x.split([*counts.tolist(), len(x) - int(counts.sum())])
        products = [part @ weight.T for part, weight in zip(parts, weights, strict=True)]
        return torch.cat([*products, rest.new_zeros(len(rest), 72)])

    make = partial(randn, where=any_generation, dtype=BF16)
    x, weights = make(200, 88), make(4, 72, 88)
    for counts in (70, 0, 1, 120), (0, 0, 0, 0), (0, 200, 0, 0):
        compare(nn.grouped_linear, theirs, x, weights, torch.tensor(counts, device=any_generation))
    for counts, text in ((70, -1, 0, 0), "negative"), ((70, 131, 0, 0), "above 200"):
        with pytest.raises(px.KernelError, match=text):
            nn.grouped_linear(x, weights, torch.tensor(counts, device=any_generation))
            px.synchronize()


@pytest.mark.parametrize(
    ("bits", "group"), [(4, 64), costly(4, 32), costly(4, 128), costly(4, 256), costly(8, 32)]
)
def test_quantized_weights(any_generation, bits, group):
    make = partial(randn, where=any_generation, dtype=BF16)
    weight = make(70, 1024).detach()
    weight[3] = 0
    packed = nn.quantize(weight, bits, group)
    steps = packed.scales.double().repeat_interleave(group, 1)
    integers = packed.values.long()
    if bits == 4:  # as the manual lays them out
        pairs = integers.reshape(70, -1, group // 2)
        integers = torch.cat([pairs & 15, pairs >> 4], 2).reshape(70, -1) - 8
    exact = integers * steps
    assert ((exact - weight).abs() <= 0.501 * steps).all()
    assert integers[0].abs().max() >= {4: 7, 8: 126}[bits]
    assert_near(nn.dequantize(packed), exact, 4e-3)
    for shape in (5, 1024), (2, 40, 1024), (0, 1024):
        ours, theirs = (
            (lambda x, b: nn.quantized_linear(x, packed, b)),
            (lambda x, b: x @ exact.T + b),
        )
        compare(ours, theirs, make(*shape), make(70))


def test_autocast(where):
    x, weight = randn(5, 40, where=where), randn(72, 40, where=where)
    with torch.autocast(where.partition(":")[0], BF16):
        y = nn.linear(x, weight, weight[:, 0].contiguous())
        packed = nn.quantize(randn(8, 32, where=where), group=32)
        assert nn.quantized_linear(x[:, :32], packed).dtype == BF16
    assert y.dtype == BF16
    dx, dweight = torch.autograd.grad(y, (x, weight), torch.ones_like(y))
    assert_near(dx, weight.sum(0).expand(5, 40), 2e-2)
    assert_near(dweight, x.sum(0).expand(72, 40) + 5 * (torch.arange(40, device=where) == 0), 2e-2)


@pytest.mark.thorough
def test_a_model_under_torch_compile(where):
    size = train_gpt2.Size(layers=1, width=64, heads=2, words=100, length=24)
    model, batch = train_gpt2.Gpt2(size).to(where), torch.randint(100, (2, 25), device=where)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for length in 24, 17:
        losses = [f(batch[:, :length], batch[:, 1 : length + 1]) for f in (model, compiled)]
        assert_near(*losses, 1e-5)
        gradients = [torch.autograd.grad(x, list(model.parameters())) for x in losses]
        for pair in zip(*gradients, strict=True):
            assert_near(*pair, 1e-2)


@pytest.mark.thorough
def test_every_narrow_float_through_the_activations(where):
    for dtype in BF16, torch.float16:
        x = torch.arange(-32768, 32768, device=where).short().view(dtype)
        x = x[x.abs() < 1e9].requires_grad_()
        for name, settings in ("gelu", {}), ("gelu", {"approximate": "tanh"}), ("silu", {}):
            results = getattr(nn, name)(x, **settings), getattr(F, name)(x.double(), **settings)
            slopes = [torch.autograd.grad(y.sum(), x)[0] for y in results]
            for found, exact in results, slopes:
                torch.testing.assert_close(
                    found, exact.to(dtype), rtol=torch.finfo(dtype).eps, atol=1e-6
                )


@pytest.mark.thorough("webgpu")
def test_without_a_framework(device):
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((2, 9, 24), np.float32)
    target = rng.integers(9, size=9)
    loss, slopes = px.value_and_grad(lambda x: nn.cross_entropy(nn.linear(x, weight), target))(x)
    shares = np.exp(logits := np.float64(x) @ weight.T) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(loss, -np.log(shares[range(9), target]).mean(), rtol=1e-5)
    np.testing.assert_allclose(slopes, (shares - np.eye(9)[target]) @ weight / 9, atol=1e-5)


X, LABELS = torch.ones(4, 8), torch.zeros(4, dtype=torch.int64)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: nn.linear(X, X.T), r"must be \(\.\.\., in\)"),
        (lambda: nn.linear(X, X.half()), "types differ"),
        (lambda: nn.linear(X.double(), X.double()), "must be one of f16, bf16, f32"),
        (lambda: nn.gelu(X, "fast"), "cannot be 'fast'"),
        (lambda: nn.silu(X, inplace=True), "`inplace` is not supported"),
        (lambda: nn.softmax(X), "`dim` must name an axis"),
        (lambda: nn.layer_norm(X, (4,)), "normalized_shape"),
        (lambda: nn.embedding(LABELS, X, max_norm=1.0), "`max_norm` is not supported"),
        (lambda: nn.cross_entropy(X, X), "probabilities"),
        (lambda: nn.cross_entropy(X, LABELS[:3]), r"shape \(4,\)"),
        (lambda: nn.quantize(X), "whole groups"),
        (lambda: nn.quantized_linear(X, X), "not quantized"),
        (lambda: nn.adamw([X], [X], [X], [X], 0), "counts from 1"),
        (lambda: nn.rope(X[None, None], X, X), "head / 2"),
    ],
)
def test_refusals(cpu, call, text):
    with pytest.raises(px.LaunchError, match=text):
        call()

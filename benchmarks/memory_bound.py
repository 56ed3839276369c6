"""The kernels that memory limits, against a device copy and PyTorch. Rates count each byte once."""

import operator
from functools import partial

import torch
from torch.nn import functional

import pyptx as px
from benchmarks.timing import check, compare
from pyptx import kernels

normal = partial(torch.randn, device="cuda")


def against(name, moved, ours, theirs) -> None:
    source, target = (torch.empty(moved // 2, dtype=torch.uint8, device="cuda") for _ in range(2))
    source.random_()
    compare(name, moved / 1e9, "GB/s", ours, torch=theirs, copy=partial(target.copy_, source))


def pointwise() -> None:
    a, b, c = (normal(1 << 27) for _ in range(3))
    assert torch.equal(kernels.add(a, b, c), a + b)
    against("add", 3 * a.nbytes, partial(kernels.add, a, b, c), partial(torch.add, a, b, out=c))
    total = partial(px.reduce, operator.add, a.abs_(), initial=0.0)
    check(total(), a.double().sum(), 1e-6)
    against("px.reduce", a.nbytes, total, a.sum)
    x = normal(128, 112, 112, 64, dtype=torch.bfloat16).permute(0, 3, 1, 2)
    ours, theirs = (partial(f, x, 3, 2, 1) for f in (kernels.max_pool2d, functional.max_pool2d))
    assert torch.equal(ours(), theirs())
    against("max_pool2d", x.nbytes * 5 // 4, ours, theirs)


def row_function(name, ours, ours_backward, theirs, x, *weights) -> None:
    tolerance, dy = 4 * torch.finfo(x.dtype).eps, torch.randn_like(x)
    exact = [t.double().requires_grad_() for t in (x, *weights)]
    check(y := ours(x, *weights), (wanted := theirs(*exact)).detach(), tolerance)
    backward = partial(ours_backward, dy, *((x, weights[0]) if weights else (y,)))
    gradients = torch.autograd.grad(wanted, exact, dy.double())
    for found, gradient in zip(backward() if weights else [backward()], gradients, strict=True):
        check(found, gradient, tolerance)
    name += f" {x.dtype}"
    against(name, 2 * x.nbytes, partial(ours, x, *weights), partial(theirs, x, *weights))
    inputs = [t.detach().requires_grad_() for t in (x, *weights)]
    by_torch = partial(torch.autograd.grad, theirs(*inputs), inputs, dy, retain_graph=True)
    against(f"{name}, backward", 3 * x.nbytes, backward, by_torch)


def rows(n: int = 4096) -> None:
    def layer_norm(x, weight, bias):
        return functional.layer_norm(x, (n,), weight, bias)

    def rms_norm(x, weight):
        return functional.rms_norm(x, (n,), weight, 1e-5)

    for dtype in (torch.float32, torch.bfloat16):
        count = (512 << 20) // (n * dtype.itemsize)
        x, weight, bias = (normal(shape, dtype=dtype) for shape in ((count, n), n, n))
        row_function(
            "softmax", kernels.softmax, kernels.softmax_backward, partial(torch.softmax, dim=-1), x
        )
        row_function(
            "layer_norm",
            kernels.layer_norm,
            kernels.layer_norm_backward,
            layer_norm,
            x,
            weight,
            bias,
        )
        row_function("rms_norm", kernels.rms_norm, kernels.rms_norm_backward, rms_norm, x, weight)


def scans() -> None:
    x, y = torch.rand(1 << 27, device="cuda"), normal(1 << 27)
    check(kernels.cumsum(x, y), x.double().cumsum(0), 1e-5)
    against(
        "cumsum", 2 * x.nbytes, partial(kernels.cumsum, x, y), partial(torch.cumsum, x, 0, out=y)
    )
    ours = partial(kernels.histogram, x, 256, (0, 1))
    assert torch.equal(ours(), torch.bincount((x * 256).long()))
    against("histogram", x.nbytes, ours, partial(torch.histc, x, 256, 0, 1))
    keys = normal(1 << 25)
    ours, theirs = partial(kernels.sort, keys, indices=True), partial(torch.sort, keys, stable=True)
    assert all(map(torch.equal, ours(), theirs()))
    compare("sort with indices", len(keys) / 1e6, "million keys/s", ours, torch=theirs)
    for fill, peer, deviation in (
        (kernels.fill_uniform, y.uniform_, 12**-0.5),
        (kernels.fill_normal, y.normal_, 1),
    ):
        assert abs(float(fill(y, 1).std()) / deviation - 1) < 1e-3
        against(fill.__name__, y.nbytes, partial(fill, y, 1), peer)


PARTS = pointwise, rows, scans


def main() -> None:
    for part in PARTS:
        part()

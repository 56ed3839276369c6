"""sgemm, sum and transpose against cuBLAS and a device copy."""

import torch

import pyptx as px
from benchmarks import timing
from pyptx import kernels


def sgemm(m: int, n: int, k: int) -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b, c = (torch.randn(shape, device="cuda") for shape in ((m, k), (k, n), (m, n)))
    views = [px.asarray(x) for x in (a, b, c)]
    kernels.sgemm(*views)
    timing.check(c, a.double() @ b.double(), 1e-4)
    ours, theirs = timing.on_gpu(lambda: kernels.sgemm(*views), lambda: torch.matmul(a, b, out=c))
    work = 2 * m * n * k / 1e12
    print(
        f"sgemm {m}x{n}x{k}: {work / ours:.1f} TFLOP/s, cuBLAS {work / theirs:.1f}: "
        f"{theirs / ours:.3f}x"
    )


def bandwidth() -> None:
    a = torch.rand(8192, 16384, device="cuda")
    b, total = torch.empty(16384, 8192, device="cuda"), torch.empty((), device="cuda")
    x, y, z = (px.asarray(t) for t in (a, b, total))
    kernels.sum(x, z)
    kernels.transpose(x, y)
    timing.check(total, a.double().sum(), 1e-6)
    assert torch.equal(b, a.T)
    times = timing.on_gpu(
        lambda: b.view(-1).copy_(a.view(-1)),
        lambda: kernels.sum(x, z),
        lambda: kernels.transpose(x, y),
    )
    copy, *rates = (passes * a.nbytes / 1e9 / t for passes, t in zip((2, 1, 2), times, strict=True))
    for name, rate in zip(("sum", "transpose"), rates, strict=True):
        print(f"{name} of 512 MiB: {rate:.0f} GB/s, copy {copy:.0f}: {rate / copy:.3f}x")


def main() -> None:
    for shape in ((4096, 4096, 4096), (1024, 1024, 1024), (16, 4096, 4096), (64, 64, 262144)):
        sgemm(*shape)
    bandwidth()

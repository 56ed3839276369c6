"""matmul, attention and conv2d against cuBLAS, cuDNN and torch.compile."""

from functools import partial

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.timing import check, compare
from pyptx import kernels

SIZES = (2048, 4096, 8192)
RESNET_50 = [(64, 56, 1), (128, 56, 2), (128, 28, 1), (256, 28, 2)]  # channels, size, stride
RESNET_50 += [(256, 14, 1), (512, 14, 2), (512, 7, 1)]
normal = partial(torch.randn, device="cuda", dtype=torch.bfloat16)


def matmul() -> None:
    for n, dtype in [*((n, torch.bfloat16) for n in SIZES), (4096, torch.float16)]:
        a, b, c = (normal(n, n, dtype=dtype) for _ in range(3))
        check(kernels.matmul(a, b, c), a.double() @ b.double(), 3e-3)
        ours, theirs = partial(kernels.matmul, a, b, c), partial(torch.matmul, a, b, out=c)
        compare(f"matmul {dtype} {n}", 2e-12 * n**3, "TFLOP/s", ours, cuBLAS=theirs)


def small_and_skinny() -> None:
    for m, n, k in ((512, 512, 512), (16, 4096, 4096), (768, 768, 16384), (64, 64, 262144)):
        a, b, c = normal(m, k), normal(k, n), normal(m, n)
        check(kernels.matmul(a, b, c), a.double() @ b.double(), 3e-3)
        ours, theirs = partial(kernels.matmul, a, b, c), partial(torch.matmul, a, b, out=c)
        compare(f"matmul {m}x{n}x{k}", 2e-12 * m * n * k, "TFLOP/s", ours, cuBLAS=theirs)


def bias_and_gelu(total, index, bias):
    return kernels.gelu(total + bias[index[-1]])


def fused(n: int = 4096) -> None:
    def layer(a, b, bias):
        return functional.gelu(torch.addmm(bias, a, b), approximate="tanh")

    a, b, bias = normal(n, n), normal(n, n) / n**0.5, normal(n)
    ours = partial(kernels.matmul, a, b, epilogue=bias_and_gelu, args=(bias,))
    check(ours(), layer(a.double(), b.double(), bias.double()), 3e-3)
    compiled = torch.compile(layer, mode="max-autotune-no-cudagraphs")
    theirs = {"torch.compile": partial(compiled, a, b, bias)}
    compare(f"matmul, bias and GELU {n}", 2e-12 * n**3, "TFLOP/s", ours, **theirs)


def fp8() -> None:
    one = torch.ones((), device="cuda")
    for n in SIZES[1:]:
        a, b, c = *(normal(n, n).to(torch.float8_e4m3fn) for _ in range(2)), normal(n, n)
        for fast in (False, True):
            ours = partial(kernels.matmul, a, b.T, c, fast_fp8=fast)
            check(ours(), a.double() @ b.double().T, 1e-2 if fast else 3e-3)
            settings = {"out_dtype": c.dtype, "use_fast_accum": fast, "out": c}
            theirs = partial(torch._scaled_mm, a, b.T, one, one, **settings)
            compare(
                f"matmul fp8 {n}{', fast' * fast}", 2e-12 * n**3, "TFLOP/s", ours, cuBLASLt=theirs
            )


def int8_and_tf32(n: int = 4096) -> None:
    a, b = (torch.randint(-128, 128, (n, n), device="cuda", dtype=torch.int8) for _ in range(2))
    ours, theirs = partial(kernels.matmul, a, b.T), partial(torch._int_mm, a, b.T)
    assert ours().equal(theirs())
    compare(f"matmul i8 {n}", 2e-12 * n**3, "TOP/s", ours, cuBLAS=theirs)
    a, b = (normal(n, n, dtype=torch.float32) for _ in range(2))
    ours = partial(kernels.matmul, a, b.T, tf32=True)
    check(ours(), a.double() @ b.double().T, 2e-3)
    torch.backends.cuda.matmul.allow_tf32 = True
    compare(f"matmul tf32 {n}", 2e-12 * n**3, "TFLOP/s", ours, cuBLAS=partial(torch.mm, a, b.T))
    torch.backends.cuda.matmul.allow_tf32 = False


def attention() -> None:
    for heads, head, causal in ((16, 128, False), (16, 128, True), (32, 64, False), (32, 64, True)):
        q, k, v, out = (normal(4, heads, 4096, head) for _ in range(4))
        reference = partial(functional.scaled_dot_product_attention, is_causal=causal)
        ours = partial(kernels.attention, q, k, v, out, causal=causal)
        check(ours()[-1, -2:], reference(*(x[-1, -2:].double() for x in (q, k, v))), 5e-3)
        work = 4e-12 * q.numel() * 4096 / (1 + causal)
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            name = f"attention, head {head}{', causal' * causal}"
            compare(name, work, "TFLOP/s", ours, cuDNN=partial(reference, q, k, v))


def conv2d(batch: int = 128) -> None:
    torch.backends.cudnn.benchmark = True
    for channels, size, stride in RESNET_50:
        x = normal(batch, size, size, channels).permute(0, 3, 1, 2)
        weight = normal(channels, 3, 3, channels).permute(0, 3, 1, 2)
        reference = partial(functional.conv2d, stride=stride, padding=1)
        out = kernels.conv2d(x, weight, stride=stride, padding=1)
        check(out[-2:], reference(x[-2:].cpu().double(), weight.cpu().double()).cuda(), 3e-3)
        ours = partial(kernels.conv2d, x, weight, out=out, stride=stride, padding=1)
        name, work = f"conv2d {channels}x{size}x{size}/{stride}", 18e-12 * out.numel() * channels
        compare(name, work, "TFLOP/s", ours, cuDNN=partial(reference, x, weight))


PARTS = matmul, small_and_skinny, attention, fp8, int8_and_tf32, conv2d, fused


def main() -> None:
    for part in PARTS:
        part()

"""Host time for ops on small PyTorch tensors, against PyTorch's own eager calls."""

import statistics
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

import pyptx as px
from benchmarks import timing
from examples.gpt2 import HEAD, Gpt2, random_model
from pyptx import kernels

COUNT = 100  # calls in a batch: few enough launches that none waits for the GPU
Call = Callable[[], object]


def host_times(*rivals: Call, count: int = COUNT) -> list[float]:
    for _ in range(40):
        for call in rivals:
            call()
    return timing.on_host(*rivals, count=count, rounds=25, between=torch.cuda.synchronize)


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def library_calls() -> None:
    x, dy, weight, bias = normal(32, 256), normal(32, 256), normal(256), normal(256)
    a, b = (normal(128, 128, dtype=torch.half) for _ in range(2))
    q = normal(1, 4, 128, 64, dtype=torch.half)
    image, filters = (
        normal(*shape, dtype=torch.half).to(memory_format=torch.channels_last)
        for shape in ((1, 64, 8, 8), (64, 64, 3, 3))
    )
    _, mean, scale = torch.native_layer_norm(x, [256], weight, bias, 1e-5)
    norm_backward = torch.ops.aten.native_layer_norm_backward.default
    pairs: dict[str, tuple[Call, Call]] = {
        "add": (lambda: kernels.add(x, dy), lambda: torch.add(x, dy)),
        "sum": (lambda: kernels.sum(x), lambda: torch.sum(x)),
        "cumsum": (lambda: kernels.cumsum(x), lambda: torch.cumsum(x, -1)),
        "softmax": (lambda: kernels.softmax(x), lambda: torch.softmax(x, -1)),
        "layer_norm": (
            lambda: kernels.layer_norm(x, weight, bias),
            lambda: functional.layer_norm(x, (256,), weight, bias),
        ),
        "rms_norm": (
            lambda: kernels.rms_norm(x, weight),
            lambda: functional.rms_norm(x, (256,), weight),
        ),
        "layer_norm_backward": (
            lambda: kernels.layer_norm_backward(dy, x, weight),
            lambda: norm_backward(dy, x, [256], mean, scale, weight, bias, [True] * 3),
        ),
        "matmul": (lambda: kernels.matmul(a, b), lambda: torch.matmul(a, b)),
        "attention": (
            lambda: kernels.attention(q, q, q),
            lambda: functional.scaled_dot_product_attention(q, q, q),
        ),
        "conv2d": (
            lambda: kernels.conv2d(image, filters),
            lambda: functional.conv2d(image, filters),
        ),
        "max_pool2d": (
            lambda: kernels.max_pool2d(image, 2),
            lambda: functional.max_pool2d(image, 2),
        ),
    }
    ratios = []
    for name, pair in pairs.items():
        found, expected = (x[0] if isinstance(x, tuple) else x for x in (call() for call in pair))
        timing.check(found, expected, 2e-3)  # type: ignore[arg-type]
        ours, theirs = host_times(*pair)
        ratios.append(ours / theirs)
        print(
            f"{name:20} {ours * 1e6:5.1f} us   PyTorch {theirs * 1e6:5.1f} us   {ratios[-1]:.2f}x"
        )
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {max(ratios):.2f}x")


@px.kernel
def multiply_kernel(x, y, out):
    if (i := px.global_idx.x) < len(x):
        out[i] = x[i] * y[i]


@px.op
def multiply(x, y):
    out = px.empty_like(x)
    multiply_kernel.over(len(x))(x, y, out)
    return out


@multiply.backward
def _(gradient, result, x, y):
    return multiply(gradient, y), multiply(gradient, x)


def chain() -> None:
    x, y, slope = normal(1024).requires_grad_(), normal(1024), normal(1024)

    def there_and_back(step: Callable[..., torch.Tensor]) -> torch.Tensor:
        result = x
        for _ in range(20):
            result = step(result, y)
        return torch.autograd.grad(result, x, slope)[0]

    timing.check(there_and_back(multiply), there_and_back(torch.mul), 1e-6)
    ours, theirs = host_times(
        lambda: there_and_back(multiply), lambda: there_and_back(torch.mul), count=5
    )
    times = f"{ours * 1e6:.0f} us, built-ins {theirs * 1e6:.0f}"
    print(f"20 ops, forward and backward: {times}: {ours / theirs:.2f}x")


def eager_gpt2(
    weights: dict[str, np.ndarray], layers: int
) -> Callable[[list[int], int], np.ndarray]:
    """The same model in f16, with a cache that is allocated once."""
    w = {name: torch.tensor(x, device="cuda", dtype=torch.half) for name, x in weights.items()}
    capacity, width = w["wpe.weight"].shape
    cache = torch.empty(layers, capacity, 3 * width, device="cuda", dtype=torch.half)

    def norm(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, (width,), w[f"{name}.weight"], w[f"{name}.bias"])

    def linear(name: str, x: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
        return torch.addmm(w[f"{name}.bias"], x, w[f"{name}.weight"], out=out)

    @torch.inference_mode()
    def forward(tokens: list[int], start: int) -> np.ndarray:
        end = start + len(tokens)
        x = w["wte.weight"][torch.tensor(tokens, device="cuda")] + w["wpe.weight"][start:end]
        for i in range(layers):
            linear(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x), cache[i, start:end])
            q, k, v = cache[i, :end].view(1, end, 3, -1, HEAD).permute(2, 0, 3, 1, 4)
            heads = functional.scaled_dot_product_attention(
                q[:, :, start:], k, v, is_causal=not start
            )
            x = x + linear(f"h.{i}.attn.c_proj", heads[0].transpose(0, 1).reshape(-1, width))
            h = functional.gelu(
                linear(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x)), approximate="tanh"
            )
            x = x + linear(f"h.{i}.mlp.c_proj", h)
        return (norm("ln_f", x) @ w["wte.weight"].T).float().cpu().numpy()

    return forward


def gpt2() -> None:
    """The smallest GPT-2, with random weights. The time includes the GPU's, and a copy back."""
    weights, _ = random_model(width=768, layers=12, words=50257)
    ours, theirs, prompt = Gpt2(weights), eager_gpt2(weights, 12), list(range(32))
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would make a new plan for each length

    def decode(step: Callable[[list[int], int], np.ndarray]) -> np.ndarray:
        return np.vstack([step([position], position)[:, :8] for position in range(32, 232)])

    def our_step(tokens: list[int], start: int) -> np.ndarray:
        ours.length = start
        return ours(tokens)

    for step in (our_step, theirs):
        step(prompt, 0)
    timing.check(torch.tensor(decode(our_step)), torch.tensor(decode(theirs)), 2e-2)
    mine, eager = timing.on_host(lambda: decode(our_step), lambda: decode(theirs), rounds=3)
    print(f"GPT-2, a token: {mine * 5:.2f} ms, eager PyTorch {eager * 5:.2f}: {mine / eager:.2f}x")


def main() -> None:
    library_calls()
    chain()
    gpt2()

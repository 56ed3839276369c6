"""Shapes from GPT-2, Llama, Mixtral, ViT and ResNet, against PyTorch. Both sides run in a graph.

A graph takes turns among copies of its inputs, so that weights do not stay in the L2 cache. Where
PyTorch has several kernels, the fastest counts.
"""

import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F  # noqa: N812
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.timing import check, graph_of, on_gpu
from pyptx import kernels, nn

BYTES = 160 << 20  # of all the copies: three times the cache
MOST_COPIES = 24

# A layer's inputs and outputs.
LINEARS = {
    "GPT-2": [(768, 2304), (768, 768), (768, 3072), (3072, 768), (768, 50304)],
    "ViT-L": [(1024, 3072), (4096, 1024)],
    "Llama 1B": [(2048, 3072), (2048, 16384), (8192, 2048)],
    "Llama 8B": [(4096, 6144), (4096, 4096), (14336, 4096)],
}
TOKENS = {"GPT-2": 16384, "ViT-L": 64 * 197, "Llama 1B": 8192, "Llama 8B": 4096}


class Case(NamedTuple):
    name: str
    make: Callable[[], list[torch.Tensor]]
    ours: Callable[..., Any]
    peers: list[Callable[..., Any]]


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def of_shapes(*shapes: tuple[int, ...]) -> Callable[[], list[torch.Tensor]]:
    return lambda: [randn(*shape) for shape in shapes]


def trained(function: Callable[..., Any]) -> Callable[..., Any]:
    """Both ways. The result serves as its own gradient."""

    def run(*inputs: torch.Tensor) -> Any:
        given = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        result = function(*given)
        return torch.autograd.grad(result, [x for x in given if x.requires_grad], result.detach())

    return run


def linear(model: str, rows: int, inputs: int, outputs: int) -> Case:
    make = of_shapes((rows, inputs), (outputs, inputs))
    return Case(f"{model} {rows}x{outputs}x{inputs}", make, nn.linear, [F.linear])


def forward_products() -> Iterator[Case]:
    for model, layers in LINEARS.items():
        yield from (linear(model, TOKENS[model], *layer) for layer in layers)
    for rows, layer in zip((512, 300, 1024), LINEARS["Llama 8B"], strict=True):
        yield linear("Llama 8B prefill", rows, *layer)


def backward_products() -> Iterator[Case]:
    def by_rows(product: Callable[..., Any], dy: Any, x: Any) -> Any:
        return product(dy.T, x)

    for model, layers in LINEARS.items():
        rows, (inputs, outputs) = TOKENS[model], layers[0]
        make = of_shapes((rows, outputs), (outputs, inputs))
        yield Case(f"{model} input {rows}x{inputs}x{outputs}", make, kernels.matmul, [torch.mm])
        for inputs, outputs in layers[:3]:
            make = of_shapes((rows, outputs), (rows, inputs))
            ours, theirs = partial(by_rows, kernels.matmul), partial(by_rows, torch.mm)
            yield Case(f"{model} weight {outputs}x{inputs}x{rows}", make, ours, [theirs])
    yield Case(
        "ResNet weight 64x64x262144", of_shapes((1 << 18, 64), (1 << 18, 64)), ours, [theirs]
    )


def decode_products() -> Iterator[Case]:
    for model, counts in ("GPT-2", (1, 8)), ("Llama 1B", (1, 16)), ("Llama 8B", (4, 32, 64)):
        for rows in counts:
            yield from (linear(model, rows, *layer) for layer in LINEARS[model][:4:2])
    yield linear("Llama 1B", 1, 2048, 128256)
    yield linear("Llama 8B", 128, 4096, 28672)


def attention(model: str, shape: tuple[int, ...], causal: bool, way: Any = lambda f: f) -> Case:
    batch, heads, key_heads, queries, keys, head = shape
    settings = {"is_causal": causal, "enable_gqa": heads != key_heads}

    def on(backend: SDPBackend, *inputs: torch.Tensor) -> Any:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(*inputs, **settings)

    make = of_shapes((batch, heads, queries, head), *[(batch, key_heads, keys, head)] * 2)
    peers = [way(partial(on, x)) for x in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION)]
    return Case(
        f"{model} {shape}", make, way(partial(nn.scaled_dot_product_attention, **settings)), peers
    )


ATTENTIONS = [
    ("GPT-2", (16, 12, 12, 1024, 1024, 64), True),
    ("ViT-L", (64, 16, 16, 197, 197, 64), False),
    ("ViT-H", (32, 16, 16, 257, 257, 80), False),
    ("Llama 1B", (4, 32, 8, 2048, 2048, 64), True),
    ("Llama 8B", (1, 32, 8, 8192, 8192, 128), True),
]


def prefill_attention() -> Iterator[Case]:
    yield from (attention(*x) for x in ATTENTIONS)
    yield attention("Mixtral", (1, 32, 8, 1000, 1000, 128), True)


def training_attention() -> Iterator[Case]:
    return (attention(*x, trained) for x in ATTENTIONS)


def decode_attention() -> Iterator[Case]:
    yield attention("GPT-2", (32, 12, 12, 1, 1024, 64), False)
    yield attention("Llama 1B", (1, 32, 8, 1, 512, 64), False)
    yield attention("Llama 8B", (1, 32, 8, 1, 32768, 128), False)
    yield attention("Mixtral", (64, 32, 8, 1, 2048, 128), False)


def experts() -> Iterator[Case]:
    for rows, inputs, outputs in (8192, 4096, 14336), (8192, 14336, 4096), (64, 4096, 14336):
        counts = torch.bincount(torch.randint(8, (rows,), device="cuda"), minlength=8)
        ends = counts.cumsum(0).int()
        yield Case(
            f"Mixtral {rows}x{outputs}x{inputs}",
            of_shapes((rows, inputs), (8, outputs, inputs)),
            partial(nn.grouped_linear, counts=counts),
            [lambda x, weights, ends=ends: torch._grouped_mm(x, weights.mT, ends)],
        )


def convolutions() -> Iterator[Case]:
    for model, channels, side, filters, size, stride, groups in [
        ("ResNet stem", 3, 224, 64, 7, 2, 1),
        ("ViT patches", 3, 224, 1024, 16, 16, 1),
        ("ResNet", 64, 56, 64, 3, 1, 1),
        ("ResNet", 64, 56, 256, 1, 1, 1),
        ("ResNet", 128, 56, 128, 3, 2, 1),
        ("ResNet", 256, 14, 256, 3, 1, 1),
        ("ResNet", 2048, 7, 512, 1, 1, 1),
        ("ResNeXt", 128, 56, 128, 3, 1, 32),
        ("ResNeXt", 512, 14, 512, 3, 1, 32),
        ("depthwise", 144, 56, 144, 3, 1, 144),
    ]:
        shapes = (64, side, side, channels), (filters, size, size, channels // groups)
        settings = {"stride": stride, "padding": size // 2 * (size != stride), "groups": groups}
        yield Case(
            f"{model} {channels}x{side}x{side} to {filters}, {size}x{size}/{stride}",
            lambda shapes=shapes: [randn(*x).permute(0, 3, 1, 2) for x in shapes],
            partial(kernels.conv2d, **settings),
            [partial(F.conv2d, **settings)],
        )


def the_rest() -> Iterator[Case]:
    def both(name: str, make: Any, call: Callable[..., Any], way: Any = trained) -> Case:
        return Case(name, make, way(partial(call, nn)), [way(partial(call, F))])

    labels = torch.randint(50304, (4096,), device="cuda")
    make = of_shapes((16384, 768), (768,), (768,))
    yield both("GPT-2 layer norm", make, lambda m, x, w, b: m.layer_norm(x, (768,), w, b))
    make = of_shapes((8192, 4096), (4096,))
    yield both("Llama 8B RMS norm", make, lambda m, x, w: m.rms_norm(x, (4096,), w, 1e-5))
    yield both("ViT-L GELU", of_shapes((12608, 4096)), lambda m, x: m.gelu(x))
    yield both("GPT-2 loss", of_shapes((4096, 50304)), lambda m, x: m.cross_entropy(x, labels))


FAMILIES = [
    forward_products,
    backward_products,
    decode_products,
    prefill_attention,
    training_attention,
    decode_attention,
    experts,
    convolutions,
    the_rest,
]


def measure(case: Case) -> float:
    first = case.make()
    count = min(max(BYTES // sum(x.nbytes for x in first), 2), MOST_COPIES)
    copies = [first, *(case.make() for _ in range(count - 1))]
    found, expected = (f(*first) for f in (case.ours, case.peers[0]))
    check(*(x[0] if isinstance(x, tuple) else x for x in (found, expected)), 3e-2)

    def each(function: Callable[..., Any]) -> None:
        for inputs in copies:
            function(*inputs)

    graphs = [graph_of(partial(each, f)) for f in (case.ours, *case.peers)]
    ours, *theirs = (x / count for x in on_gpu(*graphs, rounds=5, seconds=0.004, warmups=2))
    print(f"  {case.name}: {ours * 1e6:.1f} us, {min(theirs) / ours:.2f}x", flush=True)
    return min(theirs) / ours


def summary(name: str, ratios: list[float]) -> None:
    mean, span = statistics.geometric_mean(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    middle = statistics.median(ratios)
    print(f"{name}: {mean:.3f}x over {len(ratios)} shapes, {span}, median {middle:.2f}", flush=True)


def main(*names: str) -> None:
    torch.backends.cudnn.benchmark, ratios = True, []
    for family in (x for x in FAMILIES if not names or x.__name__ in names):
        summary(family.__name__, own := [measure(case) for case in family()])
        ratios += own
    summary("all", ratios)


if __name__ == "__main__":
    main(*sys.argv[1:])

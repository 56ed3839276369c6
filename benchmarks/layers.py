"""The layers of `pyptx.nn` at the sizes of real models, a GPT-2 training step and a Llama token."""

import time
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

import pyptx as px
from benchmarks import sweep
from benchmarks.timing import check, compare, graph_of, on_gpu
from examples import llama, train_gpt2
from pyptx import nn

SHAPE, WINDOW = (4, 16, 4096, 128), 1024


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def both_ways(name: str, pairs: int, ours, peer: str, theirs) -> None:
    """Of two kinds of attention, in which that many pairs of each head count."""
    inputs, slopes = [randn(*SHAPE).requires_grad_() for _ in range(3)], randn(*SHAPE)
    results = ours(*inputs), theirs(*inputs)
    back = [partial(torch.autograd.grad, x, inputs, slopes, retain_graph=True) for x in results]
    for pair in results, *zip(back[0](), back[1](), strict=True):
        check(*pair, 2e-2)
    work = 4 * SHAPE[0] * SHAPE[1] * pairs * SHAPE[3] / 1e12
    compare(name, work, "TFLOP/s", partial(ours, *inputs), **{peer: partial(theirs, *inputs)})
    compare(f"{name}, backward", 2.5 * work, "TFLOP/s", back[0], **{peer: back[1]})


def causal() -> None:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        ours, theirs = (partial(x.scaled_dot_product_attention, is_causal=True) for x in (nn, F))
        both_ways("causal attention", SHAPE[2] ** 2 // 2, ours, "cuDNN", theirs)


def other_heads() -> None:
    """Causal, against the faster of cuDNN and FlashAttention-2."""
    for head in 32, 96, 256:
        shape = 2, 16, 16, 4096, 4096, head
        sweep.measure(sweep.attention("forward", shape, True))
        sweep.measure(sweep.attention("both ways", shape, True, sweep.trained))


def alibi(value, b, h, i, j):
    return value + (j - i) * (h + 1) * 0.01


def in_window(b, h, i, j):
    return (j <= i) & (i - j < WINDOW)


def with_functions() -> None:
    blocks = flex_attention.create_block_mask(in_window, None, None, SHAPE[2], SHAPE[2])
    theirs = partial(
        torch.compile(flex_attention.flex_attention), score_mod=alibi, block_mask=blocks
    )
    ours, pairs = (
        partial(nn.attention, score=alibi, mask=in_window),
        (SHAPE[2] - WINDOW // 2) * WINDOW,
    )
    both_ways("attention with score and mask", pairs, ours, "FlexAttention", theirs)


def paged_decode(batch: int = 32, length: int = 8192, page: int = 64) -> None:
    cache, q = randn(2, batch * length // page, 8, page, 128), randn(batch, 32, 1, 128)
    pages = torch.randperm(cache.shape[1], device="cuda", dtype=torch.int32).reshape(batch, -1)
    ours = partial(
        nn.paged_attention, q, *cache, pages, torch.full((batch,), length, device="cuda")
    )
    k, v = (x[pages[0]].transpose(0, 1).flatten(1, 2)[None] for x in cache)
    check(ours()[:1], F.scaled_dot_product_attention(q[:1], k, v, enable_gqa=True), 2e-2)
    compare("paged decode", cache.nbytes / 1e9, "GB/s", ours, read=cache.view(torch.float32).sum)


def int4() -> None:
    """In graphs, on four weights in turn, so that none stays in the cache."""
    for rows, size in (1, 8192), (16, 8192), (16, 16384):
        x, packed = randn(rows, size), [nn.quantize(randn(size, size)) for _ in range(4)]
        dense = list(map(nn.dequantize, packed))
        check(nn.quantized_linear(x, packed[0]), F.linear(x, dense[0]), 1e-2)
        ours, theirs = (
            graph_of(lambda f=f, x=x, weights=weights: [f(x, w) for w in weights])
            for f, weights in ((nn.quantized_linear, packed), (F.linear, dense))
        )
        name = f"int4, {rows}x{size}x{size}"
        compare(name, 4 * size**2 / 1e9, "billion weights/s", ours, cuBLAS=theirs)


def training() -> None:
    size = train_gpt2.Size()
    batch, steps = torch.randint(size.words, (16, size.length + 1), device="cuda"), {}
    for name, layers in ("pyptx", train_gpt2.Layers), ("torch.compile", train_gpt2.TorchLayers):
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        model, start = train_gpt2.Gpt2(size, layers).cuda(), time.perf_counter()
        optimizer = train_gpt2.AdamW(model.parameters(), 1e-4)
        if layers is train_gpt2.TorchLayers:
            model, optimizer = (
                torch.compile(model),
                torch.optim.AdamW(model.parameters(), 1e-4, fused=True),
            )
        steps[name] = partial(train_gpt2.train_step, model, optimizer, batch)
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            float(steps[name]())
            first = time.perf_counter() - start
            steps[name]()
        memory = (torch.cuda.max_memory_allocated() - before) / 2**30
        print(f"GPT-2 124M, {name}: {first:.1f} s to the first step, {memory:.1f} GiB", flush=True)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        ours, theirs = on_gpu(*steps.values(), rounds=5)
    print(f"a step: {1e3 * ours:.1f} ms; torch.compile {1e3 * theirs:.1f} ({theirs / ours:.3f}x)")


def torch_llama(cached: int):
    """The same step, compiled a layer at a time. Each layer first adds the last one's result."""

    @torch.compile
    def layer(x, last, turns, cache, norms, qkv, mix, gate_up, down):
        x = x + last
        heads = F.linear(F.rms_norm(x, (2048,), norms[0]).bfloat16(), qkv).view(1, 48, 1, 64)
        first, second = heads[:, :40].float().chunk(2, 3)
        turned = torch.cat(
            [first * turns[0] - second * turns[1], second * turns[0] + first * turns[1]], 3
        ).bfloat16()
        cache[0, :, :, -1:], cache[1, :, :, -1:] = turned[:, 32:], heads[:, 40:]
        mixed = F.scaled_dot_product_attention(turned[:, :32], *cache, enable_gqa=True)
        x = x + F.linear(mixed.reshape(1, 2048), mix)
        gate, up = F.linear(F.rms_norm(x, (2048,), norms[1]).bfloat16(), gate_up).chunk(2, 1)
        return x, F.linear(F.silu(gate) * up, down)

    sizes = (3072, 2048), (2048, 2048), (16384, 2048), (2048, 8192)
    layers = [
        (randn(2, 1, 8, cached + 1, 64), randn(2, 2048).float(), *(0.02 * randn(*x) for x in sizes))
        for _ in range(16)
    ]
    words, turns, start = 0.02 * randn(128256, 2048), randn(2, 32).float(), randn(1, 2048).float()

    def step():
        x, last = start, words[7:8]
        for weights in layers:
            x, last = layer(x, last, turns, *weights)
        return F.linear(F.rms_norm(x + last, (2048,)).bfloat16(), words)

    return step


def llama_token(cached: int = 512) -> None:
    """Llama 3.2 1B's sizes. A token must read all weights but the embeddings, and the cache."""
    llama.generate(*llama.random_model(), range(300), 3)  # which checks its logits
    noise = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(px.bf16)
    shapes = llama.shapes_of(width=2048, hidden=8192, layers=16, words=128256, key_width=512)
    weights = {name: np.resize(noise, shape) for name, shape in shapes.items()}
    model = llama.Llama(llama.Model(weights, 5e5 ** -np.arange(0, 1, 2 / 64), 1e-5))
    model(list(range(cached)))
    size = sum(x.nbytes for x in weights.values()) - model.words.nbytes + 16 * cached * 2 * 512 * 2
    step = partial(model.forward, torch.tensor([7], device="cuda"), cached)
    rivals = step, graph_of(step), graph_of(torch_llama(cached))
    eager, replayed, theirs, read = on_gpu(*rivals, randn(size // 2).view(torch.float32).sum)
    print(
        f"a Llama 1B token: {1e3 * replayed:.3f} ms in a graph, {1e3 * eager:.3f} without;", end=" "
    )
    print(f"torch.compile {1e3 * theirs:.3f};", end=" ")
    print(f"a plain read {1e3 * read:.3f} ({read / replayed:.3f}x)", flush=True)


def main() -> None:
    for part in causal, other_heads, with_functions, paged_decode, int4, training, llama_token:
        part()


if __name__ == "__main__":
    main()

"""For each kernel on tiles: its arrays, its exact result, and its and its twin's configurations."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

import pyptx as px
from benchmarks import triton_twins as twins
from examples import tile_products as products
from examples import tile_rows as rows

Launches = dict[str, Callable[[], object]]  # by configuration
normal = functools.partial(torch.randn, device="cuda", dtype=torch.bfloat16)
empty = functools.partial(torch.empty, device="cuda")
PRODUCT_SIDES = [((128, 256, 64), 8), ((256, 128, 64), 8), ((128, 128, 64), 4), ((128, 128, 64), 8)]
FAST_MATH = rows.layer_norm_backward, rows.cross_entropy, products.attention, products.paged_decode


class Case(NamedTuple):
    ours: Launches
    theirs: Launches
    result: torch.Tensor  # which each launch writes
    exact: Callable[[], torch.Tensor]
    sources: tuple[list[Any], list[list[Any]]]  # our kernels, and each form of Triton's


@functools.cache
def with_stages(kernel: px.Kernel, stages: int | None) -> px.Kernel:
    fastmath = kernel in FAST_MATH
    return px.kernel(kernel.__wrapped__, stages=stages, fastmath=fastmath) if stages else kernel


def mine(
    kernel: px.Kernel, grid: Any, warps: int, *args: Any, stages: int | None = None
) -> Launches:
    launch = with_stages(kernel, stages)[grid, 32 * warps]
    return {f"{args[-1]}, {warps} warps, {stages} stages, {grid}": lambda: launch(*args)}


def twin(kernel: Any, grid: Any, warps: int, *args: Any, stages: int = 3) -> Launches:
    grid = grid if isinstance(grid, tuple) else (grid,)
    settings = [x for x in args[-3:] if isinstance(x, int)]
    name = f"{kernel.__name__} {settings}, {warps} warps, {stages} stages, {grid}"
    return {name: lambda: kernel[grid](*args, num_warps=warps, num_stages=stages)}


def described(tensor: torch.Tensor, *box: int) -> TensorDescriptor:
    return TensorDescriptor.from_tensor(tensor.view(-1, tensor.shape[-1]), list(box))


def add(n: int = 1 << 26) -> Case:
    x, y, out = (normal(n, dtype=torch.float32) for _ in range(3))
    case = Case({}, {}, out, lambda: x.double() + y, ([rows.add], [[twins.add]]))
    for width, warps in ((512, 4), (1024, 4), (2048, 8), (4096, 8)):
        case.ours.update(mine(rows.add, cdiv(n, width), warps, x, y, out, width))
        case.theirs.update(twin(twins.add, cdiv(n, width), warps, x, y, out, n, width))
    return case


def softmax(m: int = 16384, n: int = 5120) -> Case:
    x, out = normal(m, n), normal(m, n)
    case = Case({}, {}, out, lambda: x.double().softmax(1), ([rows.softmax], [[twins.softmax]]))
    for warps in (4, 8, 16, 32):
        case.ours.update(mine(rows.softmax, m, min(warps, 20), x, out, n))
        case.theirs.update(twin(twins.softmax, m, warps, x, out, n, 1 << (n - 1).bit_length()))
    return case


def layer_norm(m: int = 16384, n: int = 4096) -> Case:
    """Forward and backward."""
    (x, dy, out, dx), (weight, bias) = normal(4, m, n), normal(2, n)
    saved, sums = tuple(empty(2, m)), tuple(torch.zeros(2, n, device="cuda"))

    def exact() -> torch.Tensor:
        wide = x.double().requires_grad_()
        return torch.autograd.grad(functional.layer_norm(wide, (n,), weight.double()), wide, dy)[0]

    def both(forward: Launches, backward: Launches) -> Launches:
        pairs = itertools.product(forward.items(), backward.items())
        return {f"{a}; {b}": lambda f=f, g=g: (f(), g()) for (a, f), (b, g) in pairs}

    sources = (
        [rows.layer_norm, rows.layer_norm_backward],
        [[twins.layer_norm, twins.layer_norm_backward]],
    )
    case, there = Case({}, {}, dx, exact, sources), (x, weight, bias, out, *saved)
    back = dy, x, weight, *saved, dx, *sums
    for first, second, blocks in itertools.product((4, 8), (8, 16), (132, 264, 528)):
        forward = mine(rows.layer_norm, m, first, *there, n)
        for stages in (2, 3, 4):
            backward = mine(rows.layer_norm_backward, blocks, second, *back, n, stages=stages)
            case.ours.update(both(forward, backward))
        for stages in (1, 3):
            backward = twin(twins.layer_norm_backward, blocks, second, *back, m, n, n, stages)
            case.theirs.update(both(twin(twins.layer_norm, m, first, *there, n, n), backward))
    return case


def cross_entropy(m: int = 4096, n: int = 50304) -> Case:
    """The losses and their gradient."""
    logits, gradient, labels = normal(m, n), normal(m, n), torch.randint(n, (m,), device="cuda")
    args = logits, labels, empty(m), gradient

    def exact() -> torch.Tensor:
        return logits.double().softmax(1) - functional.one_hot(labels, n)

    case = Case({}, {}, gradient, exact, ([rows.cross_entropy], [[twins.cross_entropy]]))
    for width, warps in ((4096, 8), (8192, 16), (8192, 32), (16384, 16), (16384, 32), (32768, 32)):
        for stages in (1, 2, 4):
            case.ours.update(mine(rows.cross_entropy, m, warps, *args, width, stages=stages))
        case.theirs.update(twin(twins.cross_entropy, m, warps, *args, n, width))
    return case


def rope(tokens: int = 16384, count: int = 32, half: int = 64) -> Case:
    x, out = normal(2, tokens, count, 2 * half)
    angles = normal(tokens, half, dtype=torch.float32)
    args = x, angles.cos(), angles.sin(), out

    def exact() -> torch.Tensor:
        turned = torch.complex(*x.double().chunk(2, -1)) * (1j * angles[:, None]).exp()
        return torch.cat([turned.real, turned.imag], -1)

    case = Case({}, {}, out, exact, ([rows.rope], [[twins.rope]]))
    for heads, warps in ((16, 4), (32, 4), (32, 8), (16, 2)):
        grid = tokens, cdiv(count, heads)
        case.ours.update(mine(rows.rope, grid, warps, *args, heads, half))
        case.theirs.update(twin(twins.rope, grid, warps, *args, count, heads, half))
    return case


def gemm(size: int = 4096) -> Case:
    a, b, c = normal(3, size, size)
    sources = [products.gemm], [[twins.gemm], [twins.gemm_by_tma]]
    case = Case({}, {}, c, lambda: (a.double() @ b.double()).relu(), sources)
    for (sides, warps), stages in itertools.product(PRODUCT_SIDES, (3, 4)):
        m, n, depth = sides
        grid, maps = (
            (cdiv(size, m), cdiv(size, n)),
            (described(a, m, depth), described(b, depth, n)),
        )
        case.ours.update(mine(products.gemm, grid, warps, a, b, c, sides, stages=stages))
        for kernel, args in [
            (twins.gemm, (a, b, c, size, size, size)),
            (twins.gemm_by_tma, (*maps, described(c, m, n), size)),
        ]:
            case.theirs.update(twin(kernel, grid[::-1], warps, *args, *sides, stages=stages))
    return case


def grouped_gemm(length: int = 2048, columns: int = 4096, groups: int = 8) -> Case:
    counts = torch.randint(600, 1400, (groups,), generator=torch.Generator().manual_seed(0))
    starts, total = functional.pad(counts.cumsum(0), (1, 0)).int().cuda(), int(counts.sum())
    a, weights, c = normal(total, length), normal(groups, length, columns), normal(total, columns)

    def exact() -> torch.Tensor:
        pairs = zip(a.double().split(counts.tolist()), weights.double(), strict=True)
        return torch.cat([x @ w for x, w in pairs])

    sources = [products.grouped_gemm], [[twins.grouped_gemm], [twins.grouped_gemm_by_tma]]
    case = Case({}, {}, c, exact, sources)
    for (sides, warps), stages in itertools.product(PRODUCT_SIDES, (3, 4)):
        m, n, depth = sides
        grid = cdiv(int(counts.max()), m), cdiv(columns, n), groups
        case.ours.update(
            mine(products.grouped_gemm, grid, warps, a, weights, starts, c, sides, stages=stages)
        )
        for kernel, factors in [
            (twins.grouped_gemm, (a, weights)),
            (twins.grouped_gemm_by_tma, (described(a, m, depth), described(weights, depth, n))),
        ]:
            args = *factors, starts, c, columns, length, *sides
            case.theirs.update(twin(kernel, grid, warps, *args, stages=stages))
    return case


def int4_gemm(height: int = 256, length: int = 8192, columns: int = 8192, depth: int = 64) -> Case:
    half = functools.partial(normal, dtype=torch.half)
    a, scales, c = half(height, length), half(length // 128, columns) / 16, half(height, columns)
    packed = torch.randint(256, (length // 2, columns), device="cuda", dtype=torch.uint8)

    def exact() -> torch.Tensor:
        nibbles = torch.stack([x.view(-1, depth, columns) for x in (packed & 15, packed >> 4)], 1)
        return a.double() @ ((nibbles.flatten(1, 2).double() - 8) * scales[:, None]).flatten(0, 1)

    case, args = (
        Case({}, {}, c, exact, ([products.int4_gemm], [[twins.int4_gemm]])),
        (a, packed, scales, c),
    )
    for (m, n, warps), stages in itertools.product(
        [(128, 128, 8), (256, 64, 8), (128, 64, 4), (128, 128, 4)], (2, 3)
    ):
        grid, sides = (cdiv(height, m), cdiv(columns, n)), (m, n, depth)
        case.ours.update(mine(products.int4_gemm, grid, warps, *args, sides, stages=stages))
        case.theirs.update(
            twin(
                twins.int4_gemm, grid, warps, *args, height, columns, length, *sides, stages=stages
            )
        )
    return case


def attention(batch: int = 4, heads: int = 16, length: int = 4096, window: int = 1024) -> Case:
    head = 128
    (q, k, v, out), bias = normal(4, batch, heads, length, head), normal(heads, length, length)

    def exact() -> torch.Tensor:
        is_seen = torch.ones_like(bias[0], dtype=torch.bool).tril().triu(1 - window)
        mask = bias[-1].double().masked_fill(~is_seen, -torch.inf)
        return functional.scaled_dot_product_attention(
            *(x[:, -1].double() for x in (q, k, v)), mask
        )

    sources = [products.attention], [[twins.attention], [twins.attention_by_tma]]
    case = Case({}, {}, out[:, -1], exact, sources)
    for (m, n, warps), stages in itertools.product(
        [(128, 64, 8), (128, 128, 8), (64, 64, 4), (128, 32, 8)], (2, 3)
    ):
        grid, sides = (cdiv(length, m), batch, heads), (m, n, head)
        case.ours.update(
            mine(products.attention, grid, warps, q, k, v, bias, out, window, sides, stages=stages)
        )
        boxes = (m, head), (n, head), (n, head), (m, n), (m, head)
        maps = [described(x, *box) for x, box in zip((q, k, v, bias, out), boxes, strict=True)]
        for kernel, arrays in (
            (twins.attention, (q, k, v, bias, out)),
            (twins.attention_by_tma, maps),
        ):
            case.theirs.update(
                twin(kernel, grid, warps, *arrays, window, length, *sides, stages=stages)
            )
    return case


def paged_decode(batch: int = 128, heads: int = 8, group: int = 4, most: int = 64) -> Case:
    page, head = 64, 128
    q, out = normal(2, batch, heads, group, head)
    keys, values = normal(2, batch * most, heads, page, head)
    pages = torch.randperm(batch * most, device="cuda").int().view(batch, most)
    lengths = torch.randint(most * page // 4, most * page, (batch,), device="cuda").int()

    def exact() -> torch.Tensor:
        own = (x[pages[-1]].transpose(0, 1).flatten(1, 2)[:, : lengths[-1]] for x in (keys, values))
        return functional.scaled_dot_product_attention(q[-1].double(), *(x.double() for x in own))

    case = Case({}, {}, out[-1], exact, ([products.paged_decode], [[twins.paged_decode]]))
    args, grid = (q, keys, values, pages, lengths, out), (batch, heads)
    for warps, stages in itertools.product((2, 4), (2, 3, 4)):
        case.ours.update(
            mine(products.paged_decode, grid, warps, *args, (group, page, head), stages=stages)
        )
        case.theirs.update(
            twin(
                twins.paged_decode,
                grid,
                warps,
                *args,
                most,
                group,
                16,
                page,
                head,
                stages=stages + 1,
            )
        )
    return case


ALL = add, softmax, layer_norm, cross_entropy, rope
ALL += gemm, grouped_gemm, int4_gemm, attention, paged_decode

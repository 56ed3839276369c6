"""The kernels of `examples/tile_rows.py` and `tile_products.py`, in Triton.

Their arrays are contiguous, so they get lengths and no strides. Where TMA may help, there is a
second form with descriptors.
"""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, width: tl.constexpr):
    at = tl.program_id(0) * width + tl.arange(0, width)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def softmax(x, out, n, width: tl.constexpr):
    start, j = tl.program_id(0) * n, tl.arange(0, width)
    row = tl.load(x + start + j, j < n, -float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(out + start + j, weights * (1 / tl.sum(weights)), j < n)


@triton.jit
def layer_norm(x, weight, bias, out, means, scales, n, width: tl.constexpr):
    i, j = tl.program_id(0), tl.arange(0, width)
    row = tl.load(x + i * n + j, j < n, 0).to(tl.float32)
    mean = tl.sum(row) / n
    centred = tl.where(j < n, row - mean, 0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    result = centred * scale * tl.load(weight + j, j < n) + tl.load(bias + j, j < n)
    tl.store(out + i * n + j, result, j < n)
    tl.store(means + i, mean)
    tl.store(scales + i, scale)


@triton.jit
def layer_norm_backward(
    dy,
    x,
    weight,
    means,
    scales,
    dx,
    dweight,
    dbias,
    m,
    n,
    width: tl.constexpr,
    stages: tl.constexpr,
):
    j = tl.arange(0, width)
    weights = tl.load(weight + j, j < n, 0)
    weight_sums, bias_sums = tl.zeros([width], tl.float32), tl.zeros([width], tl.float32)
    for i in tl.range(tl.program_id(0), m, tl.num_programs(0), num_stages=stages):
        slopes, scale = tl.load(dy + i * n + j, j < n, 0).to(tl.float32), tl.load(scales + i)
        units = (tl.load(x + i * n + j, j < n, 0) - tl.load(means + i)) * scale
        inner = slopes * weights
        result = (inner - (units * tl.sum(units * inner) + tl.sum(inner)) * (1 / n)) * scale
        tl.store(dx + i * n + j, result, j < n)
        weight_sums += slopes * units
        bias_sums += slopes
    tl.atomic_add(dweight + j, weight_sums, j < n, sem="relaxed")
    tl.atomic_add(dbias + j, bias_sums, j < n, sem="relaxed")


@triton.jit
def cross_entropy(logits, labels, losses, gradient, n, width: tl.constexpr):
    i, peak, total = tl.program_id(0), -float("inf"), 0.0
    for start in range(0, n, width):
        j = start + tl.arange(0, width)
        part = tl.load(logits + i * n + j, j < n, -float("inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(part))
        peak, total = higher, total * tl.exp(peak - higher) + tl.sum(tl.exp(part - higher))
    label = tl.load(labels + i)
    tl.store(losses + i, peak + tl.log(total) - tl.load(logits + i * n + label))
    for start in range(0, n, width):
        j = start + tl.arange(0, width)
        shares = tl.exp(tl.load(logits + i * n + j, j < n) - peak) * (1 / total)
        tl.store(gradient + i * n + j, shares - (j == label).to(tl.float32), j < n)


@triton.jit
def rope(x, cos, sin, out, count, heads: tl.constexpr, half: tl.constexpr):
    i, j = tl.program_id(0), tl.arange(0, half)[None, :]
    h = tl.program_id(1) * heads + tl.arange(0, heads)[:, None]
    c, s = tl.load(cos + i * half + j), tl.load(sin + i * half + j)
    at = (i * count + h) * 2 * half + j
    a, b = tl.load(x + at, h < count), tl.load(x + at + half, h < count)
    tl.store(out + at, a * c - b * s, h < count)
    tl.store(out + at + half, b * c + a * s, h < count)


@triton.jit
def gemm(a, b, c, rows, columns, length, m: tl.constexpr, n: tl.constexpr, depth: tl.constexpr):
    x, y = tl.swizzle2d(
        tl.program_id(1), tl.program_id(0), tl.num_programs(1), tl.num_programs(0), 8
    )
    i, j = x * m + tl.arange(0, m)[:, None], y * n + tl.arange(0, n)[None, :]
    total = tl.zeros((m, n), tl.float32)
    for start in range(0, length, depth):
        k = start + tl.arange(0, depth)
        left = tl.load(a + i * length + k[None, :], (i < rows) & (k[None, :] < length), 0)
        right = tl.load(b + k[:, None] * columns + j, (k[:, None] < length) & (j < columns), 0)
        total = tl.dot(left, right, total)
    tl.store(c + i * columns + j, tl.maximum(total, 0), (i < rows) & (j < columns))


@triton.jit
def gemm_by_tma(a, b, c, length, m: tl.constexpr, n: tl.constexpr, depth: tl.constexpr):
    x, y = tl.swizzle2d(
        tl.program_id(1), tl.program_id(0), tl.num_programs(1), tl.num_programs(0), 8
    )
    total = tl.zeros((m, n), tl.float32)
    for k in range(0, length, depth):
        total = tl.dot(a.load([x * m, k]), b.load([k, y * n]), total)
    c.store([x * m, y * n], tl.maximum(total, 0).to(c.dtype))


@triton.jit
def grouped_gemm(
    a, weights, starts, c, columns, length, m: tl.constexpr, n: tl.constexpr, depth: tl.constexpr
):
    group, j = tl.program_id(2), tl.program_id(1) * n + tl.arange(0, n)[None, :]
    top, end = tl.load(starts + group) + tl.program_id(0) * m, tl.load(starts + group + 1)
    if top < end:
        i, total = top + tl.arange(0, m)[:, None], tl.zeros((m, n), tl.float32)
        for start in range(0, length, depth):
            k = start + tl.arange(0, depth)
            left = tl.load(a + i * length + k[None, :], (i < end) & (k[None, :] < length), 0)
            at = (group * length + k[:, None]) * columns + j
            total = tl.dot(
                left, tl.load(weights + at, (k[:, None] < length) & (j < columns), 0), total
            )
        tl.store(c + i * columns + j, total, (i < end) & (j < columns))


@triton.jit
def grouped_gemm_by_tma(
    a, weights, starts, c, columns, length, m: tl.constexpr, n: tl.constexpr, depth: tl.constexpr
):
    group, left = tl.program_id(2), tl.program_id(1) * n
    top, end = tl.load(starts + group) + tl.program_id(0) * m, tl.load(starts + group + 1)
    if top < end:
        total = tl.zeros((m, n), tl.float32)
        for k in range(0, length, depth):
            total = tl.dot(a.load([top, k]), weights.load([group * length + k, left]), total)
        i, j = top + tl.arange(0, m)[:, None], left + tl.arange(0, n)[None, :]
        tl.store(c + i * columns + j, total, (i < end) & (j < columns))


@triton.jit
def int4_gemm(
    a,
    packed,
    scales,
    c,
    rows,
    columns,
    length,
    m: tl.constexpr,
    n: tl.constexpr,
    depth: tl.constexpr,
):
    i = tl.program_id(0) * m + tl.arange(0, m)[:, None]
    j, k = tl.program_id(1) * n + tl.arange(0, n)[None, :], tl.arange(0, depth)
    total = tl.zeros((m, n), tl.float32)
    for start in range(0, length // 2, depth):
        pairs = tl.load(packed + (start + k[:, None]) * columns + j, j < columns, 0)
        scale = tl.load(scales + start // 64 * columns + j, j < columns, 0)
        at = a + i * length + 2 * start + k[None, :]
        total = tl.dot(tl.load(at, i < rows, 0), ((pairs & 15).to(scale.dtype) - 8) * scale, total)
        total = tl.dot(
            tl.load(at + depth, i < rows, 0), ((pairs >> 4).to(scale.dtype) - 8) * scale, total
        )
    tl.store(c + i * columns + j, total, (i < rows) & (j < columns))


@triton.jit
def attention(
    q, k, v, bias, out, window, length, m: tl.constexpr, n: tl.constexpr, head: tl.constexpr
):
    top, h = tl.program_id(0) * m, tl.program_id(2)
    first, d = (tl.program_id(1) * tl.num_programs(2) + h) * length, tl.arange(0, head)[None, :]
    rows = top + tl.arange(0, m)[:, None]
    queries = tl.load(q + (first + rows) * head + d, rows < length, 0)
    peak, total = tl.full((m, 1), -1e30, tl.float32), tl.zeros((m, 1), tl.float32)
    sums = tl.zeros((m, head), tl.float32)
    for left in range(tl.maximum(top - window + 1, 0) // n * n, top + m, n):
        j = left + tl.arange(0, n)
        at, is_there = (first + j[:, None]) * head + d, j[:, None] < length
        scores = tl.dot(queries, tl.load(k + at, is_there, 0).T) * head**-0.5
        scores += tl.load(
            bias + (h * length + rows) * length + j, (rows < length) & (j < length), 0
        )
        age = rows - j[None, :]
        scores = tl.where((age >= 0) & (age < window), scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, shrink, peak = tl.exp(scores - higher), tl.exp(peak - higher), higher
        total = total * shrink + tl.sum(weights, 1, keep_dims=True)
        sums = tl.dot(weights.to(queries.dtype), tl.load(v + at, is_there, 0), sums * shrink)
    tl.store(out + (first + rows) * head + d, sums * (1 / total), rows < length)


@triton.jit
def attention_by_tma(
    q, k, v, bias, out, window, length, m: tl.constexpr, n: tl.constexpr, head: tl.constexpr
):
    top, h = tl.program_id(0) * m, tl.program_id(2)
    first = (tl.program_id(1) * tl.num_programs(2) + h) * length
    queries, rows = q.load([first + top, 0]), top + tl.arange(0, m)[:, None]
    peak, total = tl.full((m, 1), -1e30, tl.float32), tl.zeros((m, 1), tl.float32)
    sums = tl.zeros((m, head), tl.float32)
    for j in range(tl.maximum(top - window + 1, 0) // n * n, top + m, n):
        scores = tl.dot(queries, k.load([first + j, 0]).T) * head**-0.5
        scores += bias.load([h * length + top, j])
        age = rows - (j + tl.arange(0, n)[None, :])
        scores = tl.where((age >= 0) & (age < window), scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, shrink, peak = tl.exp(scores - higher), tl.exp(peak - higher), higher
        total = total * shrink + tl.sum(weights, 1, keep_dims=True)
        sums = tl.dot(weights.to(queries.dtype), v.load([first + j, 0]), sums * shrink)
    out.store([first + top, 0], (sums * (1 / total)).to(out.dtype))


@triton.jit
def paged_decode(
    q,
    keys,
    values,
    pages,
    lengths,
    out,
    most,
    group,
    m: tl.constexpr,
    n: tl.constexpr,
    head: tl.constexpr,
):
    b, h, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    i, j, d = tl.arange(0, m)[:, None], tl.arange(0, n), tl.arange(0, head)[None, :]
    own, length = ((b * heads + h) * group + i) * head + d, tl.load(lengths + b)
    queries = tl.load(q + own, i < group, 0)
    peak, total = tl.full((m, 1), -1e30, tl.float32), tl.zeros((m, 1), tl.float32)
    sums = tl.zeros((m, head), tl.float32)
    for start in range(0, length, n):
        at = ((tl.load(pages + b * most + start // n) * heads + h) * n + j[:, None]) * head + d
        scores = tl.dot(queries, tl.load(keys + at).T) * head**-0.5
        scores = tl.where(start + j[None, :] < length, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, shrink, peak = tl.exp(scores - higher), tl.exp(peak - higher), higher
        total = total * shrink + tl.sum(weights, 1, keep_dims=True)
        sums = tl.dot(weights.to(queries.dtype), tl.load(values + at), sums * shrink)
    tl.store(out + own, sums * (1 / total), i < group)

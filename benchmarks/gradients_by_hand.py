"""Three of `gradient_cases`, each with the backward that one would write by hand."""

import math

import numpy as np

import pyptx as px
from benchmarks import gradient_cases as cases
from benchmarks.gradient_cases import SIDE, THREADS, distance_of
from pyptx import kernels

stencil, rasterise, layer_norm = (
    px.op(x.__wrapped__) for x in (cases.stencil, cases.rasterise, cases.layer_norm)
)


@px.kernel
def diffuse_back(gradient, u, rate, by_u, by_rate):
    """It gathers, so it needs neither atomics nor zeroed results."""
    i, j = px.global_idx.y, px.global_idx.x
    rows, columns = u.shape

    def is_inner(i, j):
        return 0 < i < rows - 1 and 0 < j < columns - 1

    def flow(i, j):
        return gradient[i, j] * rate[i, j] if is_inner(i, j) else 0

    if i < rows and j < columns:
        total, slope = flow(i - 1, j) + flow(i + 1, j) + flow(i, j - 1) + flow(i, j + 1), px.f32(0)
        if is_inner(i, j):
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            total += gradient[i, j] * (1 - 4 * rate[i, j])
            slope = gradient[i, j] * (around - 4 * u[i, j])
        by_u[i, j], by_rate[i, j] = total, slope


@stencil.backward
def _(gradient, result, u, rate):
    results = px.empty_like(u), px.empty_like(rate)
    diffuse_back[(-(-u.shape[1] // 64), -(-u.shape[0] // 4)), (64, 4)](gradient, u, rate, *results)
    return results


@px.kernel(fastmath=True)
def paint_back(gradient, image, splats, lists, by_splats):
    """Front to back again, as what lies behind is the image less what lies in front.

    A warp sums its pixels' terms, and skips the splats that miss them all.
    """
    order, batch = lists[px.block_idx.y, px.block_idx.x], px.shared((THREADS, 9), px.f32)
    x, y, t = px.global_idx.x, px.global_idx.y, px.thread_idx.y * SIDE + px.thread_idx.x
    weights, clearness = gradient[y, x].copy(), px.f32(1)
    behind = image[y, x] @ weights
    for start in range(0, len(order), THREADS):
        batch[t] = splats[order[start + t]]
        px.sync_threads()
        for j in range(THREADS):
            splat = batch[j]
            fall = math.exp(-distance_of(splat, px.f32(x), px.f32(y)))
            cover = splat[5] * fall
            counts = cover > 1 / 255 and clearness >= 1e-4
            if not px.warp.any(counts):
                continue
            terms = np.zeros(9, np.float32)
            if counts:
                own = clearness * (splat[6:] @ weights)
                behind -= cover * own
                by_cover = own - behind / (1 - cover)
                dx, dy, slope = x - splat[0], y - splat[1], -by_cover * cover
                terms[0] = -slope * (2 * splat[2] * dx + splat[3] * dy)
                terms[1] = -slope * (2 * splat[4] * dy + splat[3] * dx)
                terms[2:5] = slope * np.array([dx * dx, dx * dy, dy * dy])
                terms[5], terms[6:] = by_cover * fall, clearness * cover * weights
                clearness *= 1 - cover
            totals = np.array([px.warp.sum(term) for term in terms])
            if t % 32 == 0:
                px.atomic.add(by_splats, order[start + j], totals)
        px.sync_threads()


@rasterise.backward
def _(gradient, image, splats, lists):
    grid, by_splats = (lists.shape[1], lists.shape[0]), px.zeros_like(splats)
    paint_back[grid, (SIDE, SIDE)](gradient, image, splats, lists, by_splats)
    return by_splats, None


@layer_norm.backward
def _(gradient, result, x, weight, bias):
    return kernels.layer_norm_backward(gradient, x, weight)

"""Loads that start early, and functions of arguments that a block computes once.

These passes are for GPUs. Here the CPU gets them too, so that NumPy can judge what they make.
"""

import math
import re

import numpy as np
import pytest

import pyptx as px
from pyptx.ir import pipeline
from pyptx.nvptx.compiler import rearrange

VECTOR = px.Array[px.f32, 1]


@pytest.fixture
def rearranged(device, monkeypatch):
    if device.kind == "cpu":
        passes = (*pipeline.PASSES, pipeline.Pass("rearrange", rearrange))
        monkeypatch.setattr(pipeline, "PASSES", passes)
    return device


def ptx_of(function, *args, **options):
    return px.kernel(function, **options).compile(*args, arch="sm_90").ptx


def accesses(ptx):
    return "".join(re.findall(r"\b([ls])[dt]\.global", ptx))


def adam(p, g, m, v, rate, beta1, beta2, step):
    place = px.thread_idx.x + px.block_dim.x * (px.thread_idx.y + px.block_dim.y * px.thread_idx.z)
    i = px.block_idx.x * px.block_dim.x * px.block_dim.y * px.block_dim.z + place
    if i >= len(p):
        return
    m[i] = beta1 * m[i] + (1 - beta1) * g[i]
    v[i] = beta2 * v[i] + (1 - beta2) * g[i] ** 2
    p[i] -= rate * m[i] / (1 - beta1**step) / (math.sqrt(v[i] / (1 - beta2**step)) + 1e-8)


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("block", [(1, 1, 1), (20, 1, 1), (33, 1, 1), (256, 1, 1), (4, 8, 3)])
def test_adam_agrees_with_numpy_in_any_block(rearranged, block):
    start = np.random.default_rng(0).uniform(0.5, 1, (4, 301)).astype(np.float32)
    kernel, grid = px.kernel(adam), -(-301 // math.prod(block))
    for step in (1, 7, 5000):
        arrays = [px.asarray(x.copy()) for x in start]
        kernel[grid, block](*arrays, 0.1, 0.9, 0.999, step)
        p, g, m, v = start.astype(np.float64)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        p -= 0.1 * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
        np.testing.assert_allclose([x.numpy() for x in arrays], [p, g, m, v], 1e-5)
    if rearranged.kind != "webgpu":
        assert kernel.compile(*arrays, 0.1, 0.9, 0.999, 1).shared_bytes == 8


@pytest.mark.webgpu_needs("f64")
def test_results_that_build_on_each_other_in_a_loop(rearranged):
    @px.kernel
    def schedule(out, rate, step):
        for i in range(px.global_idx.x, len(out), px.global_dim.x):
            decay = math.exp(-rate * (step - 3))
            out[i] = i * decay + math.cos(decay) * i * i + int(10 * math.sin(rate)) * i

    schedule[2, 40](out := px.zeros(200, px.f64), 0.25, 9)
    i, decay = np.arange(200), math.exp(-1.5)
    np.testing.assert_allclose(out.numpy(), i * decay + math.cos(decay) * i * i + 2 * i, 1e-14)


def test_adam_waits_for_memory_once_and_leaves_the_powers_to_two_threads():
    ptx = ptx_of(adam, *[VECTOR] * 4, float, float, float, int)
    assert accesses(ptx) == "llllsss"
    before, after = re.split(r"bar(?:rier)?\.sync", ptx.partition(".entry")[2].partition("\n}")[0])
    assert before.count("st.shared") == 2
    assert len(set(re.findall(r"prefetch.global.L2 (.*);", before))) == 4
    assert "call" in before
    assert "call" not in after


def test_what_is_rare_or_cheap_or_has_shared_memory_stays_as_it_is():
    def rare(a, x):
        if px.global_idx.x == 0:
            a[0] = math.exp(x)

    def optional(a, x, mode):
        if mode < 3:
            a[px.global_idx.x] = math.exp(x)

    def cheap(a, x):
        a[px.global_idx.x] = math.sqrt(1 / x)

    def sharing(a, x):
        own = px.shared(256, px.f32)
        own[px.thread_idx.x] = math.exp(x)
        a[px.global_idx.x] = own[a.shape[0] % 256]

    for function, *more in [(rare,), (optional, int), (cheap,), (sharing,)]:
        assert not re.search(r"bar(rier)?\.sync", ptx_of(function, VECTOR, float, *more))


def shift(a, b, c):
    i = px.global_idx.x
    a[i] = 1
    b[i] += 2
    c[i] += b[int(c[i]) // 9 + i]


@pytest.mark.parametrize("is_aliased", [False, True])
def test_a_load_never_passes_a_store_that_it_may_read(rearranged, is_aliased):
    a, c = px.full(8, 5, px.f32), px.full(8, 4, px.f32)
    b = a if is_aliased else px.full(8, 7, px.f32)
    px.kernel(shift)[1, 8](a, b, c)
    assert c.numpy().tolist() == [7 if is_aliased else 13] * 8


def test_a_load_stays_behind_its_guard():
    def guarded(a, b, c):
        i = px.global_idx.x
        a[i] = 1
        if i >= len(b):
            return
        c[i] = b[i]

    assert accesses(ptx_of(guarded, VECTOR, VECTOR, VECTOR)) == "sls"

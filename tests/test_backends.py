"""The table in docs/backends.md says what each back end really does."""

import math
import re
import sys
from typing import NamedTuple

import numpy as np
import pytest
from support import ROOT

import pyptx as px

TEXT = (ROOT / "docs" / "backends.md").read_text("utf-8")
TABLE = {
    feature: dict(zip(("cuda", "cpu", "webgpu"), cells, strict=True))
    for feature, *cells in re.findall(r"^\| (.*) \| (yes|no) \| (.*) \| (.*) \|$", TEXT, re.M)
}


class Pair(NamedTuple):
    first: px.i32
    second: px.i32


@px.func(inline=False)
def both(pair):
    return pair.first + pair.second


def triangle(n):
    return 0 if n == 0 else n + triangle(n - 1)


def passed_on(a):
    box = px.shared(1, px.i32)
    if px.thread_idx.x == 5:
        box[0] = a[3] + 3
    px.sync_threads()
    return box[0]


def on_the_heap(a):
    (place := px.malloc(1, px.i32))[0] = 6
    return place[0]


def product(a):
    left, sums = px.tile.shared((16, 16), px.f16), px.tile.zeros((16, 16))
    for i in range(px.thread_idx.x, 256, 32):
        left[i // 16, i % 16] = i % 16 < 6
    px.sync_threads()
    px.cuda.mma(sums, px.cuda.ldmatrix(left, "a"), px.cuda.ldmatrix(left.T, "b"))
    px.tile.store(out := px.shared((16, 16), px.f32), (0, 0), sums)
    px.sync_threads()
    return out[0, 0]


@px.kernel
def child():
    pass


def six(function, check=False, **settings):
    """`function` of [0, 1, 2, 3] is 6 in thread 0."""

    @px.kernel(check=check)
    def run(a, out):
        result = function(a)
        if px.global_idx.x == 0:
            out[0] = result

    def work():
        a, out = px.asarray(np.arange(4, dtype=np.int32)), px.zeros(1, px.i32)
        run.launch(a, out, **{"grid": 1, "block": 32} | settings)
        return out[0]

    return work


def in_a_graph():
    out, doubled = px.full(1, 3, px.i32), px.kernel(lambda a: a.fill(2 * a[0]))
    with px.Stream() as stream:
        with px.Graph() as graph:
            doubled[1, 1](out)
        graph.launch()
        stream.record().synchronize()
    return out[0]


def sampled():
    fetch = px.kernel(lambda texture, out: out.fill(texture.sample(0.5)))
    fetch[1, 1](px.Texture(np.float32([6])), out := px.zeros(1))
    return out[0]


def exported():
    try:
        return 6 * ("dltensor" in repr(px.zeros(1).__dlpack__()))
    except BufferError as error:
        raise px.Error(str(error)) from None


def after(function):
    return lambda a: (function(a), 6)[1]


USES = {
    "integers of 8 to 64 bits": six(lambda a: px.u8(a[3] + 256) * (int(a[2]) << 40) >> 40),
    "f16, bf16, fp8 and complex": six(lambda a: abs(px.f16(a[3]) * px.bf16(px.f8e4m3(a[2])) * 1j)),
    "f64": six(lambda a: px.f64(a[1]) + 2**40 - (2**40 - 5)),
    "math functions": six(lambda a: math.gamma(px.f32(a[3] + 1)) + 0.01),
    "structs, strided views and device functions": six(lambda a: both(Pair(a[::-1][0], a[3]))),
    "shared memory and barriers": six(passed_on),
    "warp and block operations": six(
        lambda a: px.block.sum(px.warp.shuffle(a[px.lane_id() % 4], 3)) // 16
    ),
    "relaxed atomics up to 32 bits": six(lambda a: px.atomic.max(a.view(px.u8), 12, 0) * 2),
    "64-bit atomics": six(lambda a: px.atomic.add(a.view(px.i64), 1, 0) >> 31),
    "fences and ordered atomics": six(
        lambda a: (px.fence(), px.atomic.load(a, 3, order="acquire"))[1] * 2
    ),
    "`print`, `assert` and bounds checks": six(after(lambda a: print(a[a[3]], end="")), check=True),
    "streams, events and graphs": in_a_graph,
    "recursion": six(lambda a: triangle(int(a[3]))),
    "`px.malloc`": six(on_the_heap),
    "`px.clock`": six(lambda a: 6 * (px.clock() != -1)),
    "textures": sampled,
    "cooperative launches": six(after(lambda a: px.sync_grid()), cooperative=True),
    "clusters": six(after(lambda a: px.sync_cluster()), grid=2, cluster=2),
    "tensor cores": six(product),
    "DLPack export": exported,
    "inline PTX": six(lambda a: px.asm("mov.s32 $0, 6;", returns=px.i32)),
    "launches from kernels": six(after(lambda a: child[1, 1]())),
    "`breakpoint()`": six(after(lambda a: breakpoint())),
}


def test_every_row_is_tried():
    assert list(TABLE) == list(USES)


@pytest.mark.parametrize("feature", TABLE)
@pytest.mark.parametrize(
    "kind",
    [
        "cpu",
        pytest.param("cuda", marks=pytest.mark.gpu),
        pytest.param("webgpu", marks=pytest.mark.webgpu),
    ],
)
def test_feature(kind, feature, monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", lambda: None)
    with px.Device(kind):
        try:
            assert USES[feature]() == 6
        except px.Error as error:
            is_by_adapter = TABLE[feature][kind] == "by adapter" and "this adapter" in error.message
            assert TABLE[feature][kind] == "no" or is_by_adapter, error
        else:
            assert TABLE[feature][kind] != "no"

"""Copies overlap with computing, when the host arrays are pinned and each chunk has a stream."""

import math

import numpy as np

import pyptx as px


@px.kernel
def smooth(a):
    i = px.global_idx.x
    if i < len(a):
        for _ in range(20):
            a[i] = math.sqrt(a[i] + 1)


def run(streams):
    for i, part in enumerate(np.s_[k : k + CHUNK] for k in range(0, n, CHUNK)):
        with streams[i % len(streams)]:
            px.copy(work[part], source[part])
            smooth.over(CHUNK)(work[part])
            px.copy(result[part], work[part])


CHUNK = 1 << 22 if px.Device().kind == "cuda" else 1 << 12
n = 16 * CHUNK
source, result, work = px.pinned(n, px.f32), px.pinned(n, px.f32), px.empty(n, px.f32)
source[:] = np.random.default_rng(0).random(n, np.float32)
for count in (1, 4):
    streams = [px.Stream() for _ in range(count)]
    run(streams)
    px.synchronize()
    result[:] = 0
    start = px.Event().record()  # the default stream waits for the others, and they for it
    run(streams)
    print(f"{count} streams: {start.elapsed_ms(px.Event().record()):.1f} ms")
    np.testing.assert_allclose(result, (1 + 5**0.5) / 2, rtol=1e-6)

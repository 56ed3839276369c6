"""A graph replays many small launches with one call."""

import time

import numpy as np

import pyptx as px


@px.kernel
def diffuse(before, after, rate):
    i = px.global_idx.x
    after[i] = before[i] + rate * (before[i - 1] - 2 * before[i] + before[(i + 1) % len(before)])


expected = np.random.default_rng(0).random(1024)
a, b = px.asarray(expected), px.empty(1024)
with px.Graph() as graph:
    for _ in range(50):
        diffuse[4, 256](a, b, 0.25)
        diffuse[4, 256](b, a, 0.25)
graph.update(0, a, b, 0.5)  # the first launch gets another rate, with no new capture

start = time.perf_counter()
for _ in range(10):
    graph.launch()
px.synchronize()
print(f"{(time.perf_counter() - start) * 1e3:.2f} microseconds for each of 1000 kernels")

for rate in ([0.5] + [0.25] * 99) * 10:
    expected = expected + rate * (np.roll(expected, 1) - 2 * expected + np.roll(expected, -1))
np.testing.assert_allclose(a.numpy(), expected)

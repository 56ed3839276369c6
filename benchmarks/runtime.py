"""Copies, allocation, graphs, and the cost of each argument."""

import cupy
import numpy as np
import torch

import pyptx as px
from benchmarks import timing


@px.kernel
def bump(*arrays):
    for array in arrays:
        array[0] += 1


@px.kernel
def two(a, b):
    a[0] += b[0]


@px.kernel
def twelve(a, b, c, d, e, f, g, h, i, j, k, m):
    a[0] += b[0] + c[0] + d[0] + e[0] + f[0] + g[0] + h[0] + i[0] + j[0] + k[0] + m[0]


def copies() -> None:
    n = 1 << 26
    ours, on_gpu = px.pinned(n, px.f32), px.empty(n, px.f32)
    theirs, tensor = torch.rand(n).pin_memory(), torch.empty(n, device="cuda")
    ours[:] = theirs.numpy()
    px.copy(on_gpu, ours)
    assert (on_gpu.numpy() == ours).all()
    for name, mine, peer in [
        (
            "to the GPU",
            lambda: px.copy(on_gpu, ours),
            lambda: tensor.copy_(theirs, non_blocking=True),
        ),
        (
            "to the host",
            lambda: px.copy(ours, on_gpu),
            lambda: theirs.copy_(tensor, non_blocking=True),
        ),
    ]:
        a, b = (4 * n / 1e9 / t for t in timing.on_gpu(mine, peer, rounds=5))
        print(f"pinned copy {name}: {a:.1f} GB/s, torch {b:.1f}: {a / b:.3f}x")


def allocation() -> None:
    for n in (1 << 8, 1 << 24):
        ours, theirs = timing.on_host(
            lambda n=n: px.empty(n, px.f32), lambda n=n: cupy.empty(n, np.float32), count=2000
        )
        print(
            f"allocate and free {4 * n} bytes: {ours * 1e6:.2f} us, CuPy {theirs * 1e6:.2f} us: "
            f"{ours / theirs:.2f}x the time"
        )


def graph() -> None:
    a = px.zeros(1)
    with px.Graph() as replay:
        for _ in range(100):
            bump[1, 1](a)
    replay.launch()
    assert a[0] == 100
    (time,) = timing.on_host(replay.launch, count=4, rounds=25, between=px.synchronize)
    print(f"graph of 100 kernels: {time * 1e4:.3f} us of host time for each")


def arguments() -> None:
    arrays = [px.full(1, 1.0) for _ in range(12)]
    pair = arrays[:2]
    few, many = timing.on_host(
        lambda: two[1, 1](*pair),
        lambda: twelve[1, 1](*arrays),
        count=300,
        rounds=41,
        between=px.synchronize,
    )
    assert arrays[0][0] == 1 + 12 * 300 * 42
    print(
        f"launch with 2 arrays {few * 1e6:.2f} us, with 12 {many * 1e6:.2f} us: "
        f"{(many - few) * 1e5:.3f} us for each"
    )


def main() -> None:
    copies()
    allocation()
    graph()
    arguments()

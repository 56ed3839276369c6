"""A kernel travels to Dask's worker processes in a pickle, and runs on each one's own device.

Needs: distributed.
"""

import dask.array
import numpy as np
from distributed import Client

import pyptx as px


def square(x):
    return x * x


@px.kernel
def distances(points, out):
    i = px.global_idx.x
    if i < len(out):
        out[i] = square(points[i, 0]) + square(points[i, 1])


def on_chunk(points):
    distances.over(len(points))(points, out := np.empty(len(points)))
    return out


if __name__ == "__main__":
    points = np.random.default_rng(0).random((40_000, 2))
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"):
        chunks = dask.array.from_array(points).rechunk((10_000, 2))
        result = chunks.map_blocks(on_chunk, drop_axis=1, meta=np.empty(0)).compute()
    np.testing.assert_allclose(result, (points**2).sum(axis=1))
    print(f"pi is about {4 * (result < 1).mean():.2f}")

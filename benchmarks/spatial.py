"""Building a grid of a million points and counting each one's neighbours, against SciPy."""

import sys

import numpy as np
from scipy.spatial import KDTree

import pyptx as px
from benchmarks.timing import least_cpu_time, on_one_core
from pyptx import spatial

COUNT = 1_000_000


@px.kernel
def count_neighbours(grid, points, counts):
    if (k := px.global_idx.x) < len(points):
        i = grid.order[k]
        counts[i] = sum(1 for _ in grid.near(points[i]))


def cases():
    """Each has its name, its points, its radius and its period. SciPy computes in f64."""
    rng = np.random.default_rng(0)
    cube = rng.random((COUNT, 3))
    yield "cube", cube, 0.02, None
    yield "periodic cube", cube, 0.02, 1.0
    yield "thin gas", cube, 0.005, None
    yield "square", rng.random((COUNT, 2)), 0.0025, None
    sphere = rng.normal(size=(COUNT, 3))
    yield "sphere", sphere / np.linalg.norm(sphere, axis=1, keepdims=True), 0.01, None


def with_grid(points, radius, period):
    counts = px.empty(len(points), px.i32)
    count_neighbours.over(len(points))(spatial.Grid(points, radius, period), points, counts)
    return counts


def measure(name, points, radius, period):
    """The tree too is asked in its own order, which is its fastest."""

    def with_tree():
        tree = KDTree(points, boxsize=period, balanced_tree=False)
        counts = np.empty(len(points), int)
        ordered = points[tree.indices]
        counts[tree.indices] = tree.query_ball_point(ordered, radius, return_length=True)
        return counts

    counts = with_tree()
    assert (with_grid(points, radius, period).numpy() == counts).all()
    ours, theirs = least_cpu_time(lambda: with_grid(points, radius, period), with_tree, rounds=3)
    print(
        f"{name}, {counts.mean():.1f} neighbours: {ours * 1e3:.0f} ms; "
        f"SciPy {theirs * 1e3:.0f} ({theirs / ours:.2f}x)",
        flush=True,
    )


def main() -> None:
    print(on_one_core("benchmarks.spatial", "measure"), end="")


if __name__ == "__main__" and sys.argv[1:] == ["measure"]:
    for case in cases():
        measure(*case)

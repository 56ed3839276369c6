"""Scenes and rays for the benchmarks of ray tracing. A ray is a row: origin, then direction."""

import numpy as np


def _grid_indices(rows, columns):
    """Two triangles for each cell of a grid of (rows + 1) x (columns + 1) vertices."""
    a = (np.arange(rows)[:, None] * (columns + 1) + np.arange(columns)).ravel()
    b, c, d = a + 1, a + columns + 1, a + columns + 2
    return np.stack([a, b, c, b, d, c], -1).reshape(-1, 3).astype(np.uint32)


def height_field(cells=708):
    """The vertices and indices of waves over the unit square: 1,002,528 triangles by default."""
    x, y = np.meshgrid(*[np.linspace(0, 1, cells + 1, dtype=np.float32)] * 2)
    vertices = np.stack([x, y, 0.05 * np.sin(25 * x) * np.cos(19 * y)], -1).reshape(-1, 3)
    return vertices, _grid_indices(cells, cells)


def coherent_rays(side=4096):
    """Straight down on the unit square, in row order."""
    places = (np.arange(side, dtype=np.float32) + 0.5) / side
    rays = np.zeros((side * side, 6), np.float32)
    rays[:, 0], rays[:, 1] = np.tile(places, side), np.repeat(places, side)
    rays[:, 2], rays[:, 5] = 1, -1
    return rays


def random_rays(side=4096, seed=0):
    """From one random point of the unit square towards another, each from a height of 1 to 0."""
    rng, rays = np.random.default_rng(seed), np.zeros((side * side, 6), np.float32)
    rays[:, :2] = rng.random((len(rays), 2), np.float32)
    rays[:, 3:5] = rng.random((len(rays), 2), np.float32) - rays[:, :2]
    rays[:, 2], rays[:, 5] = 1, -1
    return rays

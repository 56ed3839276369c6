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


def cluttered_room(rings=400, seed=0):
    """Walls of two triangles each around the unit cube, and in it 1,024,000 triangles by default.

    Those make rings that lean every way, from thin to fat and of sizes 1 to 30, as in a model.
    """
    rng = np.random.default_rng(seed)
    around, across = np.meshgrid(np.linspace(0, 2 * np.pi, 65), np.linspace(0, 2 * np.pi, 21))
    corners = np.indices((2, 2, 2)).reshape(3, -1).T
    walls = [np.flatnonzero(corners[:, axis] == side) for axis in range(3) for side in (0, 1)]
    vertices, indices = [corners], [wall[_grid_indices(1, 1)] for wall in walls]
    for ring in range(rings):
        size, thickness = 0.004 * 30 ** rng.random(), rng.uniform(0.05, 0.4)
        radius = 1 + thickness * np.cos(across)
        points = [radius * np.cos(around), radius * np.sin(around), thickness * np.sin(across)]
        turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        vertices.append(size * np.reshape(points, (3, -1)).T @ turn + rng.uniform(0.15, 0.85, 3))
        indices.append(_grid_indices(20, 64) + len(corners) + ring * around.size)
    return np.float32(np.concatenate(vertices)), np.uint32(np.concatenate(indices))


def camera_rays(side=4096):
    """From near a wall of the unit cube, across it, in row order."""
    rays = coherent_rays(side)
    rays[:, 3:5] = rays[:, :2] - 0.5
    rays[:, :3] = 0.5, 0.5, 0.99
    return rays


def bounced_rays(side=4096, seed=0):
    """From anywhere in the unit cube, in any direction."""
    rng = np.random.default_rng(seed)
    shape = side * side, 3
    return np.hstack([rng.random(shape, np.float32), rng.standard_normal(shape, np.float32)])

"""Every ray against every primitive, in f64. Each function gives t for each pair, or infinity."""

import numpy as np


def random_triangles(rng, count, size=0.4):
    vertices = rng.uniform(-1, 1, (count, 1, 3)) + rng.uniform(-size, size, (count, 3, 3))
    order = rng.permutation(3 * count)
    return vertices.reshape(-1, 3)[order].astype("f4"), np.argsort(order).reshape(-1, 3)


def random_rays(rng, count):
    origins = rng.uniform(-2.5, 2.5, (count, 3))
    return np.hstack([origins, rng.uniform(-1, 1, (count, 3)) - origins]).astype("f4")


def random_transform(rng):
    linear = np.linalg.qr(rng.normal(size=(3, 3)))[0] * rng.uniform(0.4, 1.2, 3)
    return np.hstack([linear, rng.uniform(-1, 1, (3, 1))]).astype("f4")


def in_space_of(transform, rays):
    inverse = np.linalg.inv(np.float64(transform[:, :3]))
    return np.hstack([(rays[:, :3] - transform[:, 3]) @ inverse.T, rays[:, 3:] @ inverse.T])


def on_triangles(rays, vertices, indices):
    """Also u and v."""
    a, b, c = np.float64(vertices)[indices].transpose(1, 0, 2)
    columns = np.broadcast_arrays(-rays[:, None, 3:], b - a, c - a)
    right = rays[:, None, :3] - a
    t, u, v = np.moveaxis(np.linalg.solve(np.stack(columns, -1), right[..., None])[..., 0], -1, 0)
    return np.where((t >= 0) & (u >= 0) & (v >= 0) & (u + v <= 1), t, np.inf), u, v


def on_spheres(rays, centres, radii):
    """For the near side and for the far one."""
    offset, direction = np.float64(rays[:, None, :3]) - centres, np.float64(rays[:, None, 3:])
    a, b = (direction**2).sum(-1), (offset * direction).sum(-1)
    with np.errstate(invalid="ignore"):
        root = np.sqrt(b * b - a * ((offset**2).sum(-1) - np.float64(radii) ** 2))
    return [np.where(t >= 0, t, np.inf) for t in ((-b - root) / a, (-b + root) / a)]


def nearest(tables):
    """The t, the instance and the primitive of each ray's first hit, from a table for each."""
    each = np.array([table.min(1, initial=np.inf) for table in tables])
    t, instance = each.min(0), each.argmin(0)
    primitive = [tables[k][i].argmin() if t[i] < np.inf else -1 for i, k in enumerate(instance)]
    return t, np.where(t < np.inf, instance, -1), np.array(primitive)
